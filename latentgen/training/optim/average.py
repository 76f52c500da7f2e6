"""A moving average of a network's weights, which is smoother than the weights of any one step."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def average_into(average: nn.Module, current: nn.Module, step: Tensor, decay: float) -> None:
    """Move the weights of `average` one update towards those of `current`.

    The average's memory starts short, and grows with `step` until each update keeps `decay` of it.
    """
    weight = (9 / (step + 9)).clamp(min=1 - decay)
    kept: list[Tensor] = list(average.parameters())
    torch._foreach_lerp_(kept, list(current.parameters()), [weight] * len(kept))
