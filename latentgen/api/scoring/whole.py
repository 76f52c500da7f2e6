"""The comparison that papers make: many samples against the whole set of real images."""

import math

import torch

from latentgen.api.scoring.inputs import Judging, Task
from latentgen.api.scoring.subjects import Subject, chunk_size
from latentgen.errors import InputError
from latentgen.evaluation.moments import Moments
from latentgen.workdir.splits import SPLITS

# Scores that compare each pair of images take this many of each set, as dgm-eval's do.
_PAIRED = 10_000
# A covariance of more would not fit in memory.
_MOST_FEATURES = 8192


def check_possible(judging: Judging) -> None:
    if not judging.features and (size := math.prod(judging.cache.latent_shape)) > _MOST_FEATURES:
        raise InputError(
            f"Without a decoder, --reference all takes latents of up to {_MOST_FEATURES:,} numbers, and "
            f"these have {size:,}. Drop it."
        )


def real_moments(judging: Judging) -> Moments:
    """Of every image in use, whichever its split."""
    keys = sorted(key for split in SPLITS for key in judging.cache.selected(split))
    fair = set(keys[:_PAIRED])
    ordered = judging.in_reading_order(keys)
    size = chunk_size(judging)
    moments = Moments()
    for done in range(0, len(keys), size):
        chunk = ordered[done : done + size]
        rows = judging.of_images(Task("real images", len(keys), done), chunk)
        moments.add(rows, torch.tensor([key in fair for key in chunk]))
    return moments


def sample_moments(subject: Subject, count: int) -> Moments:
    """Evenly spaced rows are kept, since an archive's come in the order of its files."""
    moments = Moments()
    for rows in subject.features(count, None):
        places = torch.arange(moments.count, moments.count + len(rows))
        moments.add(rows, places * _PAIRED % count < _PAIRED)
    return moments
