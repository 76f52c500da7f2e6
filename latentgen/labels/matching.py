"""Which image a table's cell means."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

from latentgen.config import IMAGE_SUFFIXES

_NUMBER = re.compile(r"0*(\d+?)(\.0+)?")


class Matcher:
    """Finds images by the end of their path, whatever the case, slashes, extension or leading zeros.

    `names` are relative to `root`, whose own folders a table may also mention.
    """

    def __init__(self, root: PurePath, names: Sequence[str]) -> None:
        self.names = names
        self._root = [_loose(part) for part in root.parts[1:]]
        self._whole: dict[str, list[int]] = {}
        self._tails: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            parts = _loose_parts(name)
            self._whole.setdefault("/".join(parts), []).append(index)
            for start in range(1, len(parts)):
                self._tails.setdefault("/".join(parts[start:]), []).append(index)

    def find(self, cell: str) -> tuple[list[int], tuple[int, int]]:
        """The images that fit best, and how well: the parts of the path that agree, then `_exactness`."""
        parts = _loose_parts(cell)
        found, agree = [], len(parts)
        for start in range(len(parts)):
            if found := self._whole.get("/".join(parts[start:]), []):
                above = zip(reversed(parts[:start]), reversed(self._root), strict=False)
                agree += next((i for i, (ours, theirs) in enumerate(above) if ours != theirs), start) - start
                break
        if not found or agree < len(parts):
            found = self._tails.get("/".join(parts)) or found
        if not found:
            return [], (0, 0)
        exactness = [_exactness(cell, self.names[index]) for index in found]
        best = max(exactness)
        return [index for index, value in zip(found, exactness, strict=True) if value == best], (agree, best)


def looks_like_a_file(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or bool(_NUMBER.fullmatch(cell))


def _exactness(cell: str, name: str) -> int:
    """4 for the same file name, 3 but for case, 2 but for the extension, and 1 but for leading zeros."""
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
