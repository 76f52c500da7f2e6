"""Whether a conditional generator's samples show their classes, and could stand in for labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_RIDGE = 0.3
#: Features (N, d), and the class of each row.
Labelled = tuple[Tensor, Sequence[str]]


@dataclass(frozen=True)
class Classification:
    """`real`, `generated` and `both` are the test accuracies of a linear classifier that learned from those.

    `agreement` is how often the first of them gives a sample the class that was asked for.
    """

    agreement: float
    real: float
    generated: float
    both: float

    @classmethod
    def measure(cls, real: Labelled, generated: Labelled, test: Labelled) -> "Classification":
        both = torch.cat([real[0], generated[0]]), [*real[1], *generated[1]]
        return cls(accuracy(real, generated), *(accuracy(taught, test) for taught in (real, generated, both)))


def accuracy(taught: Labelled, tested: Labelled) -> float:
    """Of ridge regression onto the classes, which has one exact solution and so needs no tuning or seed."""
    numbers = {name: number for number, name in enumerate(sorted(set(taught[1])))}
    labels, truth = (torch.tensor([numbers.get(name, -1) for name in names]) for _, names in (taught, tested))
    centre = taught[0].double().mean(0)
    rows = taught[0] - centre
    scatter = rows.T @ rows
    scatter.diagonal().add_(_RIDGE * scatter.diagonal().mean() + 1e-12)
    weights = torch.linalg.solve(
        scatter, rows.new_zeros(len(numbers), len(centre)).index_add_(0, labels, rows).T
    )
    scores = (tested[0] - centre) @ weights + labels.bincount() / len(labels)
    return float((scores.argmax(1) == truth).double().mean())
