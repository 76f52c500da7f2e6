"""Filling the cache, from images or from ready latents."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentgen import autoencoders
from latentgen.autoencoders import Autoencoder
from latentgen.cache import Cache, Rows
from latentgen.config import LONG_JOB_SECONDS, MAX_LATENT_SIZE
from latentgen.errors import InputError
from latentgen.images import twins
from latentgen.images.arrays import load_array
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Reader
from latentgen.images.sources import array_key
from latentgen.progress import Advance, Notice, Progress
from latentgen.runtime import Runtime

_SHARD_BYTES = 1 << 26
_BLOCK_IMAGES, _BLOCK_BYTES = 4096, 1 << 28
# A shard is as much encoding as an interruption can lose.
_BATCHES_IN_SHARD = 64


def read_blocks(
    reader: Reader, keys: Sequence[bytes], shape: ImageShape, cached: Rows | None
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Read images a block at a time, grouping each with any earlier image of the same picture."""
    size = min(_BLOCK_IMAGES, _BLOCK_BYTES // shape.numbers)
    leaders = cached and cached.take(cached.first_of_each_group())
    for start in range(0, len(keys), size):
        found, pixels = reader.read(keys[start : start + size], shape)
        if not found:
            continue
        alone = Rows(found, found, np.zeros(len(found), bool), twins.thumbnails(pixels))
        both = leaders + alone if leaders else alone
        twin, flipped = twins.find_twins(both.thumbnails, len(found))
        groups, mirrored = [both.groups[i] for i in twin], both.mirrored[twin] ^ flipped
        yield Rows(found, groups, mirrored, alone.thumbnails), pixels
        leaders = both.take(np.union1d(np.arange(len(both.keys) - len(found)), twin))


def encode_images(
    reader: Reader,
    keys: Sequence[bytes],
    autoencoder: Autoencoder,
    cache: Cache,
    runtime: Runtime,
    *,
    mirror: bool,
) -> int:
    """Append the latents of the images with these keys, and return how many could be read."""
    done, batch = 0, autoencoder.batch_size()

    def encode_batch(pixels: Tensor) -> Tensor:
        nonlocal done
        started, images = time.monotonic(), to_signed(pixels.to(runtime.device))
        views = [images, images.flip(3)] if mirror else [images]
        latents = torch.stack([autoencoders.encode(autoencoder, view, runtime) for view in views], 1).cpu()
        if done == batch:  # The second batch, since the first also pays for setting up.
            _announce_if_long(
                len(keys), (time.monotonic() - started) / len(pixels), latents[0], reader.progress
            )
        done += len(pixels)
        reader.progress(Advance("Encoding", done / len(keys), done))
        return latents

    for rows, pixels in read_blocks(reader, keys, autoencoder.shape, cache.rows()):
        for shard in torch.arange(len(pixels)).split(batch * _BATCHES_IN_SHARD):
            latents = [encode_batch(torch.from_numpy(pixels)[part]) for part in shard.split(batch)]
            cache.append(rows.take(shard.numpy()), torch.cat(latents))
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
        self.array, self.shape = array, array.shape[1:]
        self.per_shard = max(1, _SHARD_BYTES // (4 * array[0].size))
        self.index: dict[bytes, int] = {}
        self.counts: Counter[bytes] = Counter()
        for start in range(0, len(array), self.per_shard):
            block = self._floats(slice(start, start + self.per_shard))
            if not (sound := np.isfinite(block).reshape(len(block), -1).all(1)).all():
                raise InputError(f"Row {start + sound.argmin()} of {path} is NaN or infinite. Remove it.")
            keys = [array_key(row) for row in block]
            self.index.update((key, start + offset) for offset, key in enumerate(keys))
            self.counts.update(keys)
        self.keys = sorted(self.index)

    def files(self, keys: Iterable[bytes]) -> int:
        """How many rows have one of these contents."""
        return sum(self.counts[key] for key in keys)

    def copy_into(self, cache: Cache, keys: Sequence[bytes], progress: Progress) -> None:
        in_file_order = sorted(keys, key=self.index.__getitem__)
        for start in range(0, len(keys), self.per_shard):
            part = in_file_order[start : start + self.per_shard]
            rows = Rows(part, part, np.zeros(len(part), bool), np.zeros((len(part), 0), np.uint8))
            cache.append(rows, torch.from_numpy(self._floats([self.index[key] for key in part]))[:, None])
            progress(Advance("Importing", (start + len(part)) / len(keys), start + len(part), "latents"))

    def _floats(self, rows: slice | list[int]) -> np.ndarray:
        return np.ascontiguousarray(self.array[rows], np.float32)


def _announce_if_long(images: int, seconds_each: float, latent: Tensor, progress: Progress) -> None:
    if images * seconds_each > LONG_JOB_SECONDS:
        cost = f"{images * seconds_each / 3600:.1f} hours and {images * latent.nbytes / 1e9:.1f} GB of disk"
        progress(Notice(f"Encoding will take about {cost}. Try --limit, a smaller --size or a GPU."))
