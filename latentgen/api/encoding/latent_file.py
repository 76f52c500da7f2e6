"""Filling the cache from latents that were made elsewhere."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from latentgen.config import MAX_LATENT_SIZE
from latentgen.errors import InputError
from latentgen.images.arrays import array_key, load_array
from latentgen.progress import Advance, Progress
from latentgen.workdir.cache import Cache
from latentgen.workdir.splits import Rows

_SHARD_BYTES = 1 << 26


class LatentFile:
    """A user's file of ready latents (N, ...), which takes the place of a `Reader` of images.

    Its rows are checked, and each is known by a key: a hash of its content.
    """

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
            rows = Rows.known_by(part)
            cache.append(rows, torch.from_numpy(self._floats([self.index[key] for key in part]))[:, None])
            progress(Advance("Importing", (start + len(part)) / len(keys), start + len(part), "latents"))

    def _floats(self, rows: slice | list[int]) -> np.ndarray:
        return np.ascontiguousarray(self.array[rows], np.float32)
