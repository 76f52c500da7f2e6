"""Adam as every stage uses it."""

from collections.abc import Iterable

import torch
from torch import Tensor


def adam(
    parameters: Iterable[Tensor], rate: float, momentum: float = 0.9, weight_decay: float = 0.0
) -> torch.optim.Optimizer:
    """Make a fused AdamW, whose step is one operation and keeps its count on the device."""
    return torch.optim.AdamW(parameters, rate, (momentum, 0.99), 1e-10, weight_decay, fused=True)
