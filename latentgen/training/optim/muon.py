"""Muon (Jordan et al., 2024): momentum whose singular values are all pushed towards 1."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
# Each triple (a, b, c) maps a singular value s to a·s + b·s³ + c·s⁵. These four take 0.003..1 near to 1.
_POLYNOMIALS = (
    (8.198, -22.91, 16.48),
    (4.066, -2.862, 0.519),
    (3.910, -2.824, 0.526),
    (3.285, -2.416, 0.486),
)


class Muon(torch.optim.Optimizer):
    """Optimizes weight matrices by orthogonalised momentum.

    Unlike torch's own, it takes convolution weights, and runs in float32 where bf16 is slow. Updates are
    scaled to the size of Adam's, so that the two share a learning rate.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": rate})
        self.decay = decay
        self.dtype = dtype
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter] = {"momentum": torch.zeros_like(parameter)}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        if self.decay:
            torch._foreach_mul_(group["params"], 1 - group["lr"] * self.decay)
        for parameter in group["params"]:
            momentum = self.state[parameter]["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
            # With the input channels last, a convolution's weight flattens without a copy.
            ahead = parameter.grad.lerp_(momentum, _MOMENTUM).movedim(1, -1)
            update = orthogonalise(ahead.flatten(1), self.dtype)
            size = 0.2 * max(update.shape) ** 0.5
            parameter.movedim(1, -1).addcmul_(update.reshape(ahead.shape), group["lr"], value=-size)


def orthogonalise(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Roughly U Vᵀ of the matrix's SVD, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, dtype).T
    matrix = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for a, b, c in _POLYNOMIALS:
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
