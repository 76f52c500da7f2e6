"""A U-Net for grids, with attention at its coarse levels. The time and the class modulate every block."""

import math
from dataclasses import dataclass
from itertools import pairwise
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
from latentgen.networks.patches import area_means, fold_patches, from_positions, to_positions, unfold_patches

_COARSEST_SIDE = 4
_SHOWN_BLOCKS = 3
_SUMMARY_NUMBERS = 32


@dataclass(frozen=True, kw_only=True)
class UNet(Architecture):
    """The sizes of a U-Net backbone.

    It works on positions, each of which covers `patch` latent cells a side. Each of the `levels` after the
    first halves the grid, and their widths run from `local_width` to `width`. The coarsest has `blocks`
    transformer blocks. Each other one has `local_blocks` of convolutions on the way down and on the way up,
    where all but the finest add attention. A head has at least `head_width` channels, and the context
    (the time and the class) becomes `embedding` numbers.

    An MLP of `summary_width` reads the latent's means over `summary_side` cells a side, and steers every
    block and every coarse position. With it, a few numbers of the noise can choose a whole subject.
    """

    kind = "unet"

    patch: int
    levels: int
    local_blocks: int
    embedding: int
    summary_side: int
    summary_width: int
    head_width: int = 32

    @classmethod
    def takes(cls, shape: Shape) -> bool:
        return is_grid(shape)

    @classmethod
    def rung(cls, shape: Shape, number: int) -> Self:
        patch = patch_size(shape)
        width = 32 * (number + 1)
        # A position's channels must have room for its cells' numbers, noise and all.
        local = nearest_multiple(max(width / 3, min(256, 2 * shape[0] * patch**2)), 16)
        return cls(
            shape=shape,
            width=width,
            blocks=round(1.7 * number**0.5),
            local_width=max(32, local),
            patch=patch,
            levels=1 + max(1, math.ceil(math.log2(max(shape[1:]) / patch / _COARSEST_SIDE))),
            local_blocks=1 + number // 8,
            embedding=min(width, 256),
            summary_side=min(math.ceil((_SUMMARY_NUMBERS / shape[0]) ** 0.5), *shape[1:]),
            summary_width=min(2 * width, 512),
        )

    @property
    def widths(self) -> list[int]:
        shares = (level / (self.levels - 1) for level in range(1, self.levels - 1))
        between = (self.local_width ** (1 - share) * self.width**share for share in shares)
        return [self.local_width, *(nearest_multiple(width, 16) for width in between), self.width]

    def grid(self, level: int) -> list[int]:
        """The height and width of a level, with its padding."""
        coarsest = (math.ceil(side / (self.patch << (self.levels - 1))) for side in self.shape[1:])
        return [side << (self.levels - 1 - level) for side in coarsest]

    def cost(self) -> Cost:
        products = 2 * math.prod(self.grid(0)) * self.local_width * self.shape[0] * self.patch**2
        steered = 2 * self.embedding + math.prod(self.grid(self.levels - 1)) * self.width
        products += self.summary_width * (self.shape[0] * self.summary_side**2 + self.summary_width + steered)
        activations = 0
        for level, (width, coarser) in enumerate(pairwise([*self.widths, 0])):
            positions = math.prod(self.grid(level))
            convolutions = 2 * self.local_blocks if coarser else 0
            gated = 0 if coarser else self.blocks
            attentions = gated or (self.local_blocks if level else 0)
            each = (10 * convolutions + 4 * attentions + 6 * gated) * width + 2 * attentions * positions
            products += positions * width * (each + 2 * coarser)
            activations += positions * width * (5 * convolutions + 7 * attentions + 11 * gated + 2)
        return Cost(products, activations)

    def body(self) -> Body:
        return _Body(self)


