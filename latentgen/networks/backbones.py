"""The network that the denoiser and the generator share, for vector and for spatial latents.

A backbone maps latents (N, *shape) and times (N, 1) or (1, 1) to an output of the latents' shape,
which is zero until it is trained. `activations` gives its hidden layers as tables of rows. One with classes
also takes labels: numbers (N,), or weights (N, classes) for a blend of them.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.networks.execution import Execution
from latentgen.networks.patches import fold_patches, unfold_patches

_FREQUENCIES, _CLASS_FEATURES = 16, 64
_MAX_GRID = 16
_COARSE_GRID, _COARSE_CHANNELS = 4, 32


@dataclass(frozen=True)
class Architecture:
    """The sizes of a backbone. `local_width` is that of the convolutions, or 0 to flatten the latent."""

    shape: tuple[int, ...]
    width: int
    blocks: int
    local_width: int
    classes: int = 0

    @property
    def context(self) -> int:
        """How many numbers describe the time and the class."""
        return 2 * _FREQUENCIES + (_CLASS_FEATURES if self.classes else 0)

    def build(self) -> "Backbone":
        return Backbone(self)


def is_spatial(shape: tuple[int, ...]) -> bool:
    """Whether latents are (C, H, W) grids. A very thin one would be mostly padding, and is flattened."""
    return len(shape) == 3 and min(shape[1:]) >= max(4, max(shape[1:]) / 8)


def patch_size(shape: tuple[int, ...]) -> int:
    """How many latent cells a side make one position of the convolutions."""
    return math.ceil(max(shape[1:]) / _MAX_GRID)


class Backbone(nn.Module):
    """A body, plus the input scaled by a learned function of time.

    That shortcut carries the noise of latents that have more dimensions than the body is wide.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape, spatial = architecture.shape, bool(architecture.local_width)
        self.shortcut_shape = (shape[0], 1, 1) if spatial else shape
        self.shortcut = nn.Linear(architecture.context, math.prod(self.shortcut_shape))
        self.body = _Spatial(architecture) if spatial else _Vector(math.prod(shape), architecture)
        self.classes = nn.Embedding(architecture.classes, _CLASS_FEATURES) if architecture.classes else None
        self.execution = Execution()
        self.scale_output(0)

    @torch.no_grad()
    def scale_output(self, factor: float) -> None:
        for parameter in (*self.body.last.parameters(), *self.shortcut.parameters()):
            parameter.mul_(factor)

    def forward(self, latents: Tensor, time: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.execution.run(Backbone._output, self, latents, self._context(time, labels))[0]

    def activations(self, latents: Tensor, time: Tensor, labels: Tensor | None = None) -> list[Tensor]:
        """One table (N, features), and for spatial latents a second, (N, positions, features)."""
        return self.execution.run(
            type(self.body).activations, self.body, latents, self._context(time, labels)
        )

    def _output(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        gain = self.shortcut(context).view(-1, *self.shortcut_shape).float()
        return [torch.addcmul(self.body(latents, context).reshape(latents.shape).float(), latents, gain)]

    def _context(self, time: Tensor, labels: Tensor | None) -> Tensor:
        angles = time * torch.arange(1, _FREQUENCIES + 1, device=time.device) * 1.5
        clock = torch.cat([angles.cos(), angles.sin()], 1)
        if self.classes is None:
            return clock
        assert labels is not None
        meaning = self.classes(labels) if labels.ndim == 1 else labels @ self.classes.weight
        return torch.cat([clock.expand(labels.shape[0], -1), meaning], 1)


class _Gated(nn.Module):
    """LayerNorm and a SwiGLU, beside a residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand, self.project = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        gate, value = self.expand(functional.layer_norm(stream, stream.shape[1:])).chunk(2, 1)
        hidden = functional.silu(gate) * value
        return stream + self.project(hidden), hidden


class _Vector(nn.Module):
    def __init__(self, size: int, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.first, self.time = nn.Linear(size, width), nn.Linear(architecture.context, width)
        self.blocks = nn.ModuleList(_Gated(width) for _ in range(architecture.blocks))
        self.last = nn.Linear(width, size)

    def forward(self, latents: Tensor, context: Tensor) -> Tensor:
        return self.last(self.trunk(latents, context)[0])

    def activations(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        return [torch.cat(self.trunk(latents, context)[1][-3:], 1)]

    def trunk(self, latents: Tensor, context: Tensor) -> tuple[Tensor, list[Tensor]]:
        stream, hiddens = self.first(latents.flatten(1)) + self.time(context), []
        for block in self.blocks:
            stream, hidden = block(stream)
            hiddens.append(hidden)
        return stream, hiddens


class _Local(nn.Module):
    """LayerNorm, a 3x3 convolution, SiLU and a 1x1 convolution on (N, H, W, C), beside a residual."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.project = nn.Conv2d(width, width, 3, padding=1), nn.Linear(width, width)

    def forward(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        normal = functional.layer_norm(stream, stream.shape[3:])
        hidden = functional.silu(self.mix(normal.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
        return stream + self.project(hidden), hidden


class _Spatial(nn.Module):
    """Convolutions for detail, around a vector network that sees the whole latent on a coarse grid."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        (channels, *sides), width = architecture.shape, architecture.local_width
        self.patch = patch_size(architecture.shape)
        self.stride = math.ceil(max(sides) / self.patch / _COARSE_GRID)
        cell = self.patch * self.stride
        self.coarse = [math.ceil(side / cell) for side in sides]
        self.padding = (0, -sides[1] % cell, 0, -sides[0] % cell)
        self.first, self.time = (
            nn.Linear(channels * self.patch**2, width),
            nn.Linear(architecture.context, width),
        )
        self.position = nn.Parameter(torch.empty(*(side * self.stride for side in self.coarse), width))
        nn.init.normal_(self.position, std=0.1)
        self.before, self.after = _Local(width), nn.ModuleList(_Local(width) for _ in range(2))
        self.gather = nn.Linear(width * self.stride**2, _COARSE_CHANNELS)
        self.whole = _Vector(_COARSE_CHANNELS * math.prod(self.coarse), architecture)
        self.spread = nn.Linear(_COARSE_CHANNELS, width * self.stride**2)
        self.last = nn.Linear(width, channels * self.patch**2)

    def forward(self, latents: Tensor, context: Tensor) -> Tensor:
        output = unfold_patches(self.last(self._trunk(latents, context)[0]), self.patch).permute(0, 3, 1, 2)
        return output[..., : latents.shape[2], : latents.shape[3]]

    def activations(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        _, whole, local = self._trunk(latents, context)
        return [torch.cat(whole[-3:], 1), torch.cat(local, 3).flatten(1, 2)]

    def _trunk(self, latents: Tensor, context: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        cells = functional.pad(latents, self.padding).permute(0, 2, 3, 1)
        stream = self.first(fold_patches(cells, self.patch))
        stream, _ = self.before(stream + self.position.to(stream.dtype) + self.time(context)[:, None, None])
        summary, whole = self.whole.trunk(self.gather(fold_patches(stream, self.stride)), context)
        coarse = self.whole.last(summary).view(-1, *self.coarse, _COARSE_CHANNELS)
        stream, local = stream + unfold_patches(self.spread(coarse), self.stride), []
        for block in self.after:
            stream, hidden = block(stream)
            local.append(hidden)
        return stream, whole, local
