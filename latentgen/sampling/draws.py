"""Which noise and which class each image gets. Both depend on the seed and the image's index alone."""

import math
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from latentgen.config import check_choice, check_positive
from latentgen.errors import InputError
from latentgen.labels import natural_order

Classes = str | int | Sequence[str | int] | None
#: The usual number of images on each leg of a path.
FRAMES = 8


class Draws:
    """Images take the `asked` classes in turn, or else follow the `known` classes' sizes.

    `truncation` scales the noise. With `frames`, images lie on a path that takes that many from one key
    image to the next. The keys go through the asked classes with one noise before they take another.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        known: Mapping[str, int],
        seed: int = 0,
        asked: Classes = None,
        truncation: float = 1.0,
        frames: int | None = None,
    ) -> None:
        if not 0 <= truncation <= 2:
            raise InputError(f"--truncation must be from 0 to 2, not {truncation}.")
        check_positive("--frames", frames)
        self.shape, self.seed, self.truncation, self.frames = shape, seed, truncation, frames
        self.names = list(known)
        self.bounds = np.cumsum(list(known.values())) / max(1, sum(known.values()))
        self.asked = _numbers([asked] if isinstance(asked, str | int) else asked or [], self.names)

    def block(self, start: int, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Noise (count, *shape), and class numbers (count,), or weights (count, classes) on a path."""
        noises, labels = zip(
            *map(self._frame if self.frames else self._key, range(start, start + count)), strict=True
        )
        return np.stack(noises) * np.float32(self.truncation), np.stack(labels) if self.names else None

    def offsets(self, start: int, count: int) -> np.ndarray | None:
        """What is added to the generator's normalised latents, if anything."""
        return None

    def choices(self) -> tuple[object, ...]:
        """All that decides the images besides the seed. Each item is false at its default."""
        return self.asked, self.truncation != 1 and self.truncation - 1, self.frames

    def name(self, index: int) -> str | None:
        """Image `index`'s class. On a path, it is that of the nearer key."""
        if not self.names:
            return None
        return self.names[
            self._label((2 * index + self.frames - 1) // (2 * self.frames) if self.frames else index)
        ]

    def _key(self, index: int) -> tuple[np.ndarray, int]:
        own = index // len(self.asked) if self.frames and self.asked else index
        random = np.random.default_rng([self.seed % 2**64, own])
        return random.standard_normal(self.shape, np.float32), self._label(index)

    def _label(self, index: int) -> int:
        if self.asked or not self.names:
            return self.asked[index % len(self.asked)] if self.asked else 0
        return int(
            np.searchsorted(self.bounds, np.random.default_rng([self.seed % 2**64, index, 1]).random())
        )

    def _frame(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        assert self.frames
        leg, part = index // self.frames, index % self.frames / self.frames
        (start, leaving), (end, reaching) = self._key(leg), self._key(leg + 1)
        # A quarter circle between independent noises keeps their variance, where a line would shrink it.
        turn = 0.0 if np.array_equal(start, end) else part * math.pi / 2
        weights = np.zeros(max(1, len(self.names)), np.float32)
        weights[leaving] += 1 - part
        weights[reaching] += part
        return start * math.cos(turn) + end * math.sin(turn), weights


def _numbers(asked: Sequence[str | int], names: list[str]) -> list[int]:
    if asked and not names:
        raise InputError(
            "This generator was trained without classes. Run `latentgen fit --conditional` and use that, "
            "or drop --class."
        )
    numbers = {name: number for number, name in enumerate(names)}
    typed = [unicodedata.normalize("NFC", str(name)).strip() for name in asked]
    for name in set(typed) - numbers.keys():
        check_choice("--class", name, sorted(names, key=natural_order))
    return [numbers[name] for name in typed]
