"""Labels in the small files that data set tools write beside their images."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from latentgen.errors import InputError
from latentgen.labels import class_names
from latentgen.labels.columns import Asked, is_label_title
from latentgen.labels.rows import parse_table
from latentgen.labels.table import by_name

# How each tool's table begins. Other files of these names are someone else's.
_OPENINGS = {
    "dataset.json": rb'\s*\{\s*"labels"\s*:\s*\[\s*\[',
    "metadata.jsonl": rb"\s*.*file_name",
    "metadata.csv": rb"\s*.*file_name",
    "_classes.csv": rb".*filename",
}


def from_notes(
    root: Path,
    notes: Mapping[str, Callable[[], bytes]],
    asked: Asked,
    unusable: Callable[[InputError], None],
    names: Sequence[str],
) -> list[str | None] | None:
    """Label the images `names` from the `notes`: the files of labels that lie among them.

    It reads WebDataset's .cls files, StyleGAN's dataset.json, the Hub's metadata and Roboflow's tables. A
    table serves the images under its own folder. One of captions alone gives no labels. A faulty one is
    reported to `unusable`, and leaves the others standing.
    """
    if not notes:
        return None
    sidecars = (notes.get(re.sub(r"\.[^/]*$", ".cls", name)) for name in names)
    labels = class_names([read and read() for read in sidecars])
    order = sorted(range(len(names)), key=names.__getitem__)
    for note in sorted((note for note in notes if not note.endswith(".cls")), key=len):
        folder, file = note[: note.rfind("/") + 1], note.rpartition("/")[2]
        start, end = (bisect_left(order, folder + last, key=names.__getitem__) for last in ("", "\U0010ffff"))
        try:
            if (under := order[start:end]) and re.match(_OPENINGS[file], data := notes[note]()):
                table = parse_table(str(root / note), data)
                if file == "_classes.csv" or any(is_label_title(cell, asked) for cell in table.rows[0]):
                    found = by_name(
                        table, asked, root / folder, [names[i].removeprefix(folder) for i in under]
                    )
                    for index, label in zip(under, found, strict=True):
                        labels[index] = label
        except InputError as error:
            unusable(error)
    return class_names(labels) if any(labels) else None
