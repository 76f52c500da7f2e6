"""Reading the arrays that a user means from an .npy or .npz file."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from latentgen.config import LABEL_COLUMNS, check_choice
from latentgen.errors import InputError

_CLASS_NAMES = ("classes", "class_names", "label_names")


def load_array(path: Path, *, least_axes: int, preferred: tuple[str, ...]) -> np.ndarray:
    """Load the examples in an .npy or .npz file, as a non-empty numeric array.

    An .npy is memory-mapped, and nothing is unpickled. In an .npz it takes the first of the `preferred`
    names, or else the only array with at least `least_axes` axes.
    """
    with _opened(path) as loaded:
        if not isinstance(loaded, np.ndarray):
            loaded = _choose(path, loaded, least_axes, preferred)
    if loaded.dtype.kind not in "buif" or loaded.ndim < least_axes or not loaded.size:
        raise InputError(
            f"{path} holds {loaded.dtype} of shape {loaded.shape}. "
            f"Expected numbers with at least {least_axes} axes, the first of which counts the examples."
        )
    return np.asarray(loaded)


def array_key(values: np.ndarray) -> bytes:
    return hashlib.sha256(repr(values.shape).encode() + values.tobytes()).digest()[:16]


def arrays_like(path: Path, array: np.ndarray) -> int:
    """How many examples shaped like the `array`'s the file holds, in all of its arrays."""
    total = 0
    with _opened(path) as archive:
        for name in () if isinstance(archive, np.ndarray) else archive.zip.namelist():  # type: ignore[union-attr]
            with archive.zip.open(name) as file, suppress(ValueError):  # type: ignore[union-attr]
                np.lib.format.read_magic(file)
                shape = np.lib.format.read_array_header_1_0(file)[0]
                total += shape[0] if shape[1:] == array.shape[1:] else 0
    return max(total, len(array))


def labels_beside(path: Path, count: int, column: str | None) -> list[object] | None:
    """The labels that an .npz keeps beside `count` examples, if it keeps any."""
    with _opened(path) as archive:
        if isinstance(archive, np.ndarray):
            return None
        if column is None:
            titles = (*LABEL_COLUMNS, "y", "y_train", "train_labels")
            usual = [name for title in titles for name in archive.files if name.lower() == title]
            if not usual:
                return None
            column = usual[0]
        check_choice("--label-column", column, archive.files)
        labels = _as_labels(f"'{column}' in {path}", archive[column], count)
        names: list[object] = next(
            (archive[name].ravel().tolist() for name in _CLASS_NAMES if name in archive), []
        )
    # Names that recur belong to the images, and not to the classes' numbers.
    for first in (0, 1) if len(set(names)) == len(names) else ():
        numbered: dict[object, object] = {-1: None, **dict(enumerate(names, first))}
        if names and numbered.keys() >= set(labels):
            return [numbered[label] for label in labels]
    return labels


def load_labels(path: Path, count: int, column: str | None) -> list[object]:
    """The labels of `count` examples, from a file of their own."""
    with _opened(path) as loaded:
        if isinstance(loaded, np.ndarray):
            return _as_labels(str(path), loaded, count)
        only = loaded.files[0] if len(loaded.files) == 1 else None
    if (labels := labels_beside(path, count, column or only)) is None:
        raise InputError(f"{path} holds no array called 'labels'. Name the one to use with --label-column.")
    return labels


def _as_labels(what: str, array: np.ndarray, count: int) -> list[object]:
    if array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)  # One-hot.
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{what} has shape {array.shape}, but classes need one label for each of the {count:,} examples."
        )
    return array.ravel().tolist()


@contextmanager
def _opened(path: Path) -> Iterator[np.ndarray | np.lib.npyio.NpzFile]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give an .npy or .npz file.")
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            yield loaded
        else:
            with loaded:
                yield loaded
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or does not hold plain NumPy arrays. Save numbers, or text as "
            "astype(str), with numpy.save."
        ) from error


def _choose(
    path: Path, archive: np.lib.npyio.NpzFile, least_axes: int, preferred: tuple[str, ...]
) -> np.ndarray:
    for name in preferred:
        if name in archive:
            return archive[name]
    fitting = [array for array in archive.values() if np.ndim(array) >= least_axes]
    if len(fitting) != 1:
        names = ", ".join(archive.files) or "nothing"
        raise InputError(f"{path} holds {names}. Name the array to use '{preferred[0]}'.")
    return fitting[0]
