"""Filling the cache from images."""

import hashlib
import math
import time
from collections import ChainMap
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, takewhile

import numpy as np
import torch
from torch import Tensor

from latentgen import autoencoders
from latentgen.autoencoders import Autoencoder
from latentgen.config import LONG_JOB_SECONDS
from latentgen.images import families
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Block, Reader, Skipped
from latentgen.progress import Advance, Notice, Progress, duration
from latentgen.runtime.device import Runtime
from latentgen.runtime.ranks import SOLO, Ranks
from latentgen.runtime.signals import deferred_signals
from latentgen.workdir.cache import Cache
from latentgen.workdir.splits import Rows

_BLOCK_IMAGES, _BLOCK_BYTES = 4096, 1 << 26
# A shard is as much encoding as a kill can lose.
_BATCHES_IN_SHARD = 64
_ROW_BYTES = 465  # An image's keys and thumbnail.


def read_blocks(
    reader: Reader, keys: Sequence[bytes], shape: ImageShape, ranks: Ranks = SOLO
) -> Generator[tuple[Rows, Tensor, np.ndarray]]:
    """Read images a block at a time, sharing the work among the `ranks` (the processes of the job).

    Yields the whole block's `Rows`, the places among them of this rank's images, and those images.
    """
    size, ordered = max(1, min(_BLOCK_IMAGES, _BLOCK_BYTES // shape.numbers)), reader.in_reading_order(keys)
    blocks = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    pixels = np.empty(0)
    with reader.ahead((block[ranks.rank :: ranks.world] for block in blocks), shape) as take:

        def own() -> tuple[Rows, dict[int, Skipped]]:
            nonlocal pixels
            pixels = (read := take()).pixels
            return _rows(read), reader.skipped.copy()

        for block in blocks:
            shares, skipped = zip(*ranks.each(own), strict=True)
            reader.skipped.update(ChainMap(*skipped))
            joined = Rows.join(shares)
            sources = {key: place for place, key in enumerate(joined.keys)}
            if found := [key for key in block if key in sources]:
                places = {key: place for place, key in enumerate(found)}
                mine = torch.tensor([places[key] for key in shares[ranks.rank].keys], dtype=torch.long)
                yield joined.take(np.array([sources[key] for key in found])), mine, pixels


def _rows(block: Block) -> Rows:
    pairs = zip(block.pixels, map(str.encode, block.saved_as), strict=True)
    hashes = bytearray().join(hashlib.sha256(part).digest()[:8] for pair in pairs for part in pair)
    prints = np.frombuffer(hashes, np.int64).reshape(-1, 2)
    return Rows(block.keys, families.thumbnails(block.pixels), prints, np.array(block.paged, bool))


def encode_images(
    reader: Reader,
    keys: Sequence[bytes],
    shape: ImageShape,
    load: Callable[[], Autoencoder],
    cache: Cache,
    runtime: Runtime,
    *,
    mirror: bool,
) -> int:
    """Encode the images with these keys into the cache, and return how many could be read.

    The autoencoder is loaded only once there is something to encode.
    """
    job = _Encoding(load, runtime, reader.progress, len(keys), mirror)
    with closing(read_blocks(reader, keys, shape, runtime.ranks)) as blocks:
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
        """Encode a block, one shard (cache file) at a time, which the leading rank writes.

        A signal cuts the shard short and saves it.
        """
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
