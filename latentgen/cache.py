"""Latents on disk: append-only, memory-mapped safetensors shards, and a list of the rows in use."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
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
_SHARD, _SELECTION, _LABELS, _HASHES = "latent shard", "latent selection", "label table", "hash table"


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

    def take(self, positions: np.ndarray) -> "Rows":
        keys, groups = ([column[i] for i in positions] for column in (self.keys, self.groups))
        return Rows(keys, groups, self.mirrored[positions], self.thumbnails[positions])


@dataclass(frozen=True)
class Labels:
    """The class of each image that has one. `asked` says that the user chose where they came from."""

    by_key: dict[bytes, str]
    asked: bool


class Cache:
    """A folder of shards. A shard's `latents` are (N, views, ...): each image, then its mirror if asked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._selection = folder / "selection.safetensors"
        self._labels, self._hashes = folder / "labels.safetensors", folder / "hashes.safetensors"
        self._shards: dict[Path, dict[str, Tensor]] = {}
        self._unverified: dict[Path, int | None] = {}
        self._damaged: list[Path] = []
        for path in sorted(folder.glob("shard-*.safetensors")):
            try:
                header, self._shards[path] = storage.read_tensors(path, _SHARD)
                self._unverified[path] = header.get("checksum")
            except InputError:
                self._damaged.append(path)

    def set_damaged_aside(self) -> list[Path]:
        """Rename the shards that cannot be trusted, so that their images count as not encoded."""
        for path in list(self._unverified):
            with suppress(InputError):
                self._verify(path)
        damaged, self._damaged = self._damaged, []
        for path in damaged:
            path.replace(path.with_suffix(".damaged"))
        return damaged

    def keys(self) -> list[bytes]:
        return [key for shard in self._shards.values() for key in _unpack(shard["keys"])]

    def rows(self) -> Iterator[Rows]:
        """A shard at a time."""
        for shard in self._shards.values():
            keys, groups = _unpack(shard["keys"]), _unpack(shard["groups"])
            yield Rows(keys, groups, shard["mirrored"].numpy(), shard["thumbnails"].numpy())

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
        # A mirrored twin is one more example, unless the cache holds every image's mirror already.
        one_view = self.views == 1
        chosen: dict[Split, list[bytes]] = {split: [] for split in SPLITS}
        seen: tuple[set[bytes], set[bytes]] = (set(), set())
        for rows in self.rows():
            for key, group, mirrored in zip(rows.keys, rows.groups, rows.mirrored.tolist(), strict=True):
                if key in wanted and group not in seen[mirrored and one_view]:
                    seen[mirrored and one_view].add(group)
                    chosen[split_of(group)].append(key)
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

    def labels(self) -> Labels | None:
        if not self._labels.exists():
            return None
        header, tensors = storage.read_tensors(self._labels, _LABELS)
        names = map(header["classes"].__getitem__, tensors["classes"].tolist())
        return Labels(dict(zip(_unpack(tensors["keys"]), names, strict=True)), header["asked"])

    def save_labels(self, labels: Labels | None) -> None:
        if labels is None:
            self._labels.unlink(missing_ok=True)
            return
        numbers = {name: number for number, name in enumerate(sorted(set(labels.by_key.values())))}
        classes = torch.tensor([numbers[name] for name in labels.by_key.values()], dtype=torch.int32)
        tensors = {"keys": _pack(list(labels.by_key)), "classes": classes}
        storage.write_tensors(
            self._labels, _LABELS, {"classes": list(numbers), "asked": labels.asked}, tensors
        )

    def hashes(self) -> dict[bytes, bytes]:
        """The key of each file that was last seen with some signature. Damage only costs hashing again."""
        try:
            pairs = _unpack(storage.read_tensors(self._hashes, _HASHES)[1]["pairs"])
        except InputError:
            return {}
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    def save_hashes(self, pairs: bytearray) -> None:
        table = torch.from_numpy(np.frombuffer(pairs, np.uint8).reshape(-1, 2, 16))
        storage.write_tensors(self._hashes, _HASHES, {}, {"pairs": table})

    @property
    def ready(self) -> bool:
        """Whether an `encode` has run to its end."""
        return bool(self._shards or self._damaged) and self._selection.exists()

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return tuple(self._example.shape[1:])

    @property
    def views(self) -> int:
        return len(self._example)

    @property
    def example_bytes(self) -> int:
        return self._example.nbytes

    def selected(self, split: Split) -> list[bytes]:
        return _unpack(storage.read_tensors(self._selection, _SELECTION)[1][split])

    def counts(self) -> dict[str, int]:
        return {split: len(storage.read_tensors(self._selection, _SELECTION)[1][split]) for split in SPLITS}

    def digest(self) -> str:
        """Changes whenever the images in use do."""
        return hashlib.sha256(self._selection.read_bytes()).hexdigest()[:16]

    def latents(self, split: Split) -> Tensor:
        """A split's latents (N, views, ...) in the order of their keys, so that a prefix is a fair sample."""
        return self.gather(self.selected(split))

    def gather(self, keys: Sequence[bytes]) -> Tensor:
        gathered = torch.empty(len(keys), *self._example.shape)
        for places, latents in self.pieces(keys):
            gathered[places] = latents
        return gathered

    def pieces(self, keys: Sequence[bytes]) -> Iterator[tuple[Tensor, Tensor]]:
        """From each shard, some places in `keys` and their latents."""
        places = {key: place for place, key in enumerate(keys)}
        for path, shard in list(self._shards.items()):
            targets = torch.tensor([places.pop(key, -1) for key in _unpack(shard["keys"])])
            if (wanted := targets >= 0).any():
                self._verify(path)
                yield targets[wanted], self._mapped(path)["latents"][wanted]
        if places:
            raise self._incomplete()

    @property
    def _example(self) -> Tensor:
        if not self._shards:
            raise self._incomplete()
        return next(iter(self._shards.values()))["latents"][0]

    def _mapped(self, path: Path) -> dict[str, Tensor]:
        """A mapping of its own, so that the pages it reads leave the process's memory with it."""
        return storage.read_tensors(path, _SHARD)[1]

    def _verify(self, path: Path) -> None:
        try:
            storage.verify(path, _SHARD, self._unverified.pop(path, None), self._mapped(path))
        except InputError as error:
            del self._shards[path]
            self._damaged.append(path)
            raise self._incomplete() from error

    def _incomplete(self) -> InputError:
        fault = (
            f"{self._damaged[0]} is damaged" if self._damaged else f"A shard is missing from {self.folder}"
        )
        return InputError(f"{fault}. Run the same `latentgen encode` again, which restores only that part.")

    def _write(self, path: Path, tensors: dict[str, Tensor]) -> None:
        storage.write_tensors(path, _SHARD, {"checksum": storage.checksum(tensors)}, tensors)
        self._shards[path] = self._mapped(path)
        self._unverified.pop(path, None)


def _pack(keys: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(keys), np.uint8).reshape(len(keys), 16))


def _unpack(keys: Tensor) -> list[bytes]:
    return keys.numpy().view("V16").ravel().tolist()
