"""Matching the file names in a table of labels to a source's images."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from latentgen.config import IMAGE_SUFFIXES
from latentgen.labels.folders import split_named

_NUMBER = re.compile(r"0*(\d+?)(\.0+)?")


class Match(NamedTuple):
    """The `images` that a table's cell most likely means, and how well they match it.

    `fit` is the number of parts of the path that agree, then the file name's `_exactness`. If the cell names
    a folder above the images', `rooted` says whether that is the source itself.
    """

    images: list[int]
    fit: tuple[int, int]
    rooted: bool | None


class Matcher:
    """Finds the images that a cell names, by the end of their path.

    Case, slashes, the extension and leading zeros may differ. `names` are relative to `root`, whose own
    folders a table may also mention.
    """

    def __init__(self, root: PurePath, names: Sequence[str]) -> None:
        self.names = names
        self._root = [_loose(part) for part in root.parts[1:]]
        self._split = split_named(root.name)
        self._whole: dict[str, list[int]] = {}
        self._tails: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            parts = _loose_parts(name)
            self._whole.setdefault("/".join(parts), []).append(index)
            for start in range(1, len(parts)):
                self._tails.setdefault("/".join(parts[start:]), []).append(index)

    def find(self, cell: str) -> Match:
        parts = _loose_parts(cell)
        found, agree, above = [], len(parts), list[str]()
        for start in range(len(parts)):
            if found := self._whole.get("/".join(parts[start:]), []):
                pairs = zip(reversed(above := parts[:start]), reversed(self._root), strict=False)
                agree += next((i for i, (ours, theirs) in enumerate(pairs) if ours != theirs), start) - start
                break
        if (not found or agree < len(parts)) and (inside := self._tails.get("/".join(parts))):
            found, above = inside, []
        if not found or (above and len({split_named(above[-1]), self._split} - {None}) > 1):
            return Match([], (0, 0), None)
        exactness = [_exactness(cell, self.names[index]) for index in found]
        best = max(exactness)
        images = [index for index, value in zip(found, exactness, strict=True) if value == best]
        return Match(images, (agree, best), above[-1:] == self._root[-1:] if above else None)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def looks_like_a_file(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or is_number(cell)


def _exactness(cell: str, name: str) -> int:
    """Score how closely a cell spells a file's name.

    It is 4 for the same name, 3 but for case, 2 but for the extension, and 1 but for leading zeros.
    """
    ours, theirs = (unicodedata.normalize("NFC", re.split(r"[/\\]", text)[-1]) for text in (cell, name))
    lower = ours.casefold(), theirs.casefold()
    return 1 + (_stem(lower[0]) == _stem(lower[1])) + (lower[0] == lower[1]) + (ours == theirs)


def _loose_parts(path: str) -> list[str]:
    *folders, file = (_loose(part) for part in re.split(r"[/\\]", path))
    number = _NUMBER.fullmatch(stem := _stem(file))
    return [*(folder for folder in folders if folder.strip(".")), number[1] if number else stem]


def _loose(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _stem(file: str) -> str:
    return file.rpartition(".")[0] if file.endswith(IMAGE_SUFFIXES) else file
