"""What the training loop needs from a stage."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from latentgen.runtime.device import Stream
from latentgen.training.optim.shampoo import Shampoo


class Stage(nn.Module, ABC):
    """One thing to train. Its parameters, buffers and optimizers are its whole state.

    A step is `loss`, its gradient, the `optimizers` and `conclude`. It may be recorded once and replayed, so
    those must run the same operations every time, change their state in place, and read no value back from
    the device. Anything else belongs between steps, in `prepare`, `tend` or `review`.
    """

    name: str
    title: str
    #: How many times the loop calls `review`: evenly spaced, and last at the end.
    reviews = 0
    #: Until the first of those, it also does so at every power of two from this step on.
    first_review = 2048
    max_gradient_norm: float | None = None
    #: The attributes that matter once the stage is finished. Its last checkpoint holds only those.
    results: tuple[str, ...]
    #: Set by `review` when more steps would only overfit.
    exhausted = False

    def __init__(self) -> None:
        super().__init__()
        self.optimizers: list[torch.optim.Optimizer] = []

    @abstractmethod
    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        """The loss of one batch, under autocast. `step` counts from 0."""

    def conclude(self, step: Tensor) -> None:
        """The end of a step, once the optimizers have moved."""

    def prepare(self, step: int) -> None:
        """Before a step: bring its data to the device."""

    def tend(self, step: int) -> None:
        """After a step, while its gradients are still there: work that is due only now and then."""
        for optimizer in self.optimizers:
            if isinstance(optimizer, Shampoo):
                optimizer.survey(step + 1)

    def review(self) -> dict[str, float]:
        """Measure against held-out data."""
        return {}

    def every_optimizer(self) -> list[torch.optim.Optimizer]:
        """`optimizers`, then those that query optimizers keep for themselves."""
        own = (getattr(module, "optimizer", None) for module in self.modules())
        return [*self.optimizers, *filter(None, own)]
