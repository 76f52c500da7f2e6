"""Default sizes and step counts, from the data's shape and size and the kind of device alone.

Budgets are counted in arithmetic, never timed, so that the same command gives the same result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from latentgen.autoencoders.builtin import latent_grid, layout
from latentgen.config import MAX_PIXEL_BYTES, AutoencoderConfig, Config, NetworkConfig
from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones import Architecture, is_spatial, patch_size

# The work that each kind of device is given, relative to a CPU with bf16.
_CAPACITY = {"cpu": 0.3, "cpu-bf16": 1.0, "mps": 2.0, "cuda": 16.0}
# What a step of each stage of the tuned recipe costs, relative to the denoiser's under Adam.
_STAGE_COSTS, _SHAMPOO_COST = (1.0, 1.15, 2.0), 0.4
# A capacity of 1 is this many steps of this many products, and takes about this long.
_STEPS, _PRODUCTS, _SECONDS = 20_000, 512 * 900_000, 200
# On spatial latents the denoiser is slow to learn, and the CF stage soon stops gaining.
_SPATIAL_EMPHASIS = (1.5, 0.75, 0.625)
# Texture repairs what a short warm start leaves, but not what the denoiser never learned.
_TEXTURE_EMPHASIS = (1.3, 0.65, 0.9)
# In a short vector the denoiser's features miss little, and a large decoder leaves too few CF steps.
_LEAST_TEXTURED_SIZE, _MOST_DECODING_PRODUCTS = 64, 1 << 26


@dataclass(frozen=True)
class AutoencoderPlan:
    sizes: dict[str, int]
    batch: int
    steps: int


@dataclass(frozen=True)
class GeneratorPlan:
    """Each CF step decodes `decoded` latents. `costs` are those of one step of each stage."""

    architecture: Architecture
    batch: int
    steps: int
    decoded: int
    shampoo: bool
    costs: tuple[float, ...]

    @property
    def pool(self) -> int:
        """How many training latents are decoded to compare with: a small part of the CF stage's work."""
        return min(max(2000, round(self.steps * self.decoded / 32)), 50_000)

    @property
    def boost(self) -> float:
        """Narrow networks learn best at higher rates, if the batch is large enough to bear them."""
        width, local = self.architecture.width, self.architecture.local_width
        return 1 if local else min(max(1, self.batch / (2 * width)), 2)

    @property
    def match_batch(self) -> int:
        """The CF stage gains more from extra steps than from large batches."""
        return max(min(self.batch, 32), self.batch // 2)

    def shares(self, config: Config) -> list[float]:
        """Each of the tuned recipe's stages' weight in the budget."""
        shares = config.denoiser.share, config.warm_start.share, config.match.share
        vector = _TEXTURE_EMPHASIS if self.decoded else (1, 1, 1)
        emphasis = _SPATIAL_EMPHASIS if self.architecture.local_width else vector
        return [share * factor for share, factor in zip(shares, emphasis, strict=True)]

    def divide(self, shares: Sequence[float]) -> list[int]:
        """Split the steps between the tuned recipe's stages, so that their times follow `shares`."""
        weights = [share / cost for share, cost in zip(shares, self.costs, strict=True)]
        later = [max(bool(weight), round(self.steps * weight / sum(weights))) for weight in weights[1:]]
        return [max(1, self.steps - sum(later)), *later]


def largest_side(tier: str, *, pretrained: bool) -> int:
    """The cap on the default image size."""
    return (128 if tier == "cuda" else 64) * (2 if pretrained else 1)


def autoencoder_sample(shape: ImageShape, tier: str) -> int:
    """How many images are read to train an autoencoder. Its budget would not gain from more."""
    enough = max(10_000, (1 << 28) // shape.numbers) if tier != "cuda" else math.inf
    return int(min(enough, MAX_PIXEL_BYTES // shape.numbers))


def plan_autoencoder(
    shape: ImageShape, images: int, tier: str, config: AutoencoderConfig, steps: int | None, *, aligned: bool
) -> AutoencoderPlan:
    """A vector suits subjects that are `aligned`, and small budgets. Anything else gets a grid."""
    patch, _ = layout(shape)
    numbers, gpu = shape.numbers, tier == "cuda"
    spatial = bool(config.latent_channels) or not (config.latent_size or aligned or max(shape.size) < 32)
    width = config.width or (32 if numbers <= 2048 else 48 if numbers <= 4096 or spatial else 64) * (1 + gpu)
    if spatial:
        cell = numbers / math.prod(latent_grid(shape))
        sizes = {"latent_channels": config.latent_channels or min(_round(0.58 * cell**0.5, 4), 16)}
    else:
        # A generator cannot learn more dimensions than the examples pin down.
        most = min(_round(4.4 * numbers**0.36, 16), _round(4 * images**0.5, 16), 256)
        sizes = {"latent_size": config.latent_size or most}
    batch = config.batch or (64 if gpu or (max(shape.size) <= 64 and not spatial) else 32)
    if steps is None:
        cost = batch * shape.height * shape.width / patch**2 * width**2 / (64 * 256 * 64**2)
        if spatial:  # A grid is soon learned, and leaves more for the generator to do.
            affordable, useful = 2000 / max(cost, 0.5), 800 + 25 * images**0.5
        else:
            affordable, useful = 7000 / max(cost, 0.6), 20 * images**0.5 * min(max(1, 2.5 * cost), 2.5)
        steps = round(min(affordable * _CAPACITY[tier], useful * _CAPACITY[tier] ** 0.5, 40_000))
    return AutoencoderPlan({"width": width, **sizes}, batch, max(steps, 1))


def plan_generator(
    shape: tuple[int, ...],
    examples: int,
    tier: str,
    config: NetworkConfig,
    steps: int | None,
    classes: int = 0,
    *,
    seconds: float | None = None,
    decoding: int = 0,
    paper: bool = False,
) -> GeneratorPlan:
    """`decoding` counts the products that decode one latent, if the CF stage is to see images."""
    size, gpu = math.prod(shape), tier == "cuda"
    work = _CAPACITY[tier] * (seconds or _SECONDS) / _SECONDS
    if is_spatial(shape):
        patch = patch_size(shape)
        # On a small set, a wide global branch memorises before the convolutions have learned anything.
        width = config.width or min(_round(2 * examples**0.5, 32), 512 if gpu else 256)
        local = config.local_width or min(256, max(128 if gpu else 64, _round(1.5 * shape[0] * patch**2, 32)))
        positions = math.ceil(shape[1] / patch) * math.ceil(shape[2] / patch)
        batch = config.batch or (256 if gpu else 128 if positions <= 64 else 32)
        products = positions * local * (30 * local + 2 * shape[0] * patch**2) + 1024 * width
    else:
        # A wide network needs many steps before it overtakes a narrow one.
        usual = 512 if gpu else 256 if paper else min(max(128, _round(300 * work**0.5, 64)), 256)
        widest = max(usual, min(_round(size * usual / 170, 64), 1024 if gpu else 512))
        width = config.width or min(widest, _round(4 * examples**0.5, 64))
        local, batch = 0, config.batch or (512 if size <= 2048 else 128)
        products = 2 * size * (width + 256)
    batch = max(batch, 2)
    products = batch * (products + 3 * config.blocks * width**2)
    textured = not (local or paper) and size >= _LEAST_TEXTURED_SIZE and batch >= 8
    cheap = 0 < decoding <= _MOST_DECODING_PRODUCTS * (4 if gpu else 1)
    decoded = min(batch // 2, 128 if gpu else 32) if textured and cheap else 0
    shampoo = tier.startswith("cpu") and not (local or paper)
    extras = (_SHAMPOO_COST * shampoo, 0, decoded * decoding / products)
    costs = tuple(cost + extra for cost, extra in zip(_STAGE_COSTS, extras, strict=True))
    if steps is None:
        useful = max(4000 if local else 1500, 9 * examples**0.75) * _CAPACITY[tier] ** 0.5
        # Dearer steps leave time for fewer.
        pace = sum(1 / cost for cost in costs) / sum(1 / cost for cost in _STAGE_COSTS)
        affordable = _STEPS * work * pace / max(products / _PRODUCTS, 0.6)
        steps = round(min(affordable, math.inf if seconds else useful, 60_000))
    architecture = Architecture(shape, width, config.blocks, local, classes)
    return GeneratorPlan(architecture, batch, max(steps, 3), decoded, shampoo, costs)


def _round(value: float, multiple: int) -> int:
    return max(1, round(value / multiple)) * multiple
