"""Filling the cache from images."""

import math
import time
from collections import ChainMap
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, takewhile

import numpy as np
import torch
from torch import Tensor

from latentgen import autoencoders
from latentgen.autoencoders import Autoencoder
from latentgen.cache import Cache, Rows
from latentgen.config import LONG_JOB_SECONDS
from latentgen.images import twins
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Reader, Skipped
from latentgen.progress import Advance, Notice, Progress, duration
from latentgen.ranks import SOLO, Ranks
from latentgen.runtime import Runtime
from latentgen.signals import deferred_signals

_BLOCK_IMAGES, _BLOCK_BYTES = 4096, 1 << 26
# A shard is as much encoding as a kill can lose.
_BATCHES_IN_SHARD = 64
_ROW_BYTES = 465  # An image's keys and thumbnail.


def read_blocks(
    reader: Reader,
    parts: Iterable[Sequence[bytes]],
    shape: ImageShape,
    cached: Iterable[Rows],
    ranks: Ranks = SOLO,
) -> Generator[tuple[Rows, Tensor, np.ndarray]]:
    """Read each part a block at a time, grouping each image with any earlier one of the same picture.

    Gives the whole block's rows, the places among them of this rank's images, and those images.
    """
    size, pictures = max(1, min(_BLOCK_IMAGES, _BLOCK_BYTES // shape.numbers)), None
    ordered = list(map(reader.in_reading_order, parts))
    blocks = [keys[start : start + size] for keys in ordered for start in range(0, len(keys), size)]
    pixels = np.empty(0)
    with reader.ahead((block[ranks.rank :: ranks.world] for block in blocks), shape) as take:

        def own() -> tuple[list[bytes], np.ndarray, dict[int, Skipped]]:
            nonlocal pixels
            keys, pixels = take()
            return keys, twins.thumbnails(pixels), reader.skipped.copy()

        for block in blocks:
            keys, thumbnails, skipped = zip(*ranks.each(own), strict=True)
            reader.skipped.update(ChainMap(*skipped))
            sources = {key: place for place, key in enumerate(chain(*keys))}
            if found := [key for key in block if key in sources]:
                small = np.concatenate(thumbnails)[[sources[key] for key in found]]
                pictures, places = pictures or _pictures(cached), {key: i for i, key in enumerate(found)}
                mine = torch.tensor([places[key] for key in keys[ranks.rank]], dtype=torch.long)
                yield Rows(found, *pictures.place(found, small), small), mine, pixels


def _pictures(cached: Iterable[Rows]) -> twins.Pictures:
    pictures, seen = twins.Pictures(), set()
    for rows in cached:
        firsts = []
        for position, group in enumerate(rows.groups):
            if group not in seen:
                seen.add(group)
                firsts.append(position)
        leaders = rows.take(np.array(firsts, int))
        pictures.add(leaders.groups, leaders.mirrored, leaders.thumbnails)
    return pictures


def encode_images(
    reader: Reader,
    parts: Sequence[Sequence[bytes]],
    shape: ImageShape,
    load: Callable[[], Autoencoder],
    cache: Cache,
    runtime: Runtime,
    *,
    mirror: bool,
) -> int:
    """Append the latents of the images with these keys, and return how many could be read.

    The autoencoder is loaded only once there is something to encode.
    """
    job = _Encoding(load, runtime, reader.progress, sum(map(len, parts)), mirror)
    with closing(read_blocks(reader, parts, shape, cache.rows(), runtime.ranks)) as blocks:
        for rows, places, pixels in blocks:
            job.block(rows, places, torch.from_numpy(pixels), cache)
    if job.done:
        reader.progress(Advance("Encoding", 1, job.done))
    return job.done


@dataclass
class _Encoding:
    load: Callable[[], Autoencoder]
    runtime: Runtime
    progress: Progress
    total: int
    mirror: bool
    done: int = 0
    batches: int = 0
    started: float = field(default_factory=time.monotonic)
    reading: float | None = None

    @cached_property
    def autoencoder(self) -> Autoencoder:
        return self.runtime.place(self.load())

    def block(self, rows: Rows, places: Tensor, pixels: Tensor, cache: Cache) -> None:
        """Encode a shard at a time, which the leader writes. A signal cuts the shard short and saves it."""
        ranks = self.runtime.ranks
        self.reading = self.reading or (time.monotonic() - self.started) / len(rows.keys)
        size = self.autoencoder.batch_size() * _BATCHES_IN_SHARD
        for number in range(int(ranks.most(math.ceil(len(pixels) / size))[0])):
            own = slice(number * size, (number + 1) * size)
            with deferred_signals() as signals:
                pieces = chain(*ranks.each(partial(self._latents, places[own], pixels[own], signals)))
                if found := list(zip(*pieces, strict=True)):
                    positions, order = torch.cat(found[0]).sort()
                    ranks.lead(
                        partial(cache.append, rows.take(positions.numpy()), torch.cat(found[1])[order])
                    )
                    self.done += len(order)
                stopped = ranks.most(len(signals))[0]
            if stopped:
                raise KeyboardInterrupt

    def _latents(self, places: Tensor, pixels: Tensor, signals: list[int]) -> list[tuple[Tensor, Tensor]]:
        runtime, size = self.runtime, self.autoencoder.batch_size()
        pieces: list[tuple[Tensor, Tensor]] = []
        for start in takewhile(lambda _: not signals, range(0, len(pixels), size)):
            began, images = time.monotonic(), to_signed(pixels[start : start + size].to(runtime.device))
            views = [images, images.flip(3)] if self.mirror else [images]
            latents = torch.stack([autoencoders.encode(self.autoencoder, v, runtime) for v in views], 1).cpu()
            pieces.append((places[start : start + size].clone(), latents))
            self.batches += 1
            if self.batches == 2:  # The first also pays for setting up.
                each = (self.reading or 0) + (time.monotonic() - began) / len(images) / runtime.ranks.world
                self.progress(_forecast(self.total, each, latents[0].nbytes + _ROW_BYTES))
            done = min(self.total, self.done + (start + len(images)) * runtime.ranks.world)
            self.progress(Advance("Encoding", done / self.total, done))
        return pieces


def _forecast(images: int, seconds_each: float, bytes_each: int) -> Notice:
    seconds = images * seconds_each
    cost = f"about {duration(seconds)} and {max(1, images * bytes_each / 1e6):,.0f} MB of disk"
    advice = " --limit, a smaller --size or a GPU would cut that." if seconds > LONG_JOB_SECONDS else ""
    return Notice(f"Encoding {images:,} images will take {cost}.{advice}")
