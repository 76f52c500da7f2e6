"""Reading the one array that a user means from an .npy or .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from latentgen.errors import InputError


def load_array(path: Path, *, least_axes: int, preferred: tuple[str, ...]) -> np.ndarray:
    """Load a non-empty numeric array. An .npy is memory-mapped, and nothing is unpickled.

    In an .npz that is the first of the `preferred` names, or else the only array with `least_axes`.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give an .npy or .npz file.")
    try:
        loaded = np.load(path, mmap_mode="r")
        if not isinstance(loaded, np.ndarray):
            with loaded:
                loaded = _choose(path, loaded, least_axes, preferred)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or does not hold plain NumPy arrays. Save a numeric array with numpy.save."
        ) from error
    if loaded.dtype.kind not in "buif" or loaded.ndim < least_axes or not loaded.size:
        raise InputError(
            f"{path} holds {loaded.dtype} of shape {loaded.shape}. "
            f"Expected numbers with at least {least_axes} axes, the first of which counts the examples."
        )
    return np.asarray(loaded)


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
