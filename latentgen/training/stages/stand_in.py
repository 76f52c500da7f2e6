"""Training the stand-in decoder, through which the image view sees latents."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from latentgen import autoencoders
from latentgen.images.pixels import to_signed
from latentgen.networks.stand_in import StandIn
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.data import Latents
from latentgen.training.optim.choice import planned_optimizers
from latentgen.training.plan.stage import StagePlan
from latentgen.training.stages.contract import Stage

_LEAST_DECODED = 32
_MOST_DECODED = 2048
_BLOCK = 64


class Pairs(NamedTuple):
    """Latents in the autoencoder's own units, and their images as uint8 (N, H, W, C)."""

    latents: Tensor
    pixels: Tensor


class StandInStage(Stage):
    """L1 regression from normalised latents to their images, which `pairs` gives when a step needs them."""

    name = "stand-in"
    title = "Learning a fast decoder"
    results = ("network",)

    def __init__(
        self, network: StandIn, pairs: Callable[[], Pairs], data: Latents, plan: StagePlan, runtime: Runtime
    ) -> None:
        super().__init__()
        self.network = network
        self.pairs = pairs
        self.data = data
        self.batch = plan.batch
        self.runtime = runtime
        self.examples: tuple[Tensor, Tensor] | None = None
        self.optimizers = planned_optimizers(network, plan, runtime.dtype)

    def prepare(self, step: int) -> None:
        if self.examples is None:
            latents, pixels = self.pairs()
            parts = (
                self.network.fitted(to_signed(part)).permute(0, 2, 3, 1) for part in pixels.split(_BLOCK)
            )
            images = torch.cat([part.to(self.runtime.device, torch.float16).flatten(1) for part in parts])
            self.examples = self.data.normaliser(latents.to(self.runtime.device)), images

    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        assert self.examples
        rows = stream.indices(len(self.examples[0]), stream.ranks.share(self.batch))
        latents, images = (table.index_select(0, rows) for table in self.examples)
        return (self.network(latents).permute(0, 2, 3, 1).flatten(1).float() - images).abs().mean()


def decoded_pairs(
    decoder: autoencoders.Autoencoder, data: Latents, network: StandIn, products: float, runtime: Runtime
) -> Pairs:
    """As many training latents as that many multiplications will decode."""
    decoder = runtime.place(decoder)
    latents = data.normaliser.restore(data.window(0).latents[:_MOST_DECODED])
    with FlopCounterMode(display=False) as counter:
        autoencoders.decode(decoder, latents[:1], runtime)
    latents = latents[: max(_LEAST_DECODED, int(2 * products / max(1, counter.get_total_flops())))]
    images = (
        network.fitted(autoencoders.decode(decoder, part, runtime).cpu()) for part in latents.split(_BLOCK)
    )
    return Pairs(latents, torch.cat([(255 * part).round().byte().permute(0, 2, 3, 1) for part in images]))
