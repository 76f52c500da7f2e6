"""Class labels: from the names of folders, from what a source stores, or from a table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from latentgen.errors import InputError

_SPLIT = re.compile(r"(.*[_-])?(train(ing)?|test(ing)?|val|valid|validation|dev|eval)([_-]?(set|data|\d+))?")
_BLANK = ("", "#n/a", "n/a", "nan", "null")


def from_folders(names: Sequence[str]) -> list[str | None] | None:
    """Each image's folder at the first level that has a choice of folders which are not splits."""
    folders = [name.rpartition("/")[0] for name in names]
    parts = {folder: folder.split("/") for folder in set(folders) if folder}
    for level in range(max(map(len, parts.values()), default=0)):
        found = {folder: path[level] for folder, path in parts.items() if len(path) > level}
        choice = set(found.values())
        # One such name is not enough: a set of vehicles has a class called train.
        if len(choice) > 1 and sum(bool(_SPLIT.fullmatch(name.lower())) for name in choice) < 2:
            return [found.get(folder) for folder in folders]
    return None


def class_names(values: Sequence[object]) -> list[str | None]:
    """Labels as text, with None for blanks. Variants of one spelling become the commonest."""
    try:
        counts = Counter(values)
    except TypeError:
        raise InputError(
            "The labels are lists, but an image can have one class. Try --label-column."
        ) from None
    texts = {value: _text(value) for value in counts}
    commonest: dict[str, str] = {}
    for value, _ in counts.most_common():
        if (text := texts[value]) and len(text) > 1:  # Single letters may be classes in both cases.
            texts[value] = commonest.setdefault(text.casefold(), text)
    return [texts[value] for value in values]


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts class 2 before class 10."""
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", name)]


def _text(value: object) -> str | None:
    text = value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
    text = " ".join(unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode()).split())
    return None if text.lower() in _BLANK else re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)
