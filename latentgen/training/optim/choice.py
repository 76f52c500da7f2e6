"""The optimizers that a stage's plan asks for."""

import torch
from torch import Tensor, nn

from latentgen.training.optim.adam import adam
from latentgen.training.optim.muon import Muon
from latentgen.training.optim.shampoo import Shampoo
from latentgen.training.plan.stage import StagePlan


def planned_optimizers(
    network: nn.Module, plan: StagePlan, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """The plan's optimizer for the weight matrices that suit it, and Adam for everything else."""
    weights = [layer.weight for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    suits = {"adam": lambda _: False, "shampoo": Shampoo.suits, "muon": lambda _: True}[plan.optimizer]
    matrices: list[Tensor] = list(filter(suits, weights))
    taken = set(matrices)
    rest = adam(
        (p for p in network.parameters() if p not in taken), plan.rate, weight_decay=plan.weight_decay
    )
    kind = Shampoo if plan.optimizer == "shampoo" else Muon
    return [rest, kind(matrices, plan.rate, plan.weight_decay, dtype)] if matrices else [rest]
