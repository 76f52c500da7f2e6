"""The cache of latents on disk, with tables of the examples' splits, labels and use.

An example is known by its key, a hash of its content. Latents are appended in safetensors files: shards.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentgen import storage
from latentgen.config import MAX_COMPARED_LATENTS
from latentgen.errors import InputError
from latentgen.workdir.splits import SPLITS, Placement, Rows, Split, place, split_of

_SHARD, _SELECTION, _PLACEMENT = "latent shard", "latent selection", "split table"
_LABELS, _HASHES = "label table", "hash table"
_PLACED = ("split", "picture", "family")
_COMPARED_NUMBERS = 128


@dataclass(frozen=True)
class Labels:
    """The class of each image that has one. `asked` says that the user chose where they came from."""

    by_key: dict[bytes, str]
    asked: bool


class Cache:
    """Stores a work folder's latents, and finds them by key.

    A shard's `latents` are (N, views, ...), where the views are each image, then its mirror if asked. A shard
    is mapped only while it is read. Its pages then leave the process's memory, and Windows, which cannot
    replace a mapped file, lets it be pruned.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._selection, self._placement = folder / "selection.safetensors", folder / "splits.safetensors"
        self._labels, self._hashes = folder / "labels.safetensors", folder / "hashes.safetensors"
        self._keys: dict[Path, Tensor] = {}
        self._unverified: set[Path] = set()
        self._damaged: list[Path] = []
        self._shape: tuple[int, ...] | None = None
        for path in sorted(folder.glob("shard-*.safetensors")):
            try:
                self._note(path, _read(path))
                self._unverified.add(path)
            except InputError:
                self._damaged.append(path)

    def set_damaged_aside(self) -> list[Path]:
        """Rename the shards and labels that cannot be trusted, so that they count as never made."""
        for path in list(self._unverified):
            with suppress(InputError):
                self._verify(path)
        try:
            self.labels()
        except InputError:
            self._damaged.append(self._labels)
        damaged, self._damaged = self._damaged, []
        for path in damaged:
            path.replace(path.with_suffix(".damaged"))
        return damaged

    def keys(self) -> list[bytes]:
        return [key for keys in self._keys.values() for key in _unpack(keys)]

    def paged(self) -> list[bytes]:
        """The keys of the files that had further pages or frames."""
        shards = map(_read, self._keys)
        return [key for shard in shards if "paged" in shard for key in _unpack(shard["keys"][shard["paged"]])]

    def append(self, rows: Rows, latents: Tensor) -> None:
        number = int(max(self._keys).stem.removeprefix("shard-")) + 1 if self._keys else 0
        tensors = {name: torch.from_numpy(column) for name, column in vars(rows).items() if name != "keys"}
        path = self.folder / f"shard-{number:06d}.safetensors"
        self._write(path, tensors | {"keys": _pack(rows.keys), "latents": latents})

    def placement(self, *, distinct: bool) -> Placement:
        """The split, copies and near-copies of every cached example. Only those not yet placed cost time."""
        keys, stored = self.keys(), self._stored_placement()
        if stored and stored.searched and stored.keys == keys:
            return stored
        rows, latents = Rows.join([_rows(_read(path)) for path in self._keys]), None
        if not rows.thumbnails.size and len(keys) <= MAX_COMPARED_LATENTS:
            latents = torch.cat([_shortened(piece.flatten(1)) for _, piece in self.pieces(keys)])
        return place(rows, stored, distinct=distinct, latents=latents)

    def save_placement(self, placement: Placement) -> None:
        tensors = {name: torch.from_numpy(getattr(placement, name)) for name in _PLACED}
        storage.write_tensors(self._placement, _PLACEMENT, {}, tensors | {"keys": _pack(placement.keys)})

    def select(self, placement: Placement, used: np.ndarray) -> None:
        """Record that the examples at the positions `used` are in use, and no others."""
        tensors = {
            str(split): _pack(
                sorted(placement.keys[i] for i in used[placement.split[used] == number].tolist())
            )
            for number, split in enumerate(SPLITS)
        }
        self.save_placement(placement)
        storage.write_tensors(self._selection, _SELECTION, {}, tensors)

    def prune(self, wanted: set[bytes]) -> int:
        """Delete every latent whose key is not wanted, and return their number."""
        removed = 0
        for path, keys in list(self._keys.items()):
            keep = torch.tensor([key in wanted for key in _unpack(keys)])
            removed += int((~keep).sum())
            if not keep.any():
                del self._keys[path]
                path.unlink()
            elif not keep.all():
                self._write(path, {name: tensor[keep] for name, tensor in _read(path).items()})
        return removed

    def labels(self) -> Labels | None:
        if not self._labels.exists():
            return None
        try:
            header, tensors = storage.read_tensors(self._labels, _LABELS, verify=True)
        except InputError as error:
            raise InputError(
                f"{self._labels} is damaged. Run the same `latentgen encode` again, with any --labels."
            ) from error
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
        """Map the signatures of files seen before to their keys, so that unchanged ones are not hashed again.

        Damage to this table only costs hashing again.
        """
        try:
            pairs = _unpack(storage.read_tensors(self._hashes, _HASHES, verify=True)[1]["pairs"])
        except InputError:
            return {}
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    def save_hashes(self, pairs: bytearray) -> None:
        table = torch.from_numpy(np.frombuffer(pairs, np.uint8).reshape(-1, 2, 16))
        storage.write_tensors(self._hashes, _HASHES, {}, {"pairs": table})

    @property
    def ready(self) -> bool:
        """Whether an `encode` has run to its end."""
        return bool(self._keys or self._damaged) and self._selection.exists()

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self._example_shape[1:]

    @property
    def views(self) -> int:
        return self._example_shape[0]

    @property
    def example_bytes(self) -> int:
        return 4 * math.prod(self._example_shape)

    def selected(self, split: Split) -> list[bytes]:
        return _unpack(storage.read_tensors(self._selection, _SELECTION)[1][split])

    def counts(self) -> dict[str, int]:
        return {split: len(storage.read_tensors(self._selection, _SELECTION)[1][split]) for split in SPLITS}

    def digest(self) -> str:
        """A short hash of which images are in use, which changes whenever they do."""
        return hashlib.sha256(self._selection.read_bytes()).hexdigest()[:16]

    def latents(self, split: Split) -> Tensor:
        """A split's latents (N, views, ...) in the order of their keys, so that a prefix is a fair sample."""
        return self.gather(self.selected(split))

    def gather(self, keys: Sequence[bytes]) -> Tensor:
        """The latents of `keys`, in their order. A key may come more than once."""
        rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        gathered = torch.empty(len(rows), *self._example_shape)
        for places, latents in self.pieces(list(rows)):
            gathered[places] = latents
        return gathered if len(rows) == len(keys) else gathered[[rows[key] for key in keys]]

    def pieces(self, keys: Sequence[bytes]) -> Iterator[tuple[Tensor, Tensor]]:
        """Read the latents of distinct `keys` by shard. Yields some places in `keys`, and their latents."""
        places = {key: place for place, key in enumerate(keys)}
        for path, held in list(self._keys.items()):
            targets = torch.tensor([places.pop(key, -1) for key in _unpack(held)])
            if (wanted := targets >= 0).any():
                self._verify(path)
                yield targets[wanted], _read(path)["latents"][wanted]
        if places:
            raise self._incomplete()

    @property
    def _example_shape(self) -> tuple[int, ...]:
        if self._shape is None:
            raise self._incomplete()
        return self._shape

    def _stored_placement(self) -> Placement | None:
        with suppress(InputError):
            table = storage.read_tensors(self._placement, _PLACEMENT, verify=True)[1]
            split, picture, family = (table[name].numpy().copy() for name in _PLACED)
            return Placement(_unpack(table["keys"]), split, picture, family)
        # Format 1 kept each image's first copy in the shards, and whether it was that copy's mirror image.
        if not (shards := [shard for shard in map(_read, self._keys) if "groups" in shard]):
            return None
        keys, groups, mirrored = (
            torch.cat([s[name] for s in shards]) for name in ("keys", "groups", "mirrored")
        )
        family = np.unique(groups.numpy().view("V16").ravel(), return_inverse=True)[1]
        picture = 2 * family + (mirrored.numpy() & (self.views == 1))
        return Placement(_unpack(keys), split_of(_unpack(groups)), picture, family, searched=False)

    def _verify(self, path: Path) -> None:
        if path in self._unverified:
            self._unverified.remove(path)
            try:
                storage.read_tensors(path, _SHARD, verify=True)
            except InputError as error:
                del self._keys[path]
                self._damaged.append(path)
                raise self._incomplete() from error

    def _incomplete(self) -> InputError:
        fault = (
            f"{self._damaged[0]} is damaged" if self._damaged else f"A shard is missing from {self.folder}"
        )
        return InputError(f"{fault}. Run the same `latentgen encode` again, which restores only that part.")

    def _write(self, path: Path, tensors: dict[str, Tensor]) -> None:
        storage.write_tensors(path, _SHARD, {}, tensors)
        self._note(path, tensors)
        self._unverified.discard(path)

    def _note(self, path: Path, shard: dict[str, Tensor]) -> None:
        self._keys[path], self._shape = shard["keys"].clone(), tuple(shard["latents"].shape[1:])


def _read(path: Path) -> dict[str, Tensor]:
    return storage.read_tensors(path, _SHARD)[1]


def _rows(shard: dict[str, Tensor]) -> Rows:
    keys, thumbnails = _unpack(shard["keys"]), shard["thumbnails"].numpy()
    if "prints" not in shard:
        return Rows.known_by(keys, thumbnails)
    return Rows(keys, thumbnails, shard["prints"].numpy(), shard["paged"].numpy())


def _shortened(latents: Tensor) -> Tensor:
    """Shorten long rows for comparing, at about the same distances, by sums under random signs."""
    if (size := latents.shape[1]) <= _COMPARED_NUMBERS:
        return latents
    signs = torch.randn(size, generator=torch.Generator().manual_seed(0)).sign()
    short = latents.new_zeros(len(latents), _COMPARED_NUMBERS)
    return short.index_add_(1, torch.arange(size) % _COMPARED_NUMBERS, latents * signs)


def _pack(keys: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(keys), np.uint8).reshape(len(keys), 16))


def _unpack(keys: Tensor) -> list[bytes]:
    return keys.numpy().view("V16").ravel().tolist()
