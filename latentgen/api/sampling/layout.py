"""Where each sample goes in the output folder, and the file that lists their classes."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from latentgen.api.outputs import SAMPLE_NAME, beside
from latentgen.sampling.draws import Draws

_TEXT = rb'([^"\\]|\\.)*'
_LABEL_LINE = re.compile(rb'\{("file_name": "(%s/)?\d{6,}\.\w+", )?"label": "%s"\}\n' % (_TEXT, _TEXT))
_UNSAFE = re.compile(r'[<>:"/\\|?*\[\]]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.IGNORECASE)
# The Hub's imagefolder takes a folder with one of these words for a split. It minds their case.
_SPLIT_WORD = re.compile(
    r"(?<![^-._ 0-9])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![^-._ 0-9])"
)
_LONGEST_NAME = 100


class Layout:
    """Samples are numbered files in `folder` or, if `by_class`, in a subfolder for each class."""

    def __init__(self, folder: Path, draws: Draws, file_format: str, *, by_class: bool) -> None:
        self.folder = folder
        self.draws = draws
        self.file_format = file_format
        self.subfolders = folder_names(draws.names) if by_class else {}
        self.labels = beside(folder, "-labels.jsonl")

    def name(self, index: int) -> str:
        """The path of an image within the folder."""
        subfolder = f"{self.subfolders[self.draws.name(index) or '']}/" if self.subfolders else ""
        return f"{subfolder}{index:06d}.{self.file_format}"

    def numbered(self) -> list[Path]:
        """The files that are named as samples are, in every place that this set or the last one uses.

        Any other subfolder is the user's, even if it holds samples.
        """
        earlier = {name.partition("/")[0] for name in self._listed() if "/" in name}
        used = earlier.union(self.subfolders.values())
        inner = (path for path in self.folder.glob("*") if path.name in used and not path.is_symlink())
        files = (path for place in (self.folder, *inner) for path in place.glob("*"))
        return [path for path in files if SAMPLE_NAME.fullmatch(path.name)]

    def has_place_for(self, path: Path) -> bool:
        """Whether a numbered file is where this set would put the sample of that number."""
        return path == self.folder / self.name(int(path.stem))

    def _listed(self) -> list[str]:
        lines = self.labels.read_bytes().splitlines() if is_own_labels(self.labels) else []
        return [json.loads(line).get("file_name", "") for line in lines]


def folder_names(classes: Sequence[str]) -> dict[str, str]:
    """A name for each class that is safe on every system, and that no other class has in any case."""
    names: dict[str, str] = {}
    taken = set()
    # Names that need no change come first, and so keep themselves.
    for name in sorted(classes, key=lambda name: (_safe(name) != name, name)):
        stem = names[name] = _safe(name)
        number = 1
        while unicodedata.normalize("NFKC", names[name]).casefold() in taken:
            number += 1
            names[name] = f"{stem}-{number}"
        taken.add(unicodedata.normalize("NFKC", names[name]).casefold())
    return names


def label_lines(pairs: Iterable[tuple[str | None, str | None]]) -> Iterable[bytes]:
    """From each sample's file name, if it has a file of its own, and its class."""
    for file_name, label in pairs:
        yield json.dumps({**({"file_name": file_name} if file_name else {}), "label": label}).encode() + b"\n"


def is_own_labels(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return all(map(_LABEL_LINE.fullmatch, file))
    return False


def _safe(name: str) -> str:
    """Readers skip a folder that starts with a dot or two underscores."""
    name = _UNSAFE.sub("_", "".join(letter if letter.isprintable() else "_" for letter in name))
    name = name.encode()[:_LONGEST_NAME].decode(errors="ignore").lstrip("._ ").rstrip(". ") or "class"
    name = _SPLIT_WORD.sub(lambda word: word[0].title(), name)
    return f"{found[0]}_{name[found.end() :]}" if (found := _WINDOWS_DEVICE.match(name)) else name
