"""Shampoo (Gupta et al., 2018): momentum, whitened on both sides by the gradients' recent covariances."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_MEMORY = 0.9
_RIDGE = 0.01
_SURVEY_EVERY = 5
_REFRESH_EVERY = 60
_EARLY_REFRESHES = (1, 4, 10, 30)
_SIZE = 0.3
_LONGEST_SIDE = 1024
_SIDES = ("left", "right")


class Shampoo(torch.optim.Optimizer):
    """Optimizes the weights of linear layers and convolutions by whitened momentum.

    `step` applies the inverse roots of the gradients' covariances, and `survey` keeps them up to date between
    steps. They are square roots, where the paper takes fourth roots. Updates have the size of Adam's, so the
    two share a learning rate.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": rate})
        self.decay = decay
        self.dtype = dtype
        for parameter in self.param_groups[0]["params"]:
            matrices = _matrices(parameter.detach())
            state = self.state[parameter] = {"momentum": torch.zeros_like(matrices)}
            for side, length in zip(_SIDES, matrices.shape[1:], strict=True):
                state[side] = matrices.new_zeros(len(matrices), length, length)
                state[f"{side}_root"] = (state[side] + torch.eye(length, device=matrices.device)).to(dtype)

    @staticmethod
    def suits(weight: Tensor) -> bool:
        """Whether a weight is small enough for Shampoo, since a root costs the cube of a side's length."""
        return max(len(weight), weight[0].numel()) <= _LONGEST_SIDE

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate = self.param_groups[0]["lr"]
        shrink = 1 - rate * self.decay
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            gradient = _matrices(parameter.grad)
            ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            left, right = (state[f"{side}_root"].to(self.dtype) for side in _SIDES)
            update = (left @ ahead.to(self.dtype) @ right).float()
            weight = parameter.movedim(1, -1).mul_(shrink)
            size = _SIZE * update.numel() ** 0.5
            weight.addcmul_(update.view(weight.shape), rate / (update.norm() + 1e-30), value=-size)

    @torch.no_grad()
    def survey(self, steps: int) -> None:
        """Update the covariances from the latest gradients, and their roots, as is due after so many `steps`.

        It waits for the device.
        """
        if steps >= 10 and steps % _SURVEY_EVERY:
            return
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            gradient = _matrices(parameter.grad).to(self.dtype)
            for side, rows in zip(_SIDES, (gradient, gradient.mT), strict=True):
                state[side].mul_(_MEMORY).add_(rows @ rows.mT)
                if steps in _EARLY_REFRESHES or steps % _REFRESH_EVERY == 0:
                    state[f"{side}_root"].copy_(_inverse_root(state[side], _RIDGE if steps > 8 else 0.1))


def _matrices(weight: Tensor) -> Tensor:
    """View a weight as a stack of matrices. A gated layer is two square ones, cheaper to whiten apart."""
    flat = weight.movedim(1, -1).flatten(1)
    rows, columns = flat.shape
    return flat.view(2 if rows == 2 * columns else 1, -1, columns)


def _inverse_root(covariance: Tensor, ridge: float) -> Tensor:
    """Compute the inverse square roots of covariances, scaled to a mean variance of 1 and plus a `ridge`.

    A non-finite covariance counts as zero. The training loop notices the divergence by itself.
    """
    scale = covariance.diagonal(0, 1, 2).mean(1)[:, None, None]
    identity = torch.eye(covariance.shape[1], device=covariance.device)
    values, vectors = torch.linalg.eigh((covariance / scale).nan_to_num(0, 0, 0) + ridge * identity)
    return vectors * values.clamp(min=ridge).rsqrt()[:, None] @ vectors.mT
