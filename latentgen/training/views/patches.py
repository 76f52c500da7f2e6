"""Small squares of the latent itself."""

import torch
from torch import Tensor

from latentgen.runtime.device import Stream
from latentgen.training.data import Examples
from latentgen.training.views.contract import Offer, Situation, Sources, View
from latentgen.training.views.positions import some_patches
from latentgen.training.views.whitening import whitening

_SIDES = (2, 4)
_MOST_FEATURES = 1024
_SURVEYED = 1024
_RIDGE = 0.05
_PRODUCTS = 5_000_000


class PatchView(View):
    """Whitened 2x2 and 4x4 patches of a grid, one table for each size.

    It goes with the image view, whose small decoder and classifier overlook part of a latent. Without it the
    generator would be free to put anything there, and the true decoder would show it.
    """

    name = "patches"
    caution = 0.7
    scored = 256

    def __init__(self, sources: Sources, latents: int) -> None:
        super().__init__(sources, latents)
        runtime = sources.runtime
        surveyed = _patches(sources.data.window(0).spread(_SURVEYED).latents, runtime.stream(0, self.name))
        self.whitenings = [whitening(rows.flatten(0, 1), _RIDGE, None, runtime) for rows in surveyed]
        self.variances = [each.variances for each in self.whitenings]
        self.dtype = runtime.dtype

    @classmethod
    def offer(cls, situation: Situation) -> Offer | None:
        wanted = situation.sight and situation.architecture.local_width
        return Offer(situation.batch, situation.batch * _PRODUCTS) if wanted else None

    def tables(self, examples: Examples, stream: Stream) -> list[Tensor]:
        tables = _patches(examples.latents.to(self.dtype), stream)
        return [whiten(rows) for whiten, rows in zip(self.whitenings, tables, strict=True)]


def _patches(latents: Tensor, stream: Stream) -> list[Tensor]:
    grid = torch.movedim(latents, 1, -1)
    return [some_patches(grid, side, _MOST_FEATURES, stream) for side in _SIDES]
