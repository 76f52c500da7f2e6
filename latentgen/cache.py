"""Latents on disk: append-only, memory-mapped safetensors shards, and a list of the rows in use."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from latentgen import storage
from latentgen.errors import InputError

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
_SHARD, _SELECTION = "latent shard", "latent selection"


def split_of(group: bytes) -> Split:
    """80% training, 10% validation and 10% test, decided by content alone."""
    tenth = int.from_bytes(group[-4:]) % 10
    return "validation" if tenth == 0 else "test" if tenth == 1 else "train"


@dataclass(frozen=True)
class Rows:
    """What the cache knows of some images besides their latents.

    `groups` holds the key of the first image cached of the same picture, `mirrored` whether this one is
    its mirror image, and `thumbnails` what later images are compared with to find that out.
    """

    keys: list[bytes]
    groups: list[bytes]
    mirrored: np.ndarray
    thumbnails: np.ndarray

    def __add__(self, other: "Rows") -> "Rows":
        mirrored = np.concatenate([self.mirrored, other.mirrored])
        thumbnails = np.concatenate([self.thumbnails, other.thumbnails])
        return Rows(self.keys + other.keys, self.groups + other.groups, mirrored, thumbnails)

    def take(self, positions: np.ndarray) -> "Rows":
        keys, groups = ([column[i] for i in positions] for column in (self.keys, self.groups))
        return Rows(keys, groups, self.mirrored[positions], self.thumbnails[positions])

    def first_of_each_group(self, *, mirrors_differ: bool = False) -> np.ndarray:
        """The positions of the rows that are no copy of an earlier one."""
        first: dict[tuple[bytes, bool], int] = {}
        for position, (group, mirrored) in enumerate(zip(self.groups, self.mirrored.tolist(), strict=True)):
            first.setdefault((group, mirrored and mirrors_differ), position)
        return np.array(list(first.values()), int)


class Cache:
    """A folder of shards. A shard's `latents` are (N, views, ...): each image, then its mirror if asked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._selection = folder / "selection.safetensors"
        self._shards = {
            path: storage.read_tensors(path, _SHARD)[1] for path in sorted(folder.glob("shard-*.safetensors"))
        }

    def keys(self) -> list[bytes]:
        return [key for shard in self._shards.values() for key in _unpack(shard["keys"])]

    def rows(self) -> Rows | None:
        shards = list(self._shards.values())
        if not shards:
            return None
        groups, mirrored, thumbnails = (
            torch.cat([shard[name] for shard in shards]) for name in ("groups", "mirrored", "thumbnails")
        )
        return Rows(self.keys(), _unpack(groups), mirrored.numpy(), thumbnails.numpy())

    def append(self, rows: Rows, latents: Tensor) -> None:
        number = int(max(self._shards).stem.removeprefix("shard-")) + 1 if self._shards else 0
        tensors = {
            "keys": _pack(rows.keys),
            "groups": _pack(rows.groups),
            "mirrored": torch.from_numpy(rows.mirrored),
            "thumbnails": torch.from_numpy(rows.thumbnails),
            "latents": latents,
        }
        self._write(self.folder / f"shard-{number:06d}.safetensors", tensors)

    def select(self, wanted: set[bytes]) -> None:
        """Put the cached images with these keys in use, each picture once, and no others."""
        rows = self.rows()
        assert rows is not None
        rows = rows.take(np.flatnonzero([key in wanted for key in rows.keys]))
        # A mirrored twin is one more example, unless the cache holds every image's mirror already.
        one_view = len(self._example) == 1
        chosen: dict[Split, list[bytes]] = {split: [] for split in SPLITS}
        for position in rows.first_of_each_group(mirrors_differ=one_view):
            chosen[split_of(rows.groups[position])].append(rows.keys[position])
        tensors = {str(split): _pack(sorted(keys)) for split, keys in chosen.items()}
        storage.write_tensors(self._selection, _SELECTION, {}, tensors)

    def prune(self, wanted: set[bytes]) -> int:
        """Delete every latent whose key is not wanted, and return their number."""
        removed = 0
        for path, shard in list(self._shards.items()):
            keep = torch.tensor([key in wanted for key in _unpack(shard["keys"])])
            removed += int((~keep).sum())
            if not keep.any():
                del self._shards[path]
                path.unlink()
            elif not keep.all():
                self._write(path, {name: tensor[keep] for name, tensor in shard.items()})
        return removed

    @property
    def ready(self) -> bool:
        """Whether an `encode` has run to its end."""
        return bool(self._shards) and self._selection.exists()

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return tuple(self._example.shape[1:])

    def selected(self, split: Split) -> list[bytes]:
        return _unpack(storage.read_tensors(self._selection, _SELECTION)[1][split])

    def counts(self) -> dict[str, int]:
        return {split: len(self.selected(split)) for split in SPLITS}

    def digest(self) -> str:
        """Changes whenever the images in use do."""
        return hashlib.sha256(self._selection.read_bytes()).hexdigest()[:16]

    def latents(self, split: Split, *, max_bytes: int | None = None) -> Tensor:
        """A split's latents (N, views, ...) in the order of their keys, so that a prefix is a fair sample."""
        return self.gather(self.selected(split)[: max_bytes and max_bytes // self._example.nbytes])

    def gather(self, keys: Sequence[bytes]) -> Tensor:
        places = {key: place for place, key in enumerate(keys)}
        gathered = torch.empty(len(keys), *self._example.shape)
        for shard in self._shards.values():
            targets = torch.tensor([places.pop(key, -1) for key in _unpack(shard["keys"])])
            gathered[targets[targets >= 0]] = shard["latents"][targets >= 0]
        if places:
            raise InputError(
                f"A shard is missing from {self.folder}. Run `latentgen encode` again to restore it."
            )
        return gathered

    @property
    def _example(self) -> Tensor:
        return next(iter(self._shards.values()))["latents"][0]

    def _write(self, path: Path, tensors: dict[str, Tensor]) -> None:
        storage.write_tensors(path, _SHARD, {}, tensors)
        self._shards[path] = storage.read_tensors(path, _SHARD)[1]


def _pack(keys: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(keys), np.uint8).reshape(len(keys), 16))


def _unpack(keys: Tensor) -> list[bytes]:
    return keys.numpy().view("V16").ravel().tolist()
