"""Training the built-in autoencoder."""

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.autoencoders import Builtin
from latentgen.config import AutoencoderConfig
from latentgen.images.pixels import to_signed
from latentgen.runtime import Runtime, Stream
from latentgen.training.muon import Muon
from latentgen.training.plan import AutoencoderPlan
from latentgen.training.stage import Stage, adam

# Below this many images the decoder would learn them by heart, so most of each batch is distorted.
_FEW_IMAGES = 10_000


class AutoencoderStage(Stage):
    """L1 plus squared error, through latents with `noise` added.

    The noise teaches the decoder what lies around each latent, which is where a generator's errors land.
    It is relative to the latents' size, which a small penalty holds near 1.
    """

    name, title = "autoencoder", "Training the autoencoder"

    def __init__(
        self,
        model: Builtin,
        pixels: Tensor,
        config: AutoencoderConfig,
        plan: AutoencoderPlan,
        runtime: Runtime,
        *,
        mirror: bool,
    ) -> None:
        super().__init__()
        self.model, self.pixels, self.noise, self.batch = model, pixels, config.noise, plan.batch
        self.mirror = mirror
        self.distorted = round(plan.batch * 0.9 * max(0, 1 - len(pixels) / _FEW_IMAGES))
        self.optimizers = [
            Muon([p for p in model.parameters() if p.ndim > 1], config.learning_rate, runtime.dtype),
            adam([p for p in model.parameters() if p.ndim == 1], config.learning_rate),
        ]

    def loss(self, stream: Stream, step: int) -> Tensor:
        images = to_signed(stream.rows(self.pixels, self.batch))
        if self.mirror:
            images[::2] = images[::2].flip(3)
        if self.distorted:
            images[: self.distorted] = _distort(images[: self.distorted], stream)
        latents = self.model.encode(images).float()
        size = latents.square().mean().sqrt()
        output = self.model.decode(latents + self.noise * size * stream.normal(*latents.shape))
        # Flat rows, because elementwise kernels crawl when the innermost axis is three channels long.
        output, images = (batch.permute(0, 2, 3, 1).flatten(1).float() for batch in (output, images))
        error = output - images
        return error.abs().mean() + error.square().mean() + 0.01 * size.log().square()


def _distort(images: Tensor, stream: Stream) -> Tensor:
    """Zoom, shear, shift and flip each image a little, and tint it. The cache sees none of this."""
    count, channels = images.shape[:2]
    with torch.autocast(images.device.type, enabled=False):
        warp = torch.eye(2, 3, device=images.device) + 0.06 * stream.normal(count, 2, 3)
        warp[:, 0] *= stream.normal(count, 1).sign()
        grid = functional.affine_grid(warp, list(images.shape), align_corners=False)
        warped = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    gain, offset = (
        0.15 * stream.normal(count, 1, 1, 1) + 0.05 * stream.normal(count, channels, 1, 1) for _ in range(2)
    )
    return (warped * (1 + gain) + offset).clamp(-1, 1)
