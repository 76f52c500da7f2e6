"""The Fréchet distance between sets of any size, in memory that does not grow with them."""

import torch
from torch import Tensor


class Moments:
    """The mean and covariance of rows that arrive in blocks, and a sample of those rows."""

    def __init__(self) -> None:
        self.count = 0
        self._kept: list[Tensor] = []
        self._origin = self._sum = self._products = torch.zeros(())

    def add(self, rows: Tensor, kept: Tensor) -> None:
        """`kept` marks the rows that join the sample."""
        self._kept.append(rows[kept])
        rows = rows.double()
        if not self.count:  # Sums of squares lose digits far from their origin.
            self._origin = rows.mean(0)
        rows = rows - self._origin
        self.count += len(rows)
        self._sum = self._sum + rows.sum(0)
        self._products = torch.addmm(self._products.double(), rows.T, rows)

    @property
    def sample(self) -> Tensor:
        return torch.cat(self._kept)

    @property
    def mean(self) -> Tensor:
        return self._origin + self._sum / self.count

    @property
    def covariance(self) -> Tensor:
        return (self._products - self._sum.outer(self._sum) / self.count) / (self.count - 1)

    def frechet_distance(self, other: "Moments") -> float:
        """|μa - μb|² + tr(Σa + Σb - 2 (Σa^½ Σb Σa^½)^½), as `scores.frechet_distance` has it from rows."""
        first, second = self.covariance, other.covariance
        values, vectors = torch.linalg.eigh(first)
        root = vectors * values.clamp(min=0).sqrt()
        shared = torch.linalg.eigvalsh(root.T @ second @ root).clamp(min=0).sqrt().sum()
        return float((self.mean - other.mean).square().sum() + first.trace() + second.trace() - 2 * shared)
