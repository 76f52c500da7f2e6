"""The real images that every contender learns from and is judged against."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.quality.judge import REFERENCE, copying, distances
from latentgen.config import DEFAULT_FEATURES
from latentgen.evaluation.features import Features
from latentgen.evaluation.scores import frechet_distance
from latentgen.images.pixels import ImageShape
from latentgen.images.reader import Reader
from latentgen.images.sources import open_source
from latentgen.progress import silent
from latentgen.runtime.device import Runtime
from latentgen.workdir.splits import SPLITS, split_of

# Copies are sought in pixels at this size, where they still show and a shift by one pixel matters less.
COMPARED_SIDE = 32


@dataclass
class RealImages:
    """Training takes the first `limit` images, and the reference the last. In a small set they overlap."""

    path: Path
    shape: ImageShape
    limit: int | None
    samples: int
    folder: Path
    runtime: Runtime

    def score(self, pixels: np.ndarray) -> dict[str, float]:
        """The floor is the FD of as many other real images as there are samples."""
        others, reference = self._real_features[: self.samples], self._real_features[self.samples :]
        scores = distances(self._features(pixels), reference, frechet_distance(others, reference))
        return scores | vars(copying(*map(_small, (pixels, self._split("test", self.samples), self.train))))

    @cached_property
    def train(self) -> np.ndarray:
        return self._split("train")

    def _split(self, name: str, most: int | None = None) -> np.ndarray:
        keys = self._reader.keys[: self.limit]
        own = [key for key, split in zip(keys, split_of(keys), strict=True) if SPLITS[split] == name]
        return self._reader.read(own[:most], self.shape)[1]

    @cached_property
    def _real_features(self) -> Tensor:
        if not (path := self.folder / "real-features.npy").exists():
            keys = self._reader.keys[-(self.samples + REFERENCE) :]
            found = dict(zip(*self._reader.read(keys, self.shape), strict=True))
            np.save(path, self._features(np.stack([found[key] for key in keys])))
        return torch.from_numpy(np.load(path))

    def _features(self, pixels: np.ndarray) -> Tensor:
        network = Features(DEFAULT_FEATURES, self.shape, self.runtime)
        return torch.cat(
            [network(part.permute(0, 3, 1, 2) / 255) for part in torch.from_numpy(pixels).split(32)]
        )

    @cached_property
    def _reader(self) -> Reader:
        return Reader(open_source(self.path), strict=True, progress=silent, known=None)


def _small(pixels: np.ndarray) -> Tensor:
    parts = torch.from_numpy(pixels).split(256)
    return torch.cat(
        [functional.adaptive_avg_pool2d(p.permute(0, 3, 1, 2) / 255, COMPARED_SIDE) for p in parts]
    )
