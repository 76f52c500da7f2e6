"""A backbone for grids that learns fast on a small budget.

It has a few convolutions for detail, around an MLP that sees the whole grid.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.networks.backbones.contract import (
    Architecture,
    Body,
    Cost,
    Shape,
    is_grid,
    nearest_multiple,
    patch_size,
)
from latentgen.networks.backbones.mlp import Dense, dense_cost
from latentgen.networks.patches import fold_patches, from_positions, to_positions, unfold_patches

_COARSE_SIDE = 4


@dataclass(frozen=True, kw_only=True)
class Hybrid(Architecture):
    """The sizes of a hybrid backbone.

    The convolutions work on positions, each of which covers `patch` latent cells a side. The MLP reads
    `coarse_channels` numbers from each square of `stride` positions a side. One block of convolutions comes
    before it, and `local_blocks` after it.
    """

    kind = "hybrid"

    patch: int
    stride: int
    coarse_channels: int = 32
    local_blocks: int = 2

    @classmethod
    def takes(cls, shape: Shape) -> bool:
        return is_grid(shape)

    @classmethod
    def rung(cls, shape: Shape, number: int) -> Self:
        patch = patch_size(shape)
        local = min(256, max(64, nearest_multiple(1.5 * shape[0] * patch**2, 32)))
        stride = math.ceil(max(shape[1:]) / patch / _COARSE_SIDE)
        return cls(shape=shape, width=32 * number, blocks=4, local_width=local, patch=patch, stride=stride)

    @property
    def coarse(self) -> list[int]:
        """The height and width of the grid that the MLP reads."""
        return [math.ceil(side / (self.patch * self.stride)) for side in self.shape[1:]]

    def cost(self) -> Cost:
        squares = math.prod(self.coarse)
        whole = dense_cost(squares * self.coarse_channels, self)
        numbers = squares * self.stride**2 * self.local_width
        blocks = 1 + self.local_blocks
        each = 10 * blocks * self.local_width + 2 * self.shape[0] * self.patch**2 + 2 * self.coarse_channels
        return Cost(whole.products + numbers * each, whole.activations + numbers * (4 * blocks + 2))

    def body(self) -> Body:
        return _Body(self)


class _Local(nn.Module):
    """LayerNorm, a 3x3 convolution, SiLU and a 1x1 convolution on (N, H, W, C), beside a residual."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 3, padding=1)
        self.project = nn.Linear(width, width)

    def forward(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        normal = functional.layer_norm(stream, stream.shape[3:])
        hidden = functional.silu(self.mix(normal.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
        return stream + self.project(hidden), hidden


class _Body(Body):
    def __init__(self, sizes: Hybrid) -> None:
        super().__init__()
        self.sizes = sizes
        width = sizes.local_width
        inputs = sizes.shape[0] * sizes.patch**2
        self.first = nn.Linear(inputs, width)
        self.time = nn.Linear(sizes.context, width)
        self.position = nn.Parameter(torch.empty(*(side * sizes.stride for side in sizes.coarse), width))
        nn.init.normal_(self.position, std=0.1)
        self.before = _Local(width)
        self.after = nn.ModuleList(_Local(width) for _ in range(sizes.local_blocks))
        self.gather = nn.Linear(width * sizes.stride**2, sizes.coarse_channels)
        self.whole = Dense(sizes.coarse_channels * math.prod(sizes.coarse), sizes)
        self.spread = nn.Linear(sizes.coarse_channels, width * sizes.stride**2)
        self.last = nn.Linear(width, inputs)

    def forward(self, latents: Tensor, context: Tensor) -> Tensor:
        return from_positions(self.last(self._trunk(latents, context)[0]), self.sizes.patch, self.sizes.shape)

    def activations(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        _, whole, local = self._trunk(latents, context)
        return [torch.cat(whole, 1), torch.cat(local, 3).flatten(1, 2)]

    def _trunk(self, latents: Tensor, context: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        sizes = self.sizes
        stream = self.first(to_positions(latents, sizes.patch, sizes.stride))
        stream, _ = self.before(stream + self.position.to(stream.dtype) + self.time(context)[:, None, None])
        summary, whole = self.whole.trunk(self.gather(fold_patches(stream, sizes.stride)), context)
        coarse = self.whole.last(summary).view(-1, *sizes.coarse, sizes.coarse_channels)
        stream = stream + unfold_patches(self.spread(coarse), sizes.stride)
        local = []
        for block in self.after:
            stream, hidden = block(stream)
            local.append(hidden)
        return stream, whole, local
