"""Dividing examples into training, validation and test splits, with copies and near-copies kept together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from latentgen.images import families

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


@dataclass(frozen=True)
class Rows:
    """What the cache keeps about some examples besides their latents, mainly to find copies among them.

    `prints` (N, 2) holds hashes of each image's pixels and of how its file was saved. With the `thumbnails`
    they show up copies. `paged` marks the files that had further pages or frames.
    """

    keys: list[bytes]
    thumbnails: np.ndarray
    prints: np.ndarray
    paged: np.ndarray

    @classmethod
    def known_by(cls, keys: list[bytes], thumbnails: np.ndarray | None = None) -> "Rows":
        """Make rows for examples that have no hashes of pixels. Their keys stand for their content."""
        prints = np.frombuffer(b"".join(keys), np.int64).reshape(-1, 2) * [1, 0]
        small = np.zeros((len(keys), 0), np.uint8) if thumbnails is None else thumbnails
        return cls(keys, small, prints, np.zeros(len(keys), bool))

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        columns = zip(*((rows.thumbnails, rows.prints, rows.paged) for rows in parts), strict=True)
        return cls([key for rows in parts for key in rows.keys], *map(np.concatenate, columns))

    def take(self, positions: np.ndarray) -> "Rows":
        columns = (column[positions] for column in (self.thumbnails, self.prints, self.paged))
        return Rows([self.keys[i] for i in positions], *columns)


@dataclass(frozen=True)
class Placement:
    """Which split each example is in, and which others are its copies or near-copies.

    Each key has three numbers. `split` is an index into SPLITS. Copies share a `picture`, and only one of
    them is used. Near-copies share a `family`, which counts as one example. `searched` is False if nobody has
    looked for families yet.
    """

    keys: list[bytes]
    split: np.ndarray
    picture: np.ndarray
    family: np.ndarray
    searched: bool = True

    def used(self, wanted: set[bytes]) -> np.ndarray:
        """The positions of the examples to use: the first `wanted` copy of each picture."""
        positions = np.flatnonzero([key in wanted for key in self.keys])
        return np.sort(positions[np.unique(self.picture[positions], return_index=True)[1]])

    def examples(self, positions: np.ndarray) -> int:
        """How many families there are at these `positions`."""
        return int(np.count_nonzero(np.bincount(self.family[positions])))

    def families(self, positions: np.ndarray) -> dict[str, int]:
        """How many families each split has at these `positions`."""
        return {name: self.examples(positions[self.split[positions] == i]) for i, name in enumerate(SPLITS)}


def split_of(keys: Sequence[bytes]) -> np.ndarray:
    """Give each key a split, by its content alone: 80% training, 10% validation and 10% test."""
    tenth = np.frombuffer(b"".join(keys), ">u4")[3::4] % 10
    return np.where(tenth < 2, tenth + 1, 0).astype(np.uint8)


def place(
    rows: Rows, earlier: Placement | None, *, distinct: bool, latents: Tensor | None = None
) -> Placement:
    """Find the copies and the families of near-copies among `rows`, and put each family in one split.

    What was placed `earlier` never moves, and its new relatives join it. Examples without thumbnails are
    compared by their `latents`, if given. If they are said to be `distinct`, only copies form families.
    """
    own, places = np.arange(len(rows.keys)), {key: i for i, key in enumerate(earlier.keys)} if earlier else {}
    before = np.array([places.get(key, -1) for key in rows.keys])
    old, split = own[before >= 0], split_of(rows.keys)
    copies, kin = [_linked(own, rows.prints[:, 0])], []
    if earlier:
        split[old] = earlier.split[before[old]]
        copies.append(_linked(old, earlier.picture[before[old]]))
        kin.append(_linked(old, earlier.family[before[old]]))
    unlike = own[copies[0][1] == own]
    new = (before[unlike] < 0) | (earlier is None or not earlier.searched)
    pairs = np.empty((2, 0), int)
    if rows.thumbnails.size:
        pairs = unlike[families.similar_images(rows.thumbnails[unlike], new)]
        # Files that were saved alike differ in what they show, however slightly.
        saved = pairs[:, np.not_equal(*rows.prints[pairs, 1])]
        copies += [part[:, families.look_the_same(*rows.thumbnails[part])] for part in _blocks(saved)]
    elif latents is not None:
        pairs = unlike[families.similar_latents(latents[unlike], new)]
    picture = families.groups(len(own), np.concatenate(copies, 1))
    family = families.groups(len(own), np.concatenate(copies + kin + [pairs] * (not distinct), 1))
    # A family's head is a member that already has a split, or else the one with the least key.
    order = np.lexsort((np.frombuffer(b"".join(rows.keys), ">u8")[::2], before < 0))
    heads = order[np.unique(family[order], return_index=True)[1]]
    return Placement(rows.keys, np.where(before < 0, split[heads[family]], split), picture, family)


def _linked(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Pairs (2, N) that join each position to the first with the same value."""
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([positions, positions[first[which]]])


def _blocks(pairs: np.ndarray) -> list[np.ndarray]:
    return [pairs[:, start : start + 4096] for start in range(0, pairs.shape[1], 4096)]
