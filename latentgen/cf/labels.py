"""The label's half of a joint query: Li et al., "Neural Characteristic Function Learning...", eq. 8 to 10."""

import torch
from torch import Tensor, nn

from latentgen.config import CFConfig

LabelPair = tuple[Tensor, Tensor]


class LabelQueries(nn.Module):
    """Gives the phases t_y·y, shaped (classes, count), with t_y on a fixed grid over ±`reach`.

    The paper takes y to be the class's number, which makes classes 1 and 2 look alike and 1 and 9 unlike.
    Here each class has its own random code for each query, uniform in ±π, so no class is nearer to one
    than to another. Queries near the middle of the grid ignore the class, and those at ±1 tell all apart.
    """

    codes: Tensor
    grid: Tensor

    def __init__(self, classes: int, count: int, reach: float = CFConfig.label_reach) -> None:
        super().__init__()
        self.register_buffer("codes", torch.pi * (2 * torch.rand(classes, count) - 1))
        # Shuffled, since a query's place in the list also sets its radius.
        self.register_buffer("grid", torch.linspace(-reach, reach, count)[torch.randperm(count)])

    def forward(self, generator: torch.Generator | None = None) -> Tensor:
        return self.codes * self.grid
