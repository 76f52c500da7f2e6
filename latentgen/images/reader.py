"""Reading a source in parallel, and keeping account of the images that cannot be read."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from latentgen.errors import InputError
from latentgen.images import pixels
from latentgen.images.pixels import ImageShape
from latentgen.images.sources import Source
from latentgen.progress import Advance, Progress

T = TypeVar("T")
_SURVEYED = 256


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


class Reader:
    """Hands out a source's images by content key. A bad one joins `skipped`, or is an error if `strict`."""

    def __init__(self, source: Source, *, strict: bool, progress: Progress) -> None:
        self.source, self.strict, self.progress = source, strict, progress
        self.skipped: dict[int, Skipped] = {}
        self._indices: dict[bytes, list[int]] = {}
        for index in range(len(source)):
            try:
                self._indices.setdefault(source.key(index), []).append(index)
            except OSError as error:
                self._skip(index, error)
            if index % 512 == 511 or index + 1 == len(source):
                progress(Advance("Hashing", (index + 1) / len(source), index + 1))
        # The order of hashes is a shuffle that no renaming changes, so any prefix is a fair sample.
        self.keys = sorted(self._indices)

    def files(self, keys: Iterable[bytes]) -> int:
        """How many of the source's entries have one of these contents."""
        return sum(len(self._indices[key]) for key in keys)

    def typical_size(self, keys: Sequence[bytes]) -> tuple[int, int]:
        """The median width and height if nearly all images share an aspect ratio, or else a square."""
        sizes = []
        for _, size in self._each(keys, pixels.upright_size, chunk=_SURVEYED):
            sizes.append(size)
            if len(sizes) == _SURVEYED:
                break
        if not sizes:
            first = self.skipped[min(self.skipped)]
            raise InputError(f"None of the images can be read. The first is {first.path}: {first.reason}.")
        ratios = np.array([width / height for width, height in sizes])
        ratio, short = float(np.median(ratios)), int(np.median([min(size) for size in sizes]))
        if np.mean(np.abs(ratios / ratio - 1) < 0.05) < 0.9:
            return short, short
        return round(short * max(ratio, 1)), round(short / min(ratio, 1))

    def all_grey(self, keys: Sequence[bytes]) -> bool:
        def grey(image: Image.Image) -> bool:
            return image.mode == "L" or pixels.is_grey(pixels.flatten(image, 32))

        return all(answer for _, answer in self._each(keys, grey, chunk=_SURVEYED))

    def read(self, keys: Sequence[bytes], shape: ImageShape) -> tuple[list[bytes], np.ndarray]:
        """Return the keys that could be read, and their pixels as uint8 (N, H, W, C)."""

        def decode(image: Image.Image) -> np.ndarray:
            return pixels.fit(pixels.flatten(image, 2 * max(shape.size)), shape)

        found: list[bytes] = []
        batch = np.empty((len(keys), shape.height, shape.width, shape.channels), np.uint8)
        for key, image in self._each(keys, decode, chunk=1024):
            batch[len(found)] = image
            found.append(key)
        return found, batch[: len(found)]

    def _each(
        self, keys: Sequence[bytes], job: Callable[[Image.Image], T], chunk: int
    ) -> Iterator[tuple[bytes, T]]:
        def attempt(key: bytes) -> T | Exception:
            try:
                with self.source.open(self._indices[key][0]) as image:
                    return job(image)
            except Exception as error:  # Pillow's decoders share no base class for a bad file.
                return error

        workers = min(os.cpu_count() or 1, 16)
        with ThreadPoolExecutor(workers) as pool:
            for start in range(0, len(keys), chunk):
                part = keys[start : start + chunk]
                # One task for each thread: a task for each image would cost more than a small image does.
                shares = [part[worker::workers] for worker in range(workers)]
                results = list(pool.map(lambda share: [attempt(key) for key in share], shares))
                for position, key in enumerate(part):
                    result = results[position % workers][position // workers]
                    if isinstance(result, Exception):
                        for index in self._indices[key]:
                            self._skip(index, result)
                    else:
                        yield key, result

    def _skip(self, index: int, error: Exception) -> None:
        skipped = Skipped(self.source.name(index), getattr(error, "strerror", None) or str(error))
        if self.strict:
            raise InputError(f"Cannot read {skipped.path}: {skipped.reason}. Remove it, or drop --strict.")
        self.skipped[index] = skipped
