"""A small decoder, which carries gradients in place of one that is too slow or cannot give any."""

import math
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from latentgen.networks.backbones import is_grid
from latentgen.networks.convolutional import Residual, Upsample, smoothen_all
from latentgen.networks.patches import to_positions

# The widths at half, a quarter and an eighth of the picture's side. Coarser levels have the last.
_WIDTHS = (24, 48, 96)
_VECTOR_SIDE = 4


class StandIn(nn.Module):
    """Decodes normalised latents of this `shape` to pictures with `channels`, about `side` pixels across.

    The pictures have the grid's proportions, or are square for any other latent. `size` is their exact width
    and height.
    """

    def __init__(self, shape: tuple[int, ...], channels: int, side: int) -> None:
        super().__init__()
        self.grid = is_grid(shape)
        cells = shape[1:] if self.grid else (_VECTOR_SIDE, _VECTOR_SIDE)
        across = math.sqrt(math.prod(cells))
        self.patch = max(1, round(across * 2 ** len(_WIDTHS) / side)) if self.grid else 1
        levels = max(1, round(math.log2(side * self.patch / across)))
        height, width = (round(count * 2**levels / self.patch) for count in cells)
        self.size = width, height
        widths = [_WIDTHS[min(level, len(_WIDTHS) - 1)] for level in reversed(range(levels))]
        self.first: nn.Module = (
            nn.Conv2d(shape[0] * self.patch**2, widths[0], 3, padding=1)
            if self.grid
            else nn.Linear(math.prod(shape), _VECTOR_SIDE**2 * widths[0])
        )
        layers: list[nn.Module] = [Residual(widths[0], 1)]
        for coarse, fine in pairwise(widths):
            layers += [Upsample(coarse, fine, 2, 1), Residual(fine, 1)]
        self.layers = nn.Sequential(*layers, Upsample(widths[-1], channels, 2, 3))
        smoothen_all(self)

    def forward(self, latents: Tensor) -> Tensor:
        if self.grid:
            features = self.first(to_positions(latents, self.patch, 1).permute(0, 3, 1, 2))
        else:
            features = self.first(latents.flatten(1)).unflatten(1, (_VECTOR_SIDE, _VECTOR_SIDE, -1))
            features = features.permute(0, 3, 1, 2)
        return self.layers(features)[..., : self.size[1], : self.size[0]]

    def fitted(self, images: Tensor) -> Tensor:
        """Resize images (N, C, H, W) to the size of its own pictures."""
        return functional.interpolate(images, self.size[::-1], mode="bilinear", antialias=True)
