"""The main view: what the trained denoiser notices in a latent."""

import torch
from torch import Tensor

from latentgen.runtime.device import Stream
from latentgen.training.data import Examples
from latentgen.training.views.contract import Offer, Situation, Sources, View
from latentgen.training.views.whitening import whitening

_RIDGE = 0.01
_SURVEYED_BATCHES = 24
_ROWS_PER_LATENT = 16
# A large network's hidden layers would make whitening and queries dearer than the network itself.
_MOST_FEATURES = 1536


class DenoiserView(View):
    """The frozen denoiser's activations for a lightly noised latent, whitened.

    Nearly every projection of a high-dimensional latent looks Gaussian, so its CF says little beyond the
    covariance. Projections of these features do differ, and the noise makes the comparison smooth.

    There is one table for the whole latent and, for grids, further ones over positions.
    """

    name = "denoiser"

    def __init__(self, sources: Sources, latents: int) -> None:
        super().__init__(sources, latents)
        assert sources.denoiser
        self.denoiser = sources.denoiser
        self.time = sources.config.match.view_time
        runtime = sources.runtime
        stream = runtime.stream(0, "view")
        train = sources.data.window(0)
        with torch.no_grad(), runtime.autocast():
            drawn = (train.draw(stream, sources.batch) for _ in range(_SURVEYED_BATCHES))
            batches = [self._activations(batch, stream) for batch in drawn]
        self.whitenings = []
        for parts in zip(*batches, strict=True):
            examples = sources.data.examples if parts[0].ndim == 2 else None
            rows = torch.cat(parts).flatten(0, -2)
            self.whitenings.append(whitening(rows, _RIDGE, examples, runtime, runtime.dtype))
        self.variances = [each.variances for each in self.whitenings]

    @classmethod
    def offer(cls, situation: Situation) -> Offer:
        """Both sets pass through the denoiser, and the whitening and the CFs cost twice as much again."""
        return Offer(situation.batch, 3 * situation.batch * situation.architecture.cost().products)

    def tables(self, examples: Examples, stream: Stream) -> list[Tensor]:
        pairs = zip(self.whitenings, self._activations(examples, stream), strict=True)
        return [whiten(rows) for whiten, rows in pairs]

    def _activations(self, examples: Examples, stream: Stream) -> list[Tensor]:
        latents = examples.latents
        noised = stream.normal(*latents.shape).lerp(latents, self.time)
        whole, *local = self.denoiser.activations(
            noised, latents.new_full((1, 1), self.time), examples.labels
        )
        tables = [whole, *(_some_positions(table, stream) for table in local)]
        return [table[..., :: -(-table.shape[-1] // _MOST_FEATURES)] for table in tables]


def _some_positions(table: Tensor, stream: Stream) -> Tensor:
    """Neighbouring positions say much the same."""
    count, positions, _ = table.shape
    if positions <= _ROWS_PER_LATENT:
        return table
    chosen = stream.indices(positions, count * _ROWS_PER_LATENT).view(count, -1)
    chosen = chosen + positions * torch.arange(count, device=table.device)[:, None]
    return table.flatten(0, 1).index_select(0, chosen.flatten()).view(count, _ROWS_PER_LATENT, -1)
