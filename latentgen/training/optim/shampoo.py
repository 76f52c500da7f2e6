"""Shampoo (Gupta et al., 2018): momentum, whitened on both sides by the gradients' recent covariances."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _MEMORY, _RIDGE = 0.9, 0.9, 0.01
_SURVEY_EVERY, _REFRESH_EVERY, _EARLY_REFRESHES = 5, 60, (1, 4, 10, 30)
_SIZE = 0.3
_LONGEST_SIDE = 1024


class Shampoo(torch.optim.Optimizer):
    """For matrices. Updates are scaled to the size of Adam's, so that the two share a learning rate.

    It takes inverse square roots where the paper takes fourth roots. Finding them waits for the device.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": rate})
        self.decay, self.dtype = decay, dtype

    @staticmethod
    def suits(weight: Tensor) -> bool:
        """A root costs the cube of a side's length."""
        return max(weight.shape) <= _LONGEST_SIDE

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for parameter in group["params"]:
            # A gated layer is two square matrices, which are cheaper to whiten apart.
            rows, columns = parameter.shape
            weight = parameter.view(2 if rows == 2 * columns else 1, -1, columns)
            update = self._direction(parameter.grad.view(weight.shape), self.state[parameter])
            length = float(update.norm()) / update.numel() ** 0.5 + 1e-30
            weight.mul_(1 - group["lr"] * self.decay).sub_(update, alpha=group["lr"] * _SIZE / length)

    def _direction(self, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        if not state:
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(gradient)}
        step = int(state["step"].add_(1))
        for side, rows in (("left", gradient), ("right", gradient.mT)):
            if step < 10 or step % _SURVEY_EVERY == 0:
                narrow = rows.to(self.dtype)
                state[side] = (narrow @ narrow.mT).float() + _MEMORY * state.get(side, 0)
            if step in _EARLY_REFRESHES or step % _REFRESH_EVERY == 0:
                state[f"{side}_root"] = _inverse_root(state[side], _RIDGE if step > 8 else 0.1).to(self.dtype)
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        left, ahead, right = (m.to(self.dtype) for m in (state["left_root"], ahead, state["right_root"]))
        return (left @ ahead @ right).float()


def _inverse_root(covariance: Tensor, ridge: float) -> Tensor:
    """A non-finite covariance counts as zero. The training loop notices the divergence by itself."""
    scale = covariance.diagonal(0, 1, 2).mean(1)[:, None, None]
    identity = torch.eye(covariance.shape[1], device=covariance.device)
    values, vectors = torch.linalg.eigh((covariance / scale).nan_to_num(0, 0, 0) + ridge * identity)
    return vectors * values.clamp(min=ridge).rsqrt()[:, None] @ vectors.mT
