"""Where images come from. Every source is read in place."""

import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from latentgen.errors import InputError
from latentgen.images.sources.archives import Tar, Zip
from latentgen.images.sources.array import Array
from latentgen.images.sources.contract import Source
from latentgen.images.sources.folder import Folder, walk
from latentgen.images.sources.parquet import Parquet

__all__ = ["Source", "open_source"]

_KINDS = "a folder of images, a zip or tar, an .npy or .npz, or Parquet"


def open_source(path: Path, ignore: Callable[[Path], bool] = lambda path: False) -> Source:
    """`ignore` is asked about the files and subfolders of a folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give {_KINDS}.")
    source = _folder(path, ignore) if path.is_dir() else _file(path)
    if not len(source):
        raise InputError(
            f"There are no images in {path}. latentgen reads JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP and GIF "
            "files. For images inside an archive or an array, name that file."
        )
    return source


def _folder(path: Path, ignore: Callable[[Path], bool]) -> Source:
    names = list(walk(path, ignore))
    tables = [path / name for name in names if name.lower().endswith(".parquet")]
    loose = Folder(path, [name for name in names if not name.lower().endswith(".parquet")])
    try:
        # A Hub repository may have a picture beside its tables, and a folder of images a table of notes.
        return max(loose, Parquet(path, tables), key=len) if tables else loose
    except InputError:
        if len(loose) <= len(tables):
            raise
        return loose


def _file(path: Path) -> Source:
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return Array(path)
    if suffix == ".parquet":
        return Parquet(path, [path])
    if path.is_file() and tarfile.is_tarfile(path):
        return Tar(path)
    if path.is_file() and zipfile.is_zipfile(path):
        return Zip(path)
    if suffix in (".zip", ".tar", ".tgz") or ".tar" in path.suffixes:
        raise InputError(f"The archive {path} is damaged or incomplete. Copy or download it again.")
    raise InputError(f"Cannot read images from {path}. Give {_KINDS}.")
