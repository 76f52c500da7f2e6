"""Reading a source in parallel, and keeping account of the images that cannot be read."""

import io
import os
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from latentgen.config import Range
from latentgen.errors import InputError
from latentgen.images import pixels
from latentgen.images.decoding import Picture, may_be_deep, with_picture
from latentgen.images.levels import Reading
from latentgen.images.pixels import ImageShape
from latentgen.images.sheets import is_tagged
from latentgen.images.sources.contract import Fetched, Source
from latentgen.images.sources.listing import OWN
from latentgen.progress import Advance, Progress

T = TypeVar("T")
_SURVEYED = 256
# A task for each image would cost more than a small image does. Tasks start small, for jobs that stop early.
_LARGEST_TASK = 32
_QUEUED_BYTES, _DECODING_BYTES = 1 << 28, 1 << 30


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Block:
    """A batch of decoded images: their `keys`, and their uint8 `pixels` (N, H, W, C).

    `saved_as` and `paged` are as in `Picture`. Images that could not be read are left out.
    """

    keys: list[bytes]
    pixels: np.ndarray
    saved_as: list[str]
    paged: list[bool]


class Reader:
    """Decodes a source's images on request, each known by its key: a hash of its content.

    An unreadable image joins `skipped`, or is an error if `strict`. `aside` has the reason for each entry
    that is no image to learn from; latentgen's own outputs are used only if there are no others. `deep` has
    the keys, among those hashed, of files that may hold more than 8 bits.

    A file whose `Source.signature` is unchanged need not be hashed again. `known` maps signatures to keys,
    and `signed` collects such pairs, joined end to end, for the next run.
    """

    def __init__(
        self,
        source: Source,
        *,
        strict: bool,
        progress: Progress,
        known: Mapping[bytes, bytes] | None = None,
        reading: Reading | None = None,
    ) -> None:
        self.source, self.strict, self.progress = source, strict, progress
        self.reading = reading or Reading()
        self.skipped: dict[int, Skipped] = {}
        self.aside: dict[int, str] = {}
        self._own: dict[int, bytes] = {}
        self.deep: set[bytes] = set()
        self.signed, self._abandoned, self._memory = bytearray(), False, _Memory()
        self._sizes: list[tuple[int, int]] = []
        self._first: dict[bytes, int] = {}
        self._copies: dict[bytes, list[int]] = {}
        for index, (name, reason) in enumerate(source.unread.items(), len(source)):
            self._skip(index, Skipped(name, reason))
        for index in range(len(source)):
            try:
                self._identify(index, known or {})
            except InputError:
                raise
            except Exception as error:  # Decompressors share no base class for a bad member.
                self._skip(index, self._because(index, error))
            if index % 512 == 511 or index + 1 == len(source):
                progress(Advance("Hashing", (index + 1) / len(source), index + 1))
        if self._first:
            self.aside = dict.fromkeys(self._own, OWN)
        else:
            for index, key in self._own.items():
                self._add(index, key)
        # The order of hashes is a shuffle that no renaming changes, so any prefix is a fair sample.
        self.keys = sorted(self._first)

    @property
    def passed(self) -> dict[str, int]:
        """How many of the source's files are no images to learn from, by reason."""
        return dict(self.source.passed + Counter(self.aside.values()))

    def set_aside(self, keys: Sequence[bytes], reason: str) -> None:
        for key in keys:
            self.aside |= {index: reason for index in self.indices(key) if index not in self.skipped}
            del self._first[key]
        self.keys, self.deep = [key for key in self.keys if key in self], self.deep.difference(keys)

    def __contains__(self, key: bytes) -> bool:
        return key in self._first

    def indices(self, key: bytes) -> list[int]:
        """The source's entries that have this content."""
        return [self._first[key], *self._copies.get(key, ())]

    def name(self, index: int) -> str:
        return self.source.name(index)

    def in_reading_order(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        return sorted(keys, key=self._first.__getitem__) if self.source.sequential else keys

    def sizes(self, keys: Sequence[bytes]) -> list[tuple[int, int]]:
        """The upright widths and heights of the first few images that can be read."""
        for start in range(0, len(keys), _SURVEYED):
            part = keys[start : start + _SURVEYED]
            self._sizes = self._sizes or [size for _, size in self.each(part, lambda it: it.upright_size)]
        if not self._sizes:
            raise self.nothing_readable()
        return self._sizes

    def typical_size(self, keys: Sequence[bytes]) -> tuple[int, int]:
        """The width and height that best stand for the set.

        That is the median size if nearly all images share an aspect ratio or are strips, or else a square.
        """
        sizes = self.sizes(keys)
        ratios = np.array([width / height for width, height in sizes])
        ratio, short = float(np.median(ratios)), int(np.median([min(size) for size in sizes]))
        if (
            max(np.mean(alike) for alike in (np.abs(ratios / ratio - 1) < 0.05, ratios > 2, ratios < 0.5))
            < 0.9
        ):
            return short, short
        return round(short * max(ratio, 1)), round(short / min(ratio, 1))

    def all_grey(self, keys: Sequence[bytes]) -> bool:
        return all(grey for _, grey in self.each(keys, lambda picture: picture.is_grey(self._scale(picture))))

    def depths(self, keys: Sequence[bytes]) -> dict[str, list[bytes]]:
        """Group the keys by their images' depth (8-bit, integer or float), each group sorted."""
        found = defaultdict(list)
        for key, depth in sorted(self.each(keys, lambda picture: picture.depth)):
            found[depth].append(key)
        return found

    def extents(self, keys: Sequence[bytes]) -> Iterator[Range]:
        """The range of each image's stored values."""
        return (extent for _, extent in self.each(keys, Picture.extent) if extent)

    def read(self, keys: Sequence[bytes], shape: ImageShape) -> tuple[list[bytes], np.ndarray]:
        """Return the keys that could be read, in reading order, and their pixels as uint8 (N, H, W, C)."""
        block = self.block(keys, shape)
        return block.keys, block.pixels

    def block(self, keys: Sequence[bytes], shape: ImageShape) -> Block:
        def decode(picture: Picture) -> tuple[str, bool, np.ndarray]:
            saved_as = picture.saved_as
            flat = picture.flatten(2 * max(shape.size), self._scale(picture), alpha=shape.has_alpha)
            return saved_as, picture.paged, pixels.fit(flat, shape, crisp=self.reading.pixel_art)

        found = Block([], np.empty((len(keys), shape.height, shape.width, shape.channels), np.uint8), [], [])
        for key, (saved_as, paged, image) in self.each(keys, decode):
            found.pixels[len(found.keys)] = image
            found.keys.append(key)
            found.saved_as.append(saved_as)
            found.paged.append(paged)
        return replace(found, pixels=found.pixels[: len(found.keys)])

    @contextmanager
    def ahead(self, blocks: Iterable[Sequence[bytes]], shape: ImageShape) -> Iterator[Callable[[], Block]]:
        """Read ahead: gives a function that returns each block in turn, while a thread reads the next."""
        with ThreadPoolExecutor(1) as pool:
            jobs = (pool.submit(self.block, block, shape) for block in blocks)
            waiting = deque(islice(jobs, 1))

            def take() -> Block:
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

    def _scale(self, picture: Picture) -> Range | None:
        return None if self.source.levels else self.reading.levels.get(picture.depth)

    def _identify(self, index: int, known: Mapping[bytes, bytes]) -> None:
        signature = self.source.signature(index)
        if not (key := known.get(signature or b"")):
            key, ends = self.source.identify(index)
            if is_tagged(ends):
                self._own[index] = key
                return
            if may_be_deep(ends):
                self.deep.add(key)
        if signature:
            self.signed += signature + key
        self._add(index, key)

    def _add(self, index: int, key: bytes) -> None:
        if self._first.setdefault(key, index) != index:
            self._copies.setdefault(key, []).append(index)

    def each(self, keys: Sequence[bytes], job: Callable[[Picture], T]) -> Iterator[tuple[bytes, T]]:
        """Run `job` on each readable picture in parallel. Yields keys and results, in reading order."""

        def attempt(tasks: list[Fetched]) -> list[T | Exception]:
            return [self._attempt(fetched, job) for fetched in tasks]

        waiting, workers, done = deque(self.in_reading_order(keys)), reading_threads(), 0
        running: deque[tuple[list[bytes], int, Future[list[T | Exception]]]] = deque()
        with ThreadPoolExecutor(workers) as pool:
            while (running or waiting) and not self._abandoned:
                while (
                    waiting
                    and len(running) < 2 * workers
                    and sum(task[1] for task in running) < _QUEUED_BYTES
                ):
                    size = min(max(min(done, len(waiting)) // (2 * workers), 1), _LARGEST_TASK)
                    part, tasks, held = list[bytes](), [], 0
                    while waiting and len(part) < size and held < _QUEUED_BYTES / (2 * workers):
                        part.append(waiting.popleft())
                        tasks.append(fetched := self.source.fetch(self._first[part[-1]]))
                        held += fetched.memory if isinstance(fetched, Picture) else len(fetched)
                    running.append((part, held, pool.submit(attempt, tasks)))
                    done += len(part)
                part, _, results = running.popleft()
                yield from self._sound(zip(part, results.result(), strict=True))

    def _attempt(self, fetched: Fetched, job: Callable[[Picture], T]) -> T | Exception:
        def within_memory(picture: Picture) -> T:
            with self._memory.reserved(picture.memory):
                try:
                    return job(picture)
                finally:
                    picture.release()

        try:
            if isinstance(fetched, Picture):
                return job(fetched)
            with open(fetched, "rb") if isinstance(fetched, str) else io.BytesIO(fetched) as file:  # noqa: PTH123
                return with_picture(file, self.reading.bands, within_memory)
        except MemoryError:
            raise
        except Exception as error:  # Nor do decoders for a bad file.
            return error.with_traceback(None)

    def _sound(self, results: Iterable[tuple[bytes, T | Exception]]) -> Iterator[tuple[bytes, T]]:
        for key, result in results:
            if isinstance(result, Exception):
                for index in self.indices(key):
                    self._skip(index, self._because(index, result))
            else:
                yield key, result

    def _because(self, index: int, error: Exception) -> Skipped:
        return Skipped(self.source.name(index), getattr(error, "strerror", None) or str(error).strip())

    def _skip(self, index: int, skipped: Skipped) -> None:
        if self.strict:
            raise InputError(f"Cannot read {skipped.path}: {skipped.reason}. Remove it, or drop --strict.")
        self.skipped[index] = skipped


class _Memory:
    """Lets threads decode side by side only while their images fit in a fixed amount of memory together."""

    def __init__(self) -> None:
        self._used, self._changed = 0, threading.Condition()

    @contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._used or self._used + size <= _DECODING_BYTES)
            self._used += size
        try:
            yield
        finally:
            with self._changed:
                self._used -= size
                self._changed.notify_all()


def reading_threads() -> int:
    return min(os.cpu_count() or 1, 16)
