"""What the CF stage and the plan need from a view."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from latentgen.autoencoders import Autoencoder
from latentgen.config import Config
from latentgen.networks.backbones import Architecture, Backbone
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.data import Examples, Latents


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


@dataclass(frozen=True)
class Situation:
    """What is known before training. Each CF step generates `batch` latents.

    `decoding` counts the products that decode one, and is 0 if no gradient can pass through the decoder.
    `allowance` is how many times a CPU's effort the device can spare for a view.
    """

    architecture: Architecture
    batch: int
    decoding: int
    allowance: int
    config: Config


@dataclass(frozen=True)
class Sources:
    """What a view may be built from. It may pass `batch` latents through a network at once."""

    data: Latents
    denoiser: Backbone | None
    decoder: Autoencoder | None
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
