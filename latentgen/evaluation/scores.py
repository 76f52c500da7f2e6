"""Scores on tensors of features or latents, shaped (N, ...)."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

MIN_NOVELTY = 0.9
MAX_COPY_RATE = 0.03
_BLOCK = 1024


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """|μa - μb|² + tr(Σa + Σb - 2 (Σa^½ Σb Σa^½)^½), in float64.

    With Σ = RᵀR, the last trace is the sum of the singular values of Ra Rbᵀ.
    """

    def root(rows: Tensor) -> Tensor:
        centred = (rows - rows.mean(0)) / (len(rows) - 1) ** 0.5
        return torch.linalg.qr(centred, mode="r").R if len(rows) > rows.shape[1] else centred

    a, b = a.cpu().double(), b.cpu().double()
    first, second = root(a), root(b)
    spread = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + spread)


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """The unbiased squared MMD under the kernel (x·y / d + 1)³, over all pairs. Bińkowski et al."""
    a, b = a.cpu().double(), b.cpu().double()

    def total(x: Tensor, y: Tensor) -> float:
        return sum(float((block @ y.T / x.shape[1] + 1).pow(3).sum()) for block in x.split(_BLOCK))

    def within(x: Tensor) -> float:
        own = float((x.square().mean(1) + 1).pow(3).sum())
        return (total(x, x) - own) / (len(x) * (len(x) - 1))

    return within(a) + within(b) - 2 * total(a, b) / (len(a) * len(b))


def energy_distance(a: Tensor, b: Tensor) -> float:
    """2 E|a - b| - E|a - a'| - E|b - b'|, over distinct pairs. Small sets do not bias it, as they do FD."""

    def total(x: Tensor, y: Tensor) -> float:
        return sum(float(torch.cdist(block, y).sum(1).cpu().double().sum()) for block in x.split(_BLOCK))

    within = sum(total(x, x) / (len(x) * (len(x) - 1)) for x in (a, b))
    return 2 * total(a, b) / (len(a) * len(b)) - within


@dataclass(frozen=True)
class Overlap:
    """Which points lie in the balls that reach from the other set's points to their own nearest `neighbours`.

    Precision and recall are Kynkäänniemi et al.'s, and density and coverage Naeem et al.'s. Each is the mean
    of a tensor here, with one entry for each sample or for each real point.
    """

    precision: Tensor
    density: Tensor
    recall: Tensor
    coverage: Tensor

    @classmethod
    def measure(cls, samples: Tensor, real: Tensor, neighbours: int = 5) -> "Overlap":
        samples, real = samples.cpu().double(), real.cpu().double()
        neighbours = min(neighbours, len(samples) - 1, len(real) - 1)
        own, theirs = (nearest_distance(points, points, neighbours + 1) for points in (samples, real))
        balls, (recalled, covered) = [], torch.zeros(2, len(real), dtype=torch.bool)
        for block, radii in zip(samples.split(_BLOCK), own.split(_BLOCK), strict=True):
            distances = torch.cdist(block, real)
            balls.append((inside := distances < theirs).sum(1))
            recalled |= (distances < radii[:, None]).any(0)
            covered |= inside.any(0)
        counts = torch.cat(balls).double()
        return cls(counts.sign(), counts / neighbours, recalled.double(), covered.double())


def nearest_distance(
    points: Tensor, others: Tensor, rank: int = 1, families: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Each point's distance to its `rank`-th nearest among `others`."""
    return nearest(points, [(torch.arange(len(others), device=others.device), others)], rank, families)[0][
        :, -1
    ]


def nearest(
    points: Tensor,
    pieces: Iterable[tuple[Tensor, Tensor]],
    count: int,
    families: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The distances and numbers of each point's `count` nearest, among pieces of numbers and their points.

    Given the `families` of the points and of the numbers, no point is compared with its own family.
    """
    points = points.flatten(1)
    # The matrix form of the distance loses digits far from the origin.
    centre = points.nan_to_num(0, 0, 0).sum(0) / max(1, len(points))
    best = points.new_full((len(points), count), torch.inf)
    which, blocks = torch.zeros_like(best, dtype=torch.long), (points - centre).split(_BLOCK)
    for numbers, others in pieces:
        for names, columns in zip(numbers.split(4 * _BLOCK), others.split(4 * _BLOCK), strict=True):
            columns = columns.flatten(1) - centre
            for block, (rows, kept, named) in enumerate(
                zip(blocks, best.split(_BLOCK), which.split(_BLOCK), strict=True)
            ):
                table, some = torch.cdist(rows, columns), min(count, len(columns))
                if families:
                    table.masked_fill_(
                        families[0].split(_BLOCK)[block][:, None] == families[1][names], torch.inf
                    )
                found, places = table.min(1, keepdim=True) if some == 1 else table.topk(some, largest=False)
                kept[:], order = torch.cat([kept, found], 1).topk(count, largest=False)
                named[:] = torch.cat([named, names[places]], 1).gather(1, order)
    return best, which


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
