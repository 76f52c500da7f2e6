"""Giving each cached image its class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latentgen import labels
from latentgen.api.latent_file import LatentFile
from latentgen.cache import Cache, Labels
from latentgen.errors import InputError
from latentgen.images.arrays import labels_beside, load_labels
from latentgen.images.reader import Reader, Skipped
from latentgen.labels import table


@dataclass(frozen=True)
class Found:
    """A class or None for each entry of a source. `asked` says that the user chose where they came from."""

    classes: Sequence[str | None]
    asked: bool


def find_labels(inputs: Reader | LatentFile, file: Path | None, column: str | None) -> Found | None:
    source = inputs.source if isinstance(inputs, Reader) else None
    count = len(inputs.source) if isinstance(inputs, Reader) else len(inputs.array)
    values: Sequence[object] | None
    if file is None:
        values = (
            inputs.source.labels(column)
            if isinstance(inputs, Reader)
            else labels_beside(inputs.path, count, column)
        )
        if values is None and column is not None:
            raise InputError("--label-column picks a column of a table. Name the table with --labels FILE.")
        if values is None and source and source.names:
            values = labels.from_folders(source.names)
    elif file.suffix.lower() in (".npy", ".npz"):
        if source and source.names:
            raise InputError(
                f"--labels {file} has no file names. For image files, give a CSV that names them."
            )
        values = load_labels(file, count, column)
    elif source and source.names:
        values = table.by_name(file, column, source.path, source.names)
    else:
        values = table.by_position(file, column, count)
    return None if values is None else Found(labels.class_names(values), asked=bool(file or column))


def label(
    cache: Cache, inputs: Reader | LatentFile, keys: Sequence[bytes], found: Found | None
) -> tuple[dict[str, int], list[Skipped]]:
    """Store the labels. Returns how many of the images `keys` each class has, and those that have none.

    Labels that the user once asked for stay, by content, until others are asked for.
    """
    stored, clashes = cache.labels(), {}
    if stored and stored.asked and not (found and found.asked):
        known = stored.by_key
    elif found:
        known = {}
        for key in inputs.keys:
            given = {name for index in inputs.indices(key) if (name := found.classes[index])}
            if len(given) == 1:
                known[key] = given.pop()
            elif given:
                clashes[key] = f"copies of it are labelled {' and '.join(sorted(given))}"
        cache.save_labels(Labels(known, found.asked))
    else:
        cache.save_labels(None)
        return {}, []
    counts = Counter(known[key] for key in keys if key in known for _ in inputs.indices(key))
    missing = sorted((index, key) for key in keys if key not in known for index in inputs.indices(key))
    return (
        {name: counts[name] for name in sorted(counts, key=labels.natural_order)},
        [Skipped(inputs.name(index), clashes.get(key, "no label")) for index, key in missing],
    )
