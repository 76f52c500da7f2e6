"""What the training loop needs from a stage, and helpers that several stages use."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from latentgen.runtime.device import Stream


class Stage(nn.Module, ABC):
    """One thing to train. Its parameters, buffers and optimizers are its whole state.

    The loop steps `optimizers` on its schedule. It calls `review` `reviews` times, evenly spaced and
    last at the end; only there may a stage read values back from the device.
    """

    name: str
    title: str
    reviews = 0
    max_gradient_norm: float | None = None
    #: Set by `review` when more steps would only overfit.
    exhausted = False

    def __init__(self) -> None:
        super().__init__()
        self.optimizers: list[torch.optim.Optimizer] = []

    @abstractmethod
    def loss(self, stream: Stream, step: int) -> Tensor:
        """The loss of one batch. It runs under autocast."""

    def after_step(self, step: int) -> None:
        """Runs once the optimizers have stepped."""

    def review(self) -> dict[str, float]:
        """Measure against held-out data."""
        return {}


def adam(
    parameters: Iterable[Tensor], rate: float, momentum: float = 0.9, weight_decay: float = 0.0
) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, rate, (momentum, 0.99), 1e-10, weight_decay, fused=True)


@torch.no_grad()
def average_into(average: nn.Module, current: nn.Module, step: int, decay: float) -> None:
    """Update a moving average of weights, with a memory that starts short and grows to `decay`."""
    weight = max(1 - decay, 9 / (step + 9))
    torch._foreach_lerp_(list(average.parameters()), list(current.parameters()), weight)
