"""The compact convolutional autoencoder that `encode` trains when it is given no other."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.autoencoders.contract import Autoencoder
from latentgen.images.pixels import ImageShape
from latentgen.networks.convolutional import Residual, Upsample
from latentgen.storage import Header

_VECTOR_GRID = 7
_MOST_LEVELS = 16


class Builtin(Autoencoder):
    """Encodes images of any size as vectors of `latent_size`, or as grids of `latent_channels`, and back.

    It works on squares of `patch` pixels, so that no layer runs at full resolution, and has no normalisation
    layers. Both leave nearly all of a CPU's time to dense convolutions. Each level halves the grid and adds
    `width` channels.
    """

    family = "builtin"
    batch_pixels = 1 << 18

    def __init__(self, shape: ImageShape, config: Header) -> None:
        super().__init__(shape, config)
        channels = config.get("latent_channels")
        stated = "patch" in config  # Files of format 1 leave these two to `layout`.
        patch, levels = (
            (config["patch"], config["levels"]) if stated else layout(shape, spatial=bool(channels))
        )
        if not 2 <= levels <= _MOST_LEVELS:
            raise ValueError("an impossible number of levels")
        widths = [config["width"] * (level + 1) for level in range(levels)]
        cell = patch * 2 ** (levels - 1)
        self.padding = (0, -shape.width % cell, 0, -shape.height % cell)
        grid = (*latent_grid(shape, patch, levels), widths[-1])

        down: list[nn.Module] = [
            nn.Conv2d(shape.channels, widths[0], 2 * patch, patch, patch // 2),
            nn.SiLU(),
        ]
        up: list[nn.Module] = [
            Residual(widths[0], 3),
            nn.SiLU(),
            Upsample(widths[0], shape.channels, patch, 3),
        ]
        for level, (fine, coarse) in enumerate(pairwise(widths)):
            halve = nn.Conv2d(fine, coarse, 2, 2) if level else nn.Conv2d(fine, coarse, 3, 2, 1)
            down += [halve, Residual(coarse, 1)]
            up = [Residual(coarse, 1), Upsample(coarse, fine, 2, 1), *up]
        self.grid = grid
        if channels:
            down, up = [*down, Residual(widths[-1], 1)], [Residual(widths[-1], 1), *up]
        inner, outer = (widths[-1], channels) if channels else (math.prod(grid), config["latent_size"])
        self.encoder: nn.Module = nn.Sequential(*down)
        self.to_latent: nn.Module = nn.Linear(inner, outer)
        self.from_latent = nn.Linear(outer, inner)
        self.decoder = nn.Sequential(*up)

    @property
    def latent_shape(self) -> tuple[int, ...]:
        channels = self.config.get("latent_channels")
        return (channels, *self.grid[:2]) if channels else (self.config["latent_size"],)

    def _encode(self, images: Tensor) -> Tensor:
        padded = functional.pad(images, self.padding, mode="replicate") if any(self.padding) else images
        return self.reduce(padded.contiguous(memory_format=torch.channels_last))

    def reduce(self, inputs: Tensor) -> Tensor:
        """Run the trainable part of the encoder, on padded images or on a subclass's frozen features."""
        cells = self.encoder(inputs).permute(0, 2, 3, 1)
        return self.to_latent(cells if len(self.latent_shape) > 1 else cells.flatten(1)).movedim(-1, 1)

    def _decode(self, latents: Tensor) -> Tensor:
        cells = self.from_latent(latents.movedim(1, -1)).reshape(-1, *self.grid)
        images = self.decoder(cells.permute(0, 3, 1, 2))
        return images[..., : self.shape.height, : self.shape.width]

    def decoding_products(self) -> int:
        """About how many multiplications decode one latent."""
        cells, total = math.prod(self.grid[:2]), 0
        for part in self.decoder:
            total += cells * sum(weight.numel() for weight in part.parameters())
            cells *= part.factor**2 if isinstance(part, Upsample) else 1
        return total

    def drop_encoder(self) -> None:
        self.encoder = self.to_latent = nn.Identity()


def layout(shape: ImageShape, *, spatial: bool = False) -> tuple[int, int]:
    """Choose the patch size, and the number of levels that shrink the grid to suit the latent.

    A `spatial` latent is a grid, and any other is a vector.
    """
    side = max(shape.size)
    patch = 2 if side <= 40 else 4 if side <= 128 else 8
    last = _VECTOR_GRID if not spatial else 8 if side <= 128 else 16
    return patch, 1 + max(1, math.ceil(math.log2(side / patch / last)))


def latent_grid(shape: ImageShape, patch: int, levels: int) -> tuple[int, int]:
    """The height and width of the coarsest level."""
    cell = patch * 2 ** (levels - 1)
    return math.ceil(shape.height / cell), math.ceil(shape.width / cell)
