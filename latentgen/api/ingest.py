"""Filling the cache, from images or from ready latents."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from latentgen import autoencoders
from latentgen.autoencoders import Autoencoder
from latentgen.cache import Cache, Rows
from latentgen.config import LONG_JOB_SECONDS, MAX_LATENT_SIZE
from latentgen.errors import InputError
from latentgen.images import twins
from latentgen.images.arrays import array_key, load_array
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Reader
from latentgen.progress import Advance, Notice, Progress, duration
from latentgen.runtime import Runtime

_SHARD_BYTES = 1 << 26
_BLOCK_IMAGES, _BLOCK_BYTES = 4096, 1 << 26
# A shard is as much encoding as an interruption can lose.
_BATCHES_IN_SHARD = 64


def read_blocks(
    reader: Reader, parts: Iterable[Sequence[bytes]], shape: ImageShape, cached: Iterable[Rows]
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Read each part a block at a time, grouping each image with any earlier one of the same picture."""
    size, pictures = max(1, min(_BLOCK_IMAGES, _BLOCK_BYTES // shape.numbers)), None
    for keys in map(reader.in_reading_order, parts):
        for start in range(0, len(keys), size):
            found, pixels = reader.read(keys[start : start + size], shape)
            if found:
                pictures, thumbnails = pictures or _pictures(cached), twins.thumbnails(pixels)
                yield Rows(found, *pictures.place(found, thumbnails), thumbnails), pixels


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
    total, done, autoencoder = sum(map(len, parts)), 0, None
    started = time.monotonic()
    for rows, pixels in read_blocks(reader, parts, shape, cache.rows()):
        reading = (time.monotonic() - started) / len(pixels)
        autoencoder = autoencoder or runtime.place(load())
        batch = autoencoder.batch_size()
        for shard in torch.arange(len(pixels)).split(batch * _BATCHES_IN_SHARD):
            latents = []
            for part in shard.split(batch):
                started, images = (
                    time.monotonic(),
                    to_signed(torch.from_numpy(pixels)[part].to(runtime.device)),
                )
                views = [images, images.flip(3)] if mirror else [images]
                latents.append(
                    torch.stack([autoencoders.encode(autoencoder, v, runtime) for v in views], 1).cpu()
                )
                if done == batch:  # The second batch, since the first also pays for setting up.
                    each = reading + (time.monotonic() - started) / len(part)
                    reader.progress(_forecast(total, each, latents[-1][0].nbytes + rows.thumbnails[0].nbytes))
                done += len(part)
                reader.progress(Advance("Encoding", done / total, done))
            cache.append(rows.take(shard.numpy()), torch.cat(latents))
    if done:
        reader.progress(Advance("Encoding", 1, done))
    return done


class LatentFile:
    """Ready latents (N, ...), checked and named by content."""

    def __init__(self, path: Path) -> None:
        array = load_array(path, least_axes=2, preferred=("latents",))
        if array[0].size > MAX_LATENT_SIZE:
            raise InputError(
                f"Each latent in {path} has {array[0].size:,} numbers; the limit is {MAX_LATENT_SIZE:,}. "
                "Check that the first axis counts the examples."
            )
        self.path, self.array, self.shape = path, array, array.shape[1:]
        self.per_shard = max(1, _SHARD_BYTES // (4 * array[0].size))
        self.index: dict[bytes, int] = {}
        self._copies: dict[bytes, list[int]] = {}
        for start in range(0, len(array), self.per_shard):
            block = self._floats(slice(start, start + self.per_shard))
            if not (sound := np.isfinite(block).reshape(len(block), -1).all(1)).all():
                raise InputError(f"Row {start + sound.argmin()} of {path} is NaN or infinite. Remove it.")
            for index, key in enumerate(map(array_key, block), start):
                if self.index.setdefault(key, index) != index:
                    self._copies.setdefault(key, []).append(index)
        self.keys = sorted(self.index)

    def indices(self, key: bytes) -> list[int]:
        """The rows that have this content."""
        return [self.index[key], *self._copies.get(key, ())]

    def name(self, index: int) -> str:
        return f"{self.path}[{index}]"

    def copy_into(self, cache: Cache, keys: Sequence[bytes], progress: Progress) -> None:
        in_file_order = sorted(keys, key=self.index.__getitem__)
        for start in range(0, len(keys), self.per_shard):
            part = in_file_order[start : start + self.per_shard]
            rows = Rows(part, part, np.zeros(len(part), bool), np.zeros((len(part), 0), np.uint8))
            cache.append(rows, torch.from_numpy(self._floats([self.index[key] for key in part]))[:, None])
            progress(Advance("Importing", (start + len(part)) / len(keys), start + len(part), "latents"))

    def _floats(self, rows: slice | list[int]) -> np.ndarray:
        return np.ascontiguousarray(self.array[rows], np.float32)


def _forecast(images: int, seconds_each: float, bytes_each: int) -> Notice:
    seconds = images * seconds_each
    cost = f"about {duration(seconds)} and {max(1, images * bytes_each / 1e6):,.0f} MB of disk"
    advice = " --limit, a smaller --size or a GPU would cut that." if seconds > LONG_JOB_SECONDS else ""
    return Notice(f"Encoding {images:,} images will take {cost}.{advice}")
