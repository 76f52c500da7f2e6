"""The features in which characteristic functions are compared."""

import torch
from torch import Tensor

from latentgen.networks.backbones import Backbone
from latentgen.runtime import Runtime, Stream

_RIDGE = 0.01
_FIT_BATCHES = 24
_ROWS_PER_LATENT = 16


class View:
    """The frozen denoiser's activations for a latent noised to `time`, whitened.

    Nearly every projection of a high-dimensional latent looks Gaussian, so its CF says little beyond the
    covariance. Projections of these features do differ, and the noise makes the comparison smooth.

    Calling it gives one table of rows for each of the backbone's scales. `variances` holds each table's
    variances, which the ridge leaves below 1.
    """

    def __init__(
        self, denoiser: Backbone, latents: Tensor, time: float, batch: int, runtime: Runtime
    ) -> None:
        self.denoiser, self.time = denoiser, time
        self.centres: list[Tensor] = []
        self.whiteners: list[Tensor] = []
        self.variances: list[Tensor] = []
        stream = runtime.stream(0, "view")
        with torch.no_grad(), runtime.autocast():
            batches = [self._activations(stream.rows(latents, batch), stream) for _ in range(_FIT_BATCHES)]
        for tables in zip(*batches, strict=True):
            rows = torch.cat(tables).float()
            values, vectors = torch.linalg.eigh(rows.T.cov().cpu().double())
            padded = values.clamp(min=0) + _RIDGE * values.mean() + 1e-30
            self.centres.append(rows.mean(0).to(runtime.dtype))
            self.whiteners.append((vectors * padded.rsqrt()).to(runtime.dtype).to(runtime.device))
            self.variances.append((values.clamp(min=0) / padded).float())

    def __call__(self, latents: Tensor, stream: Stream) -> list[Tensor]:
        tables = zip(self._activations(latents, stream), self.centres, self.whiteners, strict=True)
        return [(rows - centre) @ whitener for rows, centre, whitener in tables]

    def _activations(self, latents: Tensor, stream: Stream) -> list[Tensor]:
        noised = stream.normal(*latents.shape).lerp(latents, self.time)
        tables = self.denoiser.activations(noised, latents.new_full((1, 1), self.time))
        most = _ROWS_PER_LATENT * len(latents)  # Neighbouring positions say much the same.
        return [stream.rows(rows, most) if len(rows) > most else rows for rows in tables]
