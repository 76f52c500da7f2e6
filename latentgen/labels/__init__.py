"""Class labels: from the names of folders, from what a source carries, or from a table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from latentgen.errors import InputError

# What R, pandas, SQL and spreadsheets write for a missing value.
_BLANK = re.compile(r"|NA|(?i:<na>|#?n/a|nan|null|\\n|\?|#(value!|ref!|name\?|div/0!))")
_UNDECODED = re.compile("[\ud800-\udfff\ufffd]")


def class_names(values: Sequence[object], *, blanks: bool = True) -> list[str | None]:
    """Turn raw labels into class names, so that variant spellings become one.

    With `blanks`, a mark of a missing value, such as NA, becomes None.
    """
    try:
        counts = Counter(values)
    except TypeError:
        raise InputError(
            "The labels are lists, but an image can have one class. Try --label-column."
        ) from None
    texts = {value: _text(value) for value in counts}
    known = {text for text in texts.values() if text and not (blanks and is_blank(text))}
    if known and all(re.fullmatch("[A-Z]{2}", text) for text in known):
        known.add("NA")  # Among such codes it is a country or a continent.
    if blanks and {"0", "2"} <= known and "-2" not in known:
        known.discard("-1")  # Beside classes that count from 0, it marks a missing label.
    if blanks and sum(bool(re.fullmatch(r"-?\d*\.\d+", text)) for text in known) > max(10, len(values) / 4):
        raise InputError(f"The labels are measurements, such as {max(known)}. Try --label-column.")
    commonest: dict[str, str] = {}
    names = {
        # Single letters may be classes in both cases.
        value: commonest.setdefault(text.casefold() if len(text) > 1 else text, text)
        for value, _ in counts.most_common()
        if (text := texts[value]) in known
    }
    return [names.get(value) for value in values]


def is_blank(text: str) -> bool:
    return bool(_BLANK.fullmatch(text))


def natural_order(name: str) -> list[tuple[int, str, str]]:
    """A sort key that puts class -1 before class 2, and that before class 10."""
    parts = re.split(r"(\d+)", name if name.startswith("-") else f".{name}")
    return [(len(p.lstrip("0")), p.lstrip("0"), p) if p.isdecimal() else (0, "", p) for p in parts]


def _text(value: object) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
    if _UNDECODED.search(text):
        raise InputError(
            f"The class name {_UNDECODED.sub('?', text)[:40]!r} is not in UTF-8, so its encoding is unknown. "
            "Save the labels, or make the archive, with a tool that writes UTF-8."
        )
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(unicodedata.normalize("NFC", text).split()))
