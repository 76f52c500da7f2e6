"""Draws that stay near given images: variations of them, or a path from one to the next."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentgen.sampling.draws import Draws

# How far the noise turns at full strength. At a right angle, nothing of the image would be left.
_WIDEST_TURN = math.radians(75)


@dataclass(frozen=True)
class Anchor:
    """The `noise` and the class from which the generator comes nearest to an image.

    `offset` is what its normalised latent then still lacks.
    """

    noise: np.ndarray
    label: int
    offset: np.ndarray


class Variations(Draws):
    """Images take the `anchors` in turn. Each turns its anchor's noise towards fresh noise, by `strength`.

    The offset fades as it does so, since it suits only the image that it was found for. With a `path` of so
    many images, they run from the first anchor through the others to the last.
    """

    def __init__(self, plain: Draws, anchors: Sequence[Anchor], strength: float, path: int | None) -> None:
        vars(self).update(vars(plain))
        self.anchors = anchors
        self.turn = strength * _WIDEST_TURN
        self.path = path
        self.frames = path and min(path, 8)

    def block(self, start: int, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        indices = range(start, start + count)
        labels = np.zeros((count, max(1, len(self.names))), np.float32)
        for row, index in zip(labels, indices, strict=True):
            for anchor, share in self._blend(index):
                row[anchor.label] += share
        return np.stack([self._noise(index) for index in indices]), labels if self.names else None

    def offsets(self, start: int, count: int) -> np.ndarray:
        fading = 1 if self.path else math.cos(self.turn) ** 2
        blends = map(self._blend, range(start, start + count))
        return np.stack([sum(fading * share * anchor.offset for anchor, share in blend) for blend in blends])

    def choices(self) -> tuple[object, ...]:
        digest = hashlib.sha256(b"".join(anchor.noise.tobytes() for anchor in self.anchors)).hexdigest()
        return *super().choices(), digest, self.turn, self.path

    def name(self, index: int) -> str | None:
        return self.names[max(self._blend(index), key=lambda pair: pair[1])[0].label] if self.names else None

    def _blend(self, index: int) -> list[tuple[Anchor, float]]:
        """The anchors of an image, each with its share."""
        if not self.path:
            return [(self.anchors[index % len(self.anchors)], 1)]
        place = min(1, index / max(1, self.path - 1)) * (len(self.anchors) - 1)
        leg = min(int(place), len(self.anchors) - 2)
        return [(self.anchors[leg], leg + 1 - place), (self.anchors[leg + 1], place - leg)]

    def _noise(self, index: int) -> np.ndarray:
        blend = self._blend(index)
        noise = np.sum([share * anchor.noise for anchor, share in blend], 0)
        if self.path:  # A straight line between two noises would pass too near to zero.
            length = sum(share * np.linalg.norm(anchor.noise) for anchor, share in blend)
            return noise * float(length / max(float(np.linalg.norm(noise)), 1e-12))
        fresh = np.random.default_rng([self.seed % 2**64, index, 2]).standard_normal(self.shape, np.float32)
        return math.cos(self.turn) * noise + math.sin(self.turn) * self.truncation * fresh
