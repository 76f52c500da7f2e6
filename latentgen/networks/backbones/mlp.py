"""A gated residual MLP, for vectors and for anything else that is flattened."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.networks.backbones.contract import Architecture, Body, Cost, Shape

_SHOWN_BLOCKS = 3


@dataclass(frozen=True, kw_only=True)
class MLP(Architecture):
    kind = "mlp"

    @classmethod
    def takes(cls, shape: Shape) -> bool:
        return True

    @classmethod
    def rung(cls, shape: Shape, number: int) -> Self:
        return cls(shape=shape, width=64 * number, blocks=max(4, round(2 * number**0.5)))

    def cost(self) -> Cost:
        return dense_cost(math.prod(self.shape), self)

    def body(self) -> "Dense":
        return Dense(math.prod(self.shape), self)


def dense_cost(size: int, sizes: Architecture) -> Cost:
    products = (2 * size + sizes.context) * sizes.width + 3 * sizes.blocks * sizes.width**2
    return Cost(products, 2 * size + 6 * sizes.blocks * sizes.width)


class Dense(Body):
    """The MLP's layers, which map vectors of `size` numbers to vectors of as many."""

    def __init__(self, size: int, sizes: Architecture) -> None:
        super().__init__()
        self.first = nn.Linear(size, sizes.width)
        self.time = nn.Linear(sizes.context, sizes.width)
        self.blocks = nn.ModuleList(_Gated(sizes.width) for _ in range(sizes.blocks))
        self.last = nn.Linear(sizes.width, size)

    def forward(self, latents: Tensor, context: Tensor) -> Tensor:
        return self.last(self.trunk(latents, context)[0])

    def activations(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        return [torch.cat(self.trunk(latents, context)[1], 1)]

    def trunk(self, latents: Tensor, context: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What the output layer reads, and the hidden layers of the last few blocks."""
        stream = self.first(latents.flatten(1)) + self.time(context)
        hiddens = []
        for block in self.blocks:
            stream, hidden = block(stream)
            hiddens.append(hidden)
        return stream, hiddens[-_SHOWN_BLOCKS:]


class _Gated(nn.Module):
    """LayerNorm and a SwiGLU, beside a residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * width)
        self.project = nn.Linear(width, width)

    def forward(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        gate, value = self.expand(functional.layer_norm(stream, stream.shape[1:])).chunk(2, 1)
        hidden = functional.silu(gate) * value
        return stream + self.project(hidden), hidden
