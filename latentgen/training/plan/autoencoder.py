"""The built-in autoencoder's sizes and steps."""

import math
from dataclasses import dataclass

from latentgen.autoencoders.builtin import layout
from latentgen.config import MAX_PIXEL_BYTES, AutoencoderConfig
from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones.contract import nearest_multiple
from latentgen.training.plan.devices import DEVICES
from latentgen.training.plan.sight import LEAST_SIDE

# The unit of cost: a step on 64 images of 256 patches, at a width of 64.
_UNIT = 64 * 256 * 64**2
_MOST_STEPS = 40_000
# A sharp latent's numbers for each pixel. With more, reconstructions improve but the generator falls behind.
# Aligned subjects are easier to learn, and with fewer would lose the colours of their backgrounds.
_ALIGNED_DENSITY = 6 / 64
_VARIED_DENSITY = 4 / 64
_USUAL_CELL = 8
# In less than either of these, the perceptual loss would not repay its download.
_LEAST_SHARP_STEPS = 100
_LEAST_SHARP_SECONDS = 10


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
    enough = max(10_000, (1 << 27) // shape.numbers) * DEVICES[tier].autoencoder_scale ** 2
    return min(enough, MAX_PIXEL_BYTES // shape.numbers)


def wants_perception(
    shape: ImageShape, config: AutoencoderConfig, steps: int | None, seconds: float | None
) -> bool:
    """Whether the perceptual loss pays, for these images and this budget."""
    long = (steps or math.inf) >= _LEAST_SHARP_STEPS and (seconds or math.inf) >= _LEAST_SHARP_SECONDS
    return bool(config.perceptual) and long and min(shape.size) >= LEAST_SIDE


def grid_layout(shape: ImageShape, *, sharp: bool) -> tuple[int, int]:
    """The patch size and the number of levels for a grid. A `sharp` one has finer layers."""
    if not sharp:
        return layout(shape, spatial=True)
    side = max(shape.size)
    return (2, 2) if side < 48 else (2, 3) if side <= 128 else (4, 2)


def plan_autoencoder(
    shape: ImageShape,
    images: int,
    tier: str,
    config: AutoencoderConfig,
    steps: int | None,
    *,
    aligned: bool,
    sharp: bool = False,
) -> AutoencoderPlan:
    """A `sharp` autoencoder has the perceptual loss and a grid.

    Any other has a soft decoder, and a vector for tiny images or `aligned` subjects, or else a small grid.
    """
    device = DEVICES[tier]
    numbers = shape.numbers
    grid = bool(config.latent_channels) or not (
        config.latent_size or max(shape.size) < 32 or (aligned and not sharp)
    )
    patch, levels = grid_layout(shape, sharp=sharp) if grid else layout(shape)
    if sharp and grid:
        usual_width, usual_batch = 96 // levels, 16 * device.autoencoder_scale
    else:
        usual_width = 32 if numbers <= 2048 else 48 if numbers <= 4096 or grid else 64
        usual_batch = 64 if max(shape.size) <= 64 and not grid else 32 * device.autoencoder_scale
    width = config.width or usual_width * device.autoencoder_scale
    batch = config.batch or usual_batch
    cell = patch * 2 ** (levels - 1)
    density = (_ALIGNED_DENSITY if aligned else _VARIED_DENSITY) * device.autoencoder_scale if sharp else 0
    latent = _grid(shape, cell, config, density) if grid else _vector(shape, images, config)
    if steps is None:
        cost = batch * shape.height * shape.width / patch**2 * width**2 / _UNIT
        affordable, useful = _steps(cost, images, grid=grid, sharp=sharp)
        steps = round(min(affordable * device.capacity, useful * device.capacity**0.5, _MOST_STEPS))
    return AutoencoderPlan({"width": width, "patch": patch, "levels": levels, **latent}, batch, max(steps, 1))


def _grid(shape: ImageShape, cell: int, config: AutoencoderConfig, density: float) -> dict[str, int]:
    """A sharp grid has `density` numbers for each pixel, and a small image's as many as 64 px would have."""
    if density:
        channels = nearest_multiple(max(cell, _USUAL_CELL) ** 2 * density * max(1, shape.channels / 3), 2)
    else:
        channels = nearest_multiple(min(0.58 * cell * shape.channels**0.5, 16), 4)
    return {"latent_channels": config.latent_channels or channels}


def _vector(shape: ImageShape, images: int, config: AutoencoderConfig) -> dict[str, int]:
    """A generator cannot learn more dimensions than the examples pin down."""
    most = min(4.4 * shape.numbers**0.36, 4 * images**0.5, 256)
    return {"latent_size": config.latent_size or nearest_multiple(most, 16)}


def _steps(cost: float, images: int, *, grid: bool, sharp: bool) -> tuple[float, float]:
    """How many steps a CPU with bf16 has time for, and how many the images can make use of."""
    if sharp:  # The perceptual loss takes about as long again.
        return 1100 / max(cost, 0.2), 800 + 25 * images**0.5
    if grid:  # A grid is soon learned, and leaves more for the generator to do.
        return 2000 / max(cost, 0.5), 800 + 25 * images**0.5
    return 7000 / max(cost, 0.6), 20 * images**0.5 * min(max(1, 2.5 * cost), 2.5)
