"""What the trained denoiser notices in a latent."""

import torch
from torch import Tensor

from latentgen.runtime.device import Stream
from latentgen.training.data import Examples
from latentgen.training.views.contract import Offer, Situation, Sources, View
from latentgen.training.views.positions import at_most, some_positions
from latentgen.training.views.whitening import whitening

_RIDGE = 0.01
_SURVEYED_BATCHES = 24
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
            self.whitenings.append(whitening(rows, _RIDGE, examples, runtime))
        self.variances = [each.variances for each in self.whitenings]

    @classmethod
    def offer(cls, situation: Situation) -> Offer | None:
        """Both sets pass through the denoiser, and the whitening and the CFs cost twice as much again.

        Beside the image view, a grid's plain patches do as well in less time.
        """
        if situation.sight and situation.architecture.local_width:
            return None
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
        tables = [whole, *(some_positions(table, stream) for table in local)]
        return [at_most(table, _MOST_FEATURES) for table in tables]
