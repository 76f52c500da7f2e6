"""Recognising re-saved, resized and mirrored copies of one picture, so that they share a split."""

import tempfile
import weakref

import numpy as np
import torch
from scipy.spatial import KDTree
from torch.nn import functional

_SIDE = 12
_CANDIDATES = 8
# Twins' thumbnails differ, in root mean square, by at most this share of their contrast plus half a level,
_TOLERANCE = 0.05
# and by at most this many levels in any one cell, so a small object on a fixed background still counts.
_WORST_CELL = 12


class Pictures:
    """The distinct pictures seen so far, each under the key of its group.

    Thumbnails wait in a temporary file. The trees that find them double in size as they merge, so n
    pictures cost n log n.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._trees: list[KDTree] = []

    def add(self, groups: list[bytes], mirrored: np.ndarray, thumbs: np.ndarray) -> None:
        if not groups:
            return
        self._file.seek(0, 2)
        self._file.write(_records(groups, mirrored, thumbs).tobytes())
        outlines = _outline(thumbs)
        while self._trees and self._trees[-1].n < 2 * len(outlines):
            outlines = np.concatenate([self._trees.pop().data, outlines])
        self._trees.append(KDTree(outlines))

    def place(self, keys: list[bytes], thumbs: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        """Each image's group, and whether it mirrors that group's first image. New pictures are added."""
        own = _records(keys, np.zeros(len(keys), bool), thumbs)
        both = np.concatenate([self._near(thumbs, own.dtype), own])
        twin, flipped = find_twins(both["thumbnail"], len(keys))
        first = own[twin == np.arange(len(both) - len(own), len(both))]
        self.add(first["group"].tolist(), first["mirrored"], first["thumbnail"])
        return both["group"][twin].tolist(), both["mirrored"][twin] ^ flipped

    def _near(self, thumbs: np.ndarray, record: np.dtype) -> np.ndarray:
        outlines, reach, start, found = _outline(thumbs), _allowed(thumbs), 0, []
        for tree in self._trees:
            gaps, nearest = tree.query(outlines, _CANDIDATES, distance_upper_bound=reach.max())
            for position in np.unique(nearest[gaps <= reach[:, None]]).tolist():
                self._file.seek((start + position) * record.itemsize)
                found.append(self._file.read(record.itemsize))
            start += tree.n
        return np.frombuffer(b"".join(found), record)


def _records(groups: list[bytes], mirrored: np.ndarray, thumbs: np.ndarray) -> np.ndarray:
    fields = [("group", "V16"), ("mirrored", bool), ("thumbnail", np.uint8, thumbs.shape[1:])]
    records = np.empty(len(groups), fields)
    records["group"] = np.frombuffer(b"".join(groups), "V16")
    records["mirrored"], records["thumbnail"] = mirrored, thumbs
    return records


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """uint8 (N, H, W, C) to uint8 (N, C, 12, 12), which recompression barely changes."""
    parts = torch.from_numpy(pixels).split(max(1, (1 << 22) // pixels[0].size))
    small = [functional.adaptive_avg_pool2d(part.permute(0, 3, 1, 2).float(), _SIDE) for part in parts]
    thumbs = torch.cat(small)
    if thumbs.shape[1] == 3:  # JPEG keeps luma well and chroma badly, so chroma counts for less.
        luma = (thumbs * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
        thumbs = torch.lerp(luma, thumbs, 0.3)
    return thumbs.round().to(torch.uint8).contiguous().numpy()


def find_twins(everything: np.ndarray, new: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of the last `new` thumbnails, find an earlier one of the same picture.

    Returns its position (the image's own, if there is none) and whether it is mirrored.
    A new image that has a twin is never a twin for a later one, so the frames of a slow video are
    thinned out and do not all chain into one.
    """
    outlines = np.concatenate([_outline(everything[i : i + 4096]) for i in range(0, len(everything), 4096)])
    own = np.arange(len(everything) - new, len(everything))
    reach = _allowed(everything[own])
    gaps, nearest = KDTree(outlines).query(outlines[own], _CANDIDATES, distance_upper_bound=reach.max())
    # Past eight copies the nearest may all be later ones. Their own neighbours still lead to the first.
    twin, mirrored = np.arange(len(everything)), np.zeros(len(everything), bool)
    close = (gaps <= reach[:, None]) & (nearest != own[:, None])
    hint: dict[int, int] = {}
    for row in np.flatnonzero(close.any(1)):
        position, others = own[row], nearest[row][close[row]]
        leads = {*twin[others[others < position]], *(hint[o] for o in (position, *others) if o in hint)}
        for lead in sorted(leads):
            if (flip := _match(everything[position], everything[lead], reach[row])) is not None:
                twin[position], mirrored[position] = lead, flip
                break
        for other in others:
            hint.setdefault(other, twin[position])
    return twin[own], mirrored[own]


def _allowed(thumbs: np.ndarray) -> np.ndarray:
    return _TOLERANCE * thumbs.std((1, 2, 3), dtype=np.float32) + 0.5


def _outline(thumbs: np.ndarray) -> np.ndarray:
    """Twelve block means that mirroring leaves alone. Their distance is at most that of the thumbnails."""
    grey = thumbs.mean(1, dtype=np.float32)
    folded = (grey + grey[..., ::-1])[..., : _SIDE // 2] / 2
    return folded.reshape(-1, 4, 3, 3, 2).mean((2, 4)).reshape(-1, 12) / np.sqrt(12)


def _match(thumb: np.ndarray, other: np.ndarray, allowed: float) -> bool | None:
    """False for the same picture, True for its mirror image, None for another picture."""
    for flip in (False, True):
        difference = np.abs(thumb.astype(np.float32) - (other[..., ::-1] if flip else other))
        if difference.max() <= _WORST_CELL and np.square(difference).mean() <= allowed**2:
            return flip
    return None
