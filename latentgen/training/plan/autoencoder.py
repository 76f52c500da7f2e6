"""The built-in autoencoder's sizes and steps."""

import math
from dataclasses import dataclass

from latentgen.autoencoders.builtin import latent_grid, layout
from latentgen.config import MAX_PIXEL_BYTES, AutoencoderConfig
from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones.contract import nearest_multiple
from latentgen.training.plan.devices import DEVICES

# The unit of cost: a step on 64 images of 256 patches, at a width of 64.
_UNIT = 64 * 256 * 64**2
_MOST_STEPS = 40_000


@dataclass(frozen=True)
class AutoencoderPlan:
    sizes: dict[str, int]
    batch: int
    steps: int


def largest_side(tier: str, *, pretrained: bool) -> int:
    """The cap on the default image size."""
    return DEVICES[tier].largest_side * (2 if pretrained else 1)


def autoencoder_sample(shape: ImageShape, tier: str) -> int:
    """How many images are read to train an autoencoder. Its budget would not gain from more."""
    enough = max(10_000, (1 << 28) // shape.numbers) * DEVICES[tier].autoencoder_scale ** 2
    return min(enough, MAX_PIXEL_BYTES // shape.numbers)


def plan_autoencoder(
    shape: ImageShape, images: int, tier: str, config: AutoencoderConfig, steps: int | None, *, aligned: bool
) -> AutoencoderPlan:
    """A vector suits subjects that are `aligned`, and small budgets. Anything else gets a grid."""
    device = DEVICES[tier]
    numbers = shape.numbers
    grid = bool(config.latent_channels) or not (config.latent_size or aligned or max(shape.size) < 32)
    patch, levels = layout(shape, spatial=grid)
    usual_width = 32 if numbers <= 2048 else 48 if numbers <= 4096 or grid else 64
    width = config.width or usual_width * device.autoencoder_scale
    latent = _grid(shape, config) if grid else _vector(shape, images, config)
    small = max(shape.size) <= 64 and not grid
    batch = config.batch or (64 if small else 32 * device.autoencoder_scale)
    if steps is None:
        cost = batch * shape.height * shape.width / patch**2 * width**2 / _UNIT
        affordable, useful = _steps(cost, images, grid=grid)
        steps = round(min(affordable * device.capacity, useful * device.capacity**0.5, _MOST_STEPS))
    return AutoencoderPlan({"width": width, "patch": patch, "levels": levels, **latent}, batch, max(steps, 1))


def _grid(shape: ImageShape, config: AutoencoderConfig) -> dict[str, int]:
    cell = shape.numbers / math.prod(latent_grid(shape))
    return {"latent_channels": config.latent_channels or min(nearest_multiple(0.58 * cell**0.5, 4), 16)}


def _vector(shape: ImageShape, images: int, config: AutoencoderConfig) -> dict[str, int]:
    """A generator cannot learn more dimensions than the examples pin down."""
    most = min(4.4 * shape.numbers**0.36, 4 * images**0.5, 256)
    return {"latent_size": config.latent_size or nearest_multiple(most, 16)}


def _steps(cost: float, images: int, *, grid: bool) -> tuple[float, float]:
    """How many steps a CPU with bf16 has time for, and how many the images can make use of."""
    if grid:  # A grid is soon learned, and leaves more for the generator to do.
        return 2000 / max(cost, 0.5), 800 + 25 * images**0.5
    return 7000 / max(cost, 0.6), 20 * images**0.5 * min(max(1, 2.5 * cost), 2.5)
