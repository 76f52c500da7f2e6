"""A small conditional generator, trained by any query optimizer and nothing else."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.cf import QueryOptimizer


class Conditional(nn.Module):
    def __init__(self, classes: int, widths: list[int]) -> None:
        """`widths` runs from that of the noise to that of the output."""
        super().__init__()
        self.classes, self.noise = classes, widths[0]
        sizes = pairwise([widths[0] + classes, *widths[1:]])
        self.layers = nn.Sequential(*(layer for pair in sizes for layer in (nn.Linear(*pair), nn.SiLU())))[
            :-1
        ]

    def forward(self, labels: Tensor) -> Tensor:
        noise = torch.randn(len(labels), self.noise)
        return self.layers(torch.cat([noise, functional.one_hot(labels, self.classes)], 1))

    def learn(self, real: Tensor, labels: Tensor, queries: QueryOptimizer, steps: int, rate: float) -> None:
        optimizer = torch.optim.Adam(self.parameters(), rate, (0.5, 0.99))
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for rows, others in torch.randint(len(real), (steps, 2, 256)):
            optimizer.zero_grad()
            queries(real[rows], self(labels[others]), labels=(labels[rows], labels[others])).backward()
            optimizer.step()
            schedule.step()
            queries.step()
