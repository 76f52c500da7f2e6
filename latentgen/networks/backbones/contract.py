"""What every kind of backbone offers, and the parts that all kinds share."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from latentgen.networks.empty import weightless
from latentgen.networks.execution import Execution

Shape = tuple[int, ...]
_MOST_POSITIONS_A_SIDE = 16


class Cost(NamedTuple):
    """What a backbone costs to train on one latent, for planning a run.

    `products` counts the multiplications in a forward pass, and `activations` the numbers kept for the
    backward pass.
    """

    products: int
    activations: int


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    """The description from which a backbone is built: every number that shapes it, as a sampler stores them.

    `width` and `blocks` size the part that sees the whole latent. `local_width` is the number of channels
    of the finest convolutions, or 0 if there are none. The time enters as the cosines and sines of
    `frequencies` multiples of `frequency_step`, and the class as `class_features` learned numbers.
    """

    kind: ClassVar[str]

    shape: Shape
    width: int
    blocks: int
    local_width: int = 0
    classes: int = 0
    frequencies: int = 16
    frequency_step: float = 1.5
    class_features: int = 64

    def __post_init__(self) -> None:
        if type(self.frequency_step) is not float or not 0 < self.frequency_step < 1e6:
            raise ValueError("an impossible frequency")

    @classmethod
    @abstractmethod
    def takes(cls, shape: Shape) -> bool:
        """Whether it can be built for latents of this shape."""

    @classmethod
    @abstractmethod
    def rung(cls, shape: Shape, number: int) -> Self:
        """Step `number`, from 1, of the ladder of ever larger architectures that plans choose from."""

    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def body(self) -> "Body": ...

    @property
    def context(self) -> int:
        """How many numbers describe the time and the class."""
        return 2 * self.frequencies + (self.class_features if self.classes else 0)

    def parameters(self) -> int:
        return _count_parameters(self)

    def header(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self), "shape": list(self.shape)}

    def build(self) -> "Backbone":
        return Backbone(self)


class Body(nn.Module, ABC):
    """The layers that make one kind of backbone differ from the others.

    Both methods take latents (N, *shape) and a context (N, c) or (1, c), which describes the time and the
    class. Only linear layers may read the context, so that classes can be added to a trained network.
    """

    #: The output layer, which starts at zero.
    last: nn.Linear

    @abstractmethod
    def forward(self, latents: Tensor, context: Tensor) -> Tensor:
        """Compute the output, which has as many numbers as the latents have."""

    @abstractmethod
    def activations(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        """Return hidden layers, as features in which to compare latents.

        The first is a table (N, features) for whole latents, and any others are (N, positions, features).
        """


class Backbone(nn.Module):
    """The network of a denoiser or a generator. Untrained, it gives zero.

    It maps latents (N, *shape) and times (N, 1) or (1, 1) to the latents' shape. With classes it also takes
    labels: numbers (N,), or weights (N, classes) for a blend of them.

    It is a `Body`, plus the input scaled by a learned function of time. That shortcut carries the noise of
    latents that have more dimensions than the body is wide.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = sizes = architecture
        self.shortcut_shape = (sizes.shape[0], 1, 1) if sizes.local_width else sizes.shape
        self.shortcut = nn.Linear(sizes.context, math.prod(self.shortcut_shape))
        self.body = sizes.body()
        self.classes = nn.Embedding(sizes.classes, sizes.class_features) if sizes.classes else None
        self.execution = Execution()
        self.scale_output(0)

    @torch.no_grad()
    def scale_output(self, factor: float) -> None:
        for parameter in (*self.body.last.parameters(), *self.shortcut.parameters()):
            parameter.mul_(factor)

    def forward(self, latents: Tensor, time: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.execution.run(Backbone._output, self, latents, self._context(time, labels))[0]

    def activations(self, latents: Tensor, time: Tensor, labels: Tensor | None = None) -> list[Tensor]:
        context = self._context(time, labels)
        return self.execution.run(type(self.body).activations, self.body, latents, context)

    def _output(self, latents: Tensor, context: Tensor) -> list[Tensor]:
        gain = self.shortcut(context).view(-1, *self.shortcut_shape).float()
        return [torch.addcmul(self.body(latents, context).reshape(latents.shape).float(), latents, gain)]

    def _context(self, time: Tensor, labels: Tensor | None) -> Tensor:
        multiples = torch.arange(1, self.architecture.frequencies + 1, device=time.device)
        angles = time * multiples * self.architecture.frequency_step
        clock = torch.cat([angles.cos(), angles.sin()], 1)
        if self.classes is None:
            return clock
        assert labels is not None
        meaning = self.classes(labels) if labels.ndim == 1 else labels @ self.classes.weight
        return torch.cat([clock.expand(labels.shape[0], -1), meaning], 1)


@lru_cache(256)
def _count_parameters(architecture: Architecture) -> int:
    with weightless():
        return sum(parameter.numel() for parameter in architecture.build().parameters())


def is_grid(shape: Shape) -> bool:
    """Whether latents are (C, H, W) grids. A very thin one would be mostly padding, and is flattened."""
    return len(shape) == 3 and min(shape[1:]) >= max(4, max(shape[1:]) / 8)


def patch_size(shape: Shape) -> int:
    """How many of a grid's cells a side make one position of the finest convolutions."""
    return math.ceil(max(shape[1:]) / _MOST_POSITIONS_A_SIDE)


def nearest_multiple(value: float, multiple: int) -> int:
    """Round to the nearest multiple, but to no less than `multiple` itself."""
    return max(1, round(value / multiple)) * multiple