class _Block(nn.Module):
    """A residual block on (N, H, W, C). The embedding scales and shifts its normalised input."""

    def __init__(self, width: int, hidden: int, sizes: UNet) -> None:
        super().__init__()
        self.modulation = nn.Linear(sizes.embedding, 2 * width)
        self.project = nn.Linear(hidden, width)
        for parameter in self.modulation.parameters():
            nn.init.zeros_(parameter)

    def forward(self, stream: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """The stream after the block, and the block's hidden layer."""
        scale, shift = self.modulation(embedding)[:, None, None].chunk(2, 3)
        hidden = self.hidden(functional.layer_norm(stream, stream.shape[3:]) * (1 + scale) + shift)
        return stream + self.project(hidden), hidden

    def hidden(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError


class _Convolution(_Block):
    def __init__(self, width: int, sizes: UNet) -> None:
        super().__init__(width, width, sizes)
        self.mix = nn.Conv2d(width, width, 3, padding=1)

    def hidden(self, inputs: Tensor) -> Tensor:
        return functional.silu(self.mix(inputs.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)


class _Attention(_Block):
    def __init__(self, width: int, sizes: UNet) -> None:
        super().__init__(width, width, sizes)
        self.heads = math.gcd(width, 1 << (max(1, width // sizes.head_width).bit_length() - 1))
        self.expand = nn.Linear(width, 3 * width)

    def hidden(self, inputs: Tensor) -> Tensor:
        parts = self.expand(inputs).flatten(1, 2).unflatten(2, (3, self.heads, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)
        # Normalised keys and queries bound the logits, which otherwise grow until a large network diverges.
        queries, keys = (functional.layer_norm(part, part.shape[3:]).to(values) for part in (queries, keys))
        # There are few positions, and the fused kernel's bf16 gradient takes ten times as long on a CPU.
        mixed = (queries @ keys.mT * keys.shape[3] ** -0.5).softmax(3) @ values
        return mixed.transpose(1, 2).reshape(inputs.shape)


class _Gated(_Block):
    def __init__(self, width: int, sizes: UNet) -> None:
        super().__init__(width, 2 * width, sizes)
        self.expand = nn.Linear(width, 4 * width)

    def hidden(self, inputs: Tensor) -> Tensor:
        gate, value = self.expand(inputs).chunk(2, 3)
        return functional.silu(gate) * value


class _Run(nn.ModuleList):
    def forward(self, stream: Tensor, embedding: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The stream after all the blocks, and the hidden layers of those that are not attention."""
        hiddens = []
        for block in self:
            stream, hidden = block(stream, embedding)
            if not isinstance(block, _Attention):
                hiddens.append(hidden)
        return stream, hiddens


class _Level(nn.Module):
    """The blocks on either side of the coarser levels, and the layers that lead there and back."""

    def __init__(self, width: int, coarser: int, sizes: UNet, *, attends: bool) -> None:
        super().__init__()
        rising = (_Attention, _Convolution) if attends else (_Convolution,)
        self.down = _Run(_Convolution(width, sizes) for _ in range(sizes.local_blocks))
        self.gather = nn.Linear(4 * width, coarser)
        self.spread = nn.Linear(coarser, 4 * width)
        self.up = _Run(kind(width, sizes) for _ in range(sizes.local_blocks) for kind in rising)


class _Summary(nn.Module):
    """Steers the U-Net by a latent's coarse means.

    From a latent and the embedding, it gives what is added to that embedding, and to the coarsest level.
    """

    def __init__(self, sizes: UNet) -> None:
        super().__init__()
        self.cells = sizes.summary_side, sizes.summary_side
        # With this, the means of white noise have a variance of 1.
        self.gain = math.prod(sizes.shape[1:]) ** 0.5 / sizes.summary_side
        self.coarse = (*sizes.grid(sizes.levels - 1), sizes.width)
        self.first = nn.Linear(sizes.shape[0] * sizes.summary_side**2, sizes.summary_width)
        self.told = nn.Linear(sizes.embedding, sizes.summary_width, bias=False)
        self.second = nn.Linear(sizes.summary_width, sizes.summary_width)
        self.to_embedding = nn.Linear(sizes.summary_width, sizes.embedding, bias=False)
        self.to_coarse = nn.Linear(sizes.summary_width, math.prod(self.coarse), bias=False)
        for layer in (self.to_embedding, self.to_coarse):
            nn.init.zeros_(layer.weight)

    def forward(self, latents: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.first(area_means(latents, self.cells).flatten(1) * self.gain) + self.told(embedding)
        hidden = self.second(functional.silu(functional.layer_norm(hidden, hidden.shape[1:])))
        hidden = functional.silu(functional.layer_norm(hidden, hidden.shape[1:]))
        return self.to_embedding(hidden), self.to_coarse(hidden).unflatten(1, self.coarse)


class _Body(Body):
    def __init__(self, sizes: UNet) -> None:
        super().__init__()
        if not 2 <= sizes.levels <= 16:
            raise ValueError("an impossible number of levels")
        if not 0 < sizes.summary_side <= min(sizes.shape[1:]):
            raise ValueError("an impossible summary")
        self.sizes = sizes
        inputs = sizes.shape[0] * sizes.patch**2
        self.embed = nn.Linear(sizes.context, sizes.embedding)
        self.summary = _Summary(sizes)
        self.first = nn.Linear(inputs, sizes.local_width)
        self.fine_position = nn.Parameter(torch.empty(*sizes.grid(0), sizes.local_width))
        self.coarse_position = nn.Parameter(torch.empty(*sizes.grid(sizes.levels - 1), sizes.width))
        nn.init.normal_(self.fine_position, std=0.1)
        nn.init.normal_(self.coarse_position, std=0.5)
        pairs = enumerate(pairwise(sizes.widths))
        self.levels = nn.ModuleList(_Level(*widths, sizes, attends=level > 0) for level, widths in pairs)
        self.middle = _Run(
            kind(sizes.width, sizes) for _ in range(sizes.blocks) for kind in (_Attention, _Gated)
        )
        self.last = nn.Linear(sizes.local_width, inputs)

    def forward(self, latents: Tensor, context: Tensor) -> Tensor:
        return from_positions(self.last(self._trunk(latents, context)[0]), self.sizes.patch, self.sizes.shape)

    def activations(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        _, middle, local = self._trunk(latents, context)
        coarse = middle[len(middle) // 2].flatten(1, 2)
        whole = torch.cat([hidden.mean((1, 2)) for hidden in middle[-_SHOWN_BLOCKS:]], 1)
        return [whole, coarse, torch.cat(local[-_SHOWN_BLOCKS:], 3).flatten(1, 2)]

    def _trunk(self, latents: Tensor, context: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """What the output layer reads, and the hidden layers of the coarsest and the finest level."""
        levels: list[_Level] = list(self.levels)  # type: ignore[arg-type]
        embedding = functional.silu(self.embed(context))
        style, layout = self.summary(latents, embedding)
        embedding = embedding + style
        stream = self.first(to_positions(latents, self.sizes.patch, 1 << len(levels)))
        stream = stream + self.fine_position.to(stream.dtype)
        skips = []
        for level in levels:
            stream, _ = level.down(stream, embedding)
            skips.append(stream)
            stream = level.gather(fold_patches(stream, 2))
        stream, middle = self.middle(stream + layout + self.coarse_position.to(stream.dtype), embedding)
        for level in reversed(levels):
            stream, local = level.up(skips.pop() + unfold_patches(level.spread(stream), 2), embedding)
        return stream, middle, local
