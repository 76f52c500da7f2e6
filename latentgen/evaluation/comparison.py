"""All the scores of one set of images against the held-out ones."""

import math
import statistics
from dataclasses import dataclass

import torch
from torch import Tensor

from latentgen.cf import GaussianQueries
from latentgen.evaluation.moments import Moments
from latentgen.evaluation.scores import Copying, Overlap, frechet_distance, kernel_distance

RADII = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_JACKKNIFE_GROUPS, _QUERIES = 8, 256
_STANDARD_ERRORS = 2.4  # Student's t at 95%, for those groups.


@dataclass(frozen=True)
class Scores:
    """`fd` is the usual estimate, which small sets inflate. `fd_interval` is for unlimited ones.

    It is None for a comparison with the whole set, which leaves no other real images to gauge the bias by.
    """

    fd: float
    fd_interval: tuple[float, float] | None
    kernel_distance: float
    precision: float
    recall: float
    density: float
    coverage: float
    novelty: float
    copy_rate: float


def compare(features: Tensor, reference: Tensor, unseen: Tensor, copying: Copying) -> Scores:
    """`unseen` holds the features of other real images, whose FD from the `reference` is all bias."""
    fd = frechet_distance(features, reference)
    # The bias is never negative, and is largest when the two distributions are alike.
    wider = float(features.var(0).sum() / unseen.var(0).sum().clamp(min=1e-30))
    bias = frechet_distance(unseen, reference) * max(1, wider)
    error, bias_error = _jackknife(features, reference), _jackknife(unseen, reference)
    least = fd - bias - _STANDARD_ERRORS * math.hypot(error, bias_error)
    return _scores(fd, (max(0.0, least), fd + _STANDARD_ERRORS * error), features, reference, copying)


def compare_whole(samples: Moments, reference: Moments, copying: Copying) -> Scores:
    """FD is of all the rows. The scores that compare pairs of images use as many kept ones of each set."""
    count = min(len(samples.sample), len(reference.sample))
    fd = samples.frechet_distance(reference)
    first, second = (
        rows[torch.linspace(0, len(rows) - 1, count).round().long()]
        for rows in (samples.sample, reference.sample)
    )
    return _scores(fd, None, first, second, copying)


def _scores(
    fd: float, interval: tuple[float, float] | None, features: Tensor, reference: Tensor, copying: Copying
) -> Scores:
    overlap = Overlap.measure(features, reference)
    return Scores(
        fd=fd,
        fd_interval=interval,
        kernel_distance=kernel_distance(features, reference),
        **{name: float(values.mean()) for name, values in vars(overlap).items()},
        **vars(copying),
    )


def gap_by_radius(latents: Tensor, reference: Tensor) -> list[float]:
    """The mean unbiased CF gap at random queries, for each of `RADII` as the deviation of the phases."""
    reference = reference.flatten(1)
    centre, scale = reference.mean(0), reference.std(0).clamp(min=1e-30)
    x, y = ((rows - centre) / scale * (scale > 1e-30) for rows in (reference, latents.flatten(1)))
    return [
        float(
            GaussianQueries(x.shape[1], _QUERIES, deviations=(r, r))(x, y, torch.Generator().manual_seed(0))
        )
        for r in RADII
    ]


def _jackknife(a: Tensor, b: Tensor) -> float:
    """FD's standard error, from leaving out each part of both sets in turn."""
    groups = min(_JACKKNIFE_GROUPS, len(a), len(b))
    parts = ([rows[torch.arange(len(rows)) % groups != out] for rows in (a, b)] for out in range(groups))
    return statistics.pstdev(frechet_distance(*pair) for pair in parts) * math.sqrt(groups - 1)
