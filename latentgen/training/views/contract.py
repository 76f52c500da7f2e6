"""What the CF stage and the plan need from a view."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from latentgen.config import Config
from latentgen.networks.backbones import Architecture, Backbone
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.data import Examples, Latents
from latentgen.training.perception import Perception


class Table(NamedTuple):
    """Features (N, d) or (N, positions, d) of N latents, with their labels if there are classes."""

    rows: Tensor
    labels: Tensor | None


class Offer(NamedTuple):
    """How many generated `latents` a view would look at in each step, and what that would cost.

    `products` counts like a forward pass: it is that of a network which takes as long to train for a step.
    """

    latents: int
    products: float


class Sight(NamedTuple):
    """The width and height at which decoded pictures are looked at, and whether a `stand_in` draws them.

    `products` is the cost of drawing one and looking at it, counted as in `Offer`.
    """

    size: tuple[int, int]
    stand_in: bool
    products: float


@dataclass(frozen=True)
class Situation:
    """What is known before training. Each CF step generates `batch` latents.

    There is a `sight` if the run can look at pictures. `allowance` is how many times a CPU's effort the
    device can spare for a view.
    """

    architecture: Architecture
    batch: int
    sight: Sight | None
    allowance: int
    config: Config


class Eyes(NamedTuple):
    """`decode` turns normalised latents into pictures in [-1, 1], which `perception` sees at this `size`.

    The latents first get this much `noise`.
    """

    decode: Callable[[Tensor], Tensor]
    perception: Perception
    size: tuple[int, int]
    noise: float


@dataclass(frozen=True)
class Sources:
    """What a view may be built from. It may pass `batch` latents through a network at once.

    `steps` are those of the CF stage.
    """

    data: Latents
    denoiser: Backbone | None
    eyes: Eyes | None
    batch: int
    steps: int
    config: Config
    runtime: Runtime


class View(ABC):
    """Turns normalised latents into one or more tables of centred features, with variances of about 1.

    Each table gets its own queries and its own CF loss. `tables`, `real` and `generated` run inside the
    recorded step, under autocast, so they keep to the rules of `Stage`.
    """

    name: ClassVar[str]
    #: Factors on the three stages' shares of the budget, while this view is in use.
    emphasis: ClassVar[tuple[float, float, float]] = (1, 1, 1)
    #: A factor on its queries' radii and steps. Sharp features saturate the gaps of bold queries.
    caution: ClassVar[float] = 1
    #: How many latents it looks at when a generator is scored.
    scored: ClassVar[int] = 4096
    #: For each table, the variance of each feature over the training set.
    variances: list[Tensor]

    def __init__(self, sources: Sources, latents: int) -> None:
        self.latents = latents

    @classmethod
    def offer(cls, situation: Situation) -> Offer | None:
        """None where the view would not pay for its time."""
        return None

    @abstractmethod
    def tables(self, examples: Examples, stream: Stream) -> list[Tensor]:
        """Features, with a gradient to the latents."""

    def generated(self, batch: Examples, stream: Stream) -> list[Table]:
        few = batch[: stream.ranks.share(self.latents)]
        return [Table(rows, few.labels) for rows in self.tables(few, stream)]

    def real(self, batch: Examples, stream: Stream) -> list[Table]:
        """A view that has the training set's features ready may draw from those instead."""
        return self.generated(batch, stream)
