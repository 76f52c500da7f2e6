"""No features at all, as in the papers."""

import math

import torch
from torch import Tensor

from latentgen.runtime.device import Stream
from latentgen.training.data import Examples
from latentgen.training.views.contract import Sources, View


class PlainView(View):
    """One table, of the flattened latents themselves."""

    name = "plain"

    def __init__(self, sources: Sources, latents: int) -> None:
        super().__init__(sources, latents)
        self.variances = [torch.ones(math.prod(sources.data.shape))]

    def tables(self, examples: Examples, stream: Stream) -> list[Tensor]:
        return [examples.latents.flatten(1)]
