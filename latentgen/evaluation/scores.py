"""Scores on tensors of features or latents, shaped (N, ...)."""

from dataclasses import dataclass

import torch
from torch import Tensor

MIN_NOVELTY = 0.9
MAX_COPY_RATE = 0.03
_BLOCK = 1024


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """|μa - μb|² + tr(Σa + Σb - 2 (Σa^½ Σb Σa^½)^½), in float64."""
    a, b = a.cpu().double(), b.cpu().double()
    first, second = a.T.cov(), b.T.cov()
    values, vectors = torch.linalg.eigh(first)
    root = vectors * values.clamp(min=0).sqrt()
    cross = torch.linalg.eigvalsh(root.T @ second @ root).clamp(min=0).sqrt().sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + first.trace() + second.trace() - 2 * cross)


def energy_distance(a: Tensor, b: Tensor) -> float:
    """2 E|a - b| - E|a - a'| - E|b - b'|, over distinct pairs. Small sets do not bias it, as they do FD."""

    def total(x: Tensor, y: Tensor) -> float:
        return sum(float(torch.cdist(block, y).sum(1).cpu().double().sum()) for block in x.split(_BLOCK))

    within = sum(total(x, x) / (len(x) * (len(x) - 1)) for x in (a, b))
    return 2 * total(a, b) / (len(a) * len(b)) - within


def precision_recall(samples: Tensor, real: Tensor, neighbours: int = 3) -> tuple[float, float]:
    """The share of samples on the real data's manifold, and of real data on the samples'.

    Kynkäänniemi et al., "Improved Precision and Recall Metric for Assessing Generative Models".
    """

    def covered(points: Tensor, manifold: Tensor) -> float:
        radii = nearest_distance(manifold, manifold, rank=neighbours + 1)
        inside = [(torch.cdist(block, manifold) <= radii).any(1) for block in points.split(_BLOCK)]
        return float(torch.cat(inside).float().mean())

    return covered(samples, real), covered(real, samples)


def nearest_distance(points: Tensor, others: Tensor, rank: int = 1) -> Tensor:
    """Each point's distance to its `rank`-th nearest among `others`, in bounded memory."""
    points, others = points.flatten(1), others.flatten(1)
    centre = others.mean(0)  # The matrix form of the distance loses digits far from the origin.
    best = points.new_full((len(points), rank), torch.inf)
    for columns in others.split(4 * _BLOCK):
        columns = columns - centre
        for rows, kept in zip(points.split(_BLOCK), best.split(_BLOCK), strict=True):
            distances = torch.cdist(rows - centre, columns)
            nearest = distances.amin(1, keepdim=True) if rank == 1 else distances
            kept.copy_(torch.cat([kept, nearest], 1).topk(rank, largest=False).values)
    return best[:, -1]


@dataclass(frozen=True)
class Copying:
    """How near samples come to the training latents, against how near unseen real latents come.

    `novelty` is the ratio of the two median distances. `copy_rate` is the share of samples that are
    nearer than 99% of the unseen latents, so a perfect generator scores 1 and 1%.
    """

    novelty: float
    copy_rate: float

    @classmethod
    def measure(cls, sample_distances: Tensor, unseen_distances: Tensor) -> "Copying":
        novelty = sample_distances.median() / unseen_distances.median().clamp(min=1e-30)
        return cls(float(novelty), float((sample_distances < unseen_distances.quantile(0.01)).float().mean()))

    def violation(self, dimensions: int) -> float:
        """How far outside the limits these are, or 0.

        Nearest distances go as density^(-1/d), so in very few dimensions a slightly narrow generator
        already has low novelty. Below 8, the limit therefore holds the ratio of densities fixed.
        """
        least = MIN_NOVELTY ** max(1, 8 / dimensions)
        return max(0.0, least - self.novelty) + max(0.0, self.copy_rate - MAX_COPY_RATE)
