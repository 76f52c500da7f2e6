"""The features in which characteristic functions are compared."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentgen.networks.backbones import Backbone
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.data import Latents

_RIDGE = 0.01
_FIT_BATCHES = 24
_ROWS_PER_LATENT = 16


@dataclass(frozen=True)
class Whitening:
    """Centres and decorrelates rows. `variances` are what is left, which a ridge keeps below 1."""

    centre: Tensor
    matrix: Tensor
    variances: Tensor

    @classmethod
    def fit(
        cls, rows: Tensor, ridge: float, examples: int | None, runtime: Runtime, dtype: torch.dtype
    ) -> "Whitening":
        """With `examples`, it keeps only the principal components that so many can pin down."""
        values, vectors = torch.linalg.eigh(rows.T.cov().cpu().double())
        padded = values.clamp(min=0) + ridge * values.mean() + 1e-30
        leading = slice(-_rank(examples) if examples else 0, None)
        matrix = (vectors * padded.rsqrt())[:, leading].contiguous().to(dtype).to(runtime.device)
        runtime.ranks.adopt([centre := rows.mean(0).to(dtype), matrix])
        return cls(centre, matrix, (values.clamp(min=0) / padded)[leading].float())

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows - self.centre) @ self.matrix


class View:
    """The frozen denoiser's activations for a latent noised to `time`, whitened.

    Nearly every projection of a high-dimensional latent looks Gaussian, so its CF says little beyond the
    covariance. Projections of these features do differ, and the noise makes the comparison smooth.

    Calling it gives a table (N, features) for the whole latent and, for spatial ones, another
    (N, positions, features).
    """

    def __init__(self, denoiser: Backbone, data: Latents, time: float, batch: int, runtime: Runtime) -> None:
        self.denoiser, self.time = denoiser, time
        stream, train = runtime.stream(0, "view"), data.window(0)
        with torch.no_grad(), runtime.autocast():
            batches = [self._activations(*train.draw(stream, batch), stream) for _ in range(_FIT_BATCHES)]
        self.whitenings = []
        for tables in zip(*batches, strict=True):
            rows, examples = torch.cat(tables).flatten(0, -2), data.examples if tables[0].ndim == 2 else None
            self.whitenings.append(Whitening.fit(rows.float(), _RIDGE, examples, runtime, runtime.dtype))

    def __call__(self, latents: Tensor, labels: Tensor | None, stream: Stream) -> list[Tensor]:
        tables = self._activations(latents, labels, stream)
        return [whitening(rows) for whitening, rows in zip(self.whitenings, tables, strict=True)]

    def _activations(self, latents: Tensor, labels: Tensor | None, stream: Stream) -> list[Tensor]:
        noised = stream.normal(*latents.shape).lerp(latents, self.time)
        whole, *local = self.denoiser.activations(noised, latents.new_full((1, 1), self.time), labels)
        return [whole, *(_some_positions(table, stream) for table in local)]


def _rank(examples: int) -> int:
    """How many principal components a set can pin down. In the rest, matching would learn its noise."""
    return max(8, examples**2 // 50_000 + examples // 50)


def _some_positions(table: Tensor, stream: Stream) -> Tensor:
    """Neighbouring positions say much the same."""
    count, positions, _ = table.shape
    if positions <= _ROWS_PER_LATENT:
        return table
    chosen = stream.indices(positions, count * _ROWS_PER_LATENT).view(count, -1)
    chosen += positions * torch.arange(count, device=table.device)[:, None]
    return table.flatten(0, 1).index_select(0, chosen.flatten()).view(count, _ROWS_PER_LATENT, -1)
