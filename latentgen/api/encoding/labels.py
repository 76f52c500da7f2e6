"""Giving each cached image its class."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from latentgen import labels
from latentgen.api.encoding.latent_file import LatentFile
from latentgen.errors import InputError
from latentgen.images.arrays import labels_beside, load_labels
from latentgen.images.reader import Reader, Skipped
from latentgen.labels import table
from latentgen.labels.carried import from_notes
from latentgen.labels.columns import Asked
from latentgen.labels.folders import from_folders
from latentgen.labels.rows import read_table
from latentgen.progress import Notice, Progress
from latentgen.workdir.cache import Cache, Labels

#: `--labels folders` takes subfolders for the classes, whatever they are called.
FOLDERS = Path("folders")
Classes = Sequence[str | None]


@dataclass(frozen=True)
class Found:
    """The labels that were found for a source: a class or None for each of its entries.

    `asked` says that the user chose where they came from.
    """

    classes: Classes
    asked: bool


def find_labels(
    inputs: Reader | LatentFile, file: Path | None, asked: Asked, progress: Progress
) -> Found | None:
    """Find each example's class: in `file` if one is given, or else in the source itself.

    A fault in labels that the user did not ask for gives a notice, and cannot stop the job.
    """
    wanted = bool(file or asked.label or asked.file)

    def unusable(error: InputError) -> None:
        if wanted:
            raise error
        progress(Notice(f"Some labels are not used, which matters only for --conditional. {error}"))

    try:
        classes = _from_file(inputs, file, asked) if file else _carried(inputs, asked, unusable)
        if classes is None and isinstance(inputs, Reader) and (not wanted or file == FOLDERS):
            folders = _by_names(inputs, partial(from_folders, literally=wanted))
            classes = folders and labels.class_names(folders, blanks=False)
    except InputError as error:
        unusable(error)
        return None
    if classes is None and wanted:
        lacking = "choice of subfolders" if file else f"column {asked.label or asked.file}"
        raise InputError(f"The source has no {lacking}. Name a table of labels with --labels FILE.")
    return None if classes is None else Found(classes, asked=wanted)


def _from_file(inputs: Reader | LatentFile, file: Path, asked: Asked) -> Classes | None:
    if file == FOLDERS:
        return None
    arrays = file.suffix.lower() in (".npy", ".npz")
    if isinstance(inputs, Reader) and inputs.source.names:
        if arrays:
            raise InputError(
                f"--labels {file} has no file names. For image files, give a CSV that names them."
            )
        return _by_names(inputs, partial(table.by_name, read_table(file), asked, inputs.source.path))
    if asked.file:
        raise InputError("These examples have no file names, so rows count in order. Drop --file-column.")
    count = len(inputs.source if isinstance(inputs, Reader) else inputs.array)
    if arrays:
        return labels.class_names(load_labels(file, count, asked.label))
    return table.by_position(read_table(file), asked, count)


def _carried(
    inputs: Reader | LatentFile, asked: Asked, unusable: Callable[[InputError], None]
) -> Classes | None:
    if isinstance(inputs, LatentFile):
        values: Sequence[object] | None = labels_beside(inputs.path, len(inputs.array), asked.label)
    elif (values := (source := inputs.source).labels(asked.label)) is None:
        return _by_names(inputs, partial(from_notes, source.path, source.notes, asked, unusable))
    return None if values is None else labels.class_names(values)


def _by_names(reader: Reader, find: Callable[[list[str]], Classes | None]) -> Classes | None:
    """Label the source's entries by calling `find` on their names, without masks and latentgen's outputs."""
    names = {index: name for index, name in enumerate(reader.source.names or ()) if index not in reader.aside}
    if (found := find(list(names.values()))) is None:
        return None
    return list(map(dict(zip(names, found, strict=True)).get, range(len(reader.source))))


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
