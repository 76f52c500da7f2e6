"""Reading a source in parallel, and keeping account of the images that cannot be read."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
from PIL import Image

from latentgen.errors import InputError
from latentgen.images import decoding, pixels
from latentgen.images.pixels import ImageShape
from latentgen.images.sources import Source
from latentgen.progress import Advance, Progress

T = TypeVar("T")
Opener = Callable[[], Image.Image]
_SURVEYED = 256
# A task for each image would cost more than a small image does. Tasks start small, for jobs that stop early.
_LARGEST_TASK = 32


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


class Reader:
    """Hands out a source's images by content key. A bad one joins `skipped`, or is an error if `strict`.

    `known` maps signatures to keys, to save hashing. `signed` is the same for the next run, as joined pairs.
    """

    def __init__(
        self, source: Source, *, strict: bool, progress: Progress, known: Mapping[bytes, bytes] | None = None
    ) -> None:
        self.source, self.strict, self.progress = source, strict, progress
        self.skipped: dict[int, Skipped] = {}
        self.signed, self._abandoned = bytearray(), False
        self._first: dict[bytes, int] = {}
        self._copies: dict[bytes, list[int]] = {}
        for index in range(len(source)):
            try:
                self._identify(index, known or {})
            except InputError:
                raise
            except Exception as error:  # Decompressors share no base class for a bad member.
                self._skip(index, error)
            if index % 512 == 511 or index + 1 == len(source):
                progress(Advance("Hashing", (index + 1) / len(source), index + 1))
        # The order of hashes is a shuffle that no renaming changes, so any prefix is a fair sample.
        self.keys = sorted(self._first)

    def __contains__(self, key: bytes) -> bool:
        return key in self._first

    def indices(self, key: bytes) -> list[int]:
        """The source's entries that have this content."""
        return [self._first[key], *self._copies.get(key, ())]

    def name(self, index: int) -> str:
        return self.source.name(index)

    def in_reading_order(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        return sorted(keys, key=self._first.__getitem__) if self.source.sequential else keys

    def typical_size(self, keys: Sequence[bytes]) -> tuple[int, int]:
        """The median width and height if nearly all images share an aspect ratio, or else a square."""
        sizes: list[tuple[int, int]] = []
        for start in range(0, len(keys), _SURVEYED):
            sizes = sizes or [size for _, size in self._each(keys[start:][:_SURVEYED], decoding.upright_size)]
        if not sizes:
            raise self.nothing_readable()
        ratios = np.array([width / height for width, height in sizes])
        ratio, short = float(np.median(ratios)), int(np.median([min(size) for size in sizes]))
        if np.mean(np.abs(ratios / ratio - 1) < 0.05) < 0.9:
            return short, short
        return round(short * max(ratio, 1)), round(short / min(ratio, 1))

    def all_grey(self, keys: Sequence[bytes]) -> bool:
        def grey(image: Image.Image) -> bool:
            return image.mode == "L" or decoding.is_grey(decoding.flatten(image, 32))

        return all(answer for _, answer in self._each(keys, grey))

    def read(self, keys: Sequence[bytes], shape: ImageShape) -> tuple[list[bytes], np.ndarray]:
        """Return the keys that could be read, in reading order, and their pixels as uint8 (N, H, W, C)."""

        def decode(image: Image.Image) -> np.ndarray:
            return pixels.fit(decoding.flatten(image, 2 * max(shape.size)), shape)

        found: list[bytes] = []
        batch = np.empty((len(keys), shape.height, shape.width, shape.channels), np.uint8)
        for key, image in self._each(keys, decode):
            batch[len(found)] = image
            found.append(key)
        return found, batch[: len(found)]

    @contextmanager
    def ahead(
        self, blocks: Iterable[Sequence[bytes]], shape: ImageShape
    ) -> Iterator[Callable[[], tuple[list[bytes], np.ndarray]]]:
        """A function that returns `read` of each block in turn, while the next is read in the background."""
        with ThreadPoolExecutor(1) as pool:
            jobs = (pool.submit(self.read, block, shape) for block in blocks)
            waiting = deque(islice(jobs, 1))

            def take() -> tuple[list[bytes], np.ndarray]:
                result = waiting.popleft().result()
                waiting.extend(islice(jobs, 1))
                return result

            try:
                yield take
            finally:
                self._abandoned = True
                pool.shutdown()
                self._abandoned = False

    def nothing_readable(self) -> InputError:
        first = self.skipped[min(self.skipped)]
        return InputError(f"None of the images can be read. The first is {first.path}: {first.reason}.")

    def _identify(self, index: int, known: Mapping[bytes, bytes]) -> None:
        signature = self.source.signature(index)
        key = known.get(signature or b"") or self.source.key(index)
        if signature:
            self.signed += signature + key
        if self._first.setdefault(key, index) != index:
            self._copies.setdefault(key, []).append(index)

    def _each(self, keys: Sequence[bytes], job: Callable[[Image.Image], T]) -> Iterator[tuple[bytes, T]]:
        def attempt(opener: Opener) -> T | Exception:
            try:
                with opener() as image:
                    return job(image)
            except Exception as error:  # Nor do Pillow's decoders for a bad file.
                return error

        keys, workers, done = self.in_reading_order(keys), reading_threads(), 0
        running: deque[tuple[Sequence[bytes], Future[list[T | Exception]]]] = deque()
        with ThreadPoolExecutor(workers) as pool:
            while (running or done < len(keys)) and not self._abandoned:
                while done < len(keys) and len(running) < 2 * workers:
                    size = min(done, len(keys) - done) // (2 * workers)
                    part = keys[done : done + min(max(size, 1), _LARGEST_TASK)]
                    openers = [self.source.fetch(self._first[key]) for key in part]
                    running.append((part, pool.submit(lambda share: list(map(attempt, share)), openers)))
                    done += len(part)
                part, results = running.popleft()
                yield from self._sound(zip(part, results.result(), strict=True))

    def _sound(self, results: Iterable[tuple[bytes, T | Exception]]) -> Iterator[tuple[bytes, T]]:
        for key, result in results:
            if isinstance(result, Exception):
                for index in self.indices(key):
                    self._skip(index, result)
            else:
                yield key, result

    def _skip(self, index: int, error: Exception) -> None:
        skipped = Skipped(self.source.name(index), getattr(error, "strerror", None) or str(error).strip())
        if self.strict:
            raise InputError(f"Cannot read {skipped.path}: {skipped.reason}. Remove it, or drop --strict.")
        self.skipped[index] = skipped


def reading_threads() -> int:
    return min(os.cpu_count() or 1, 16)
