"""Where images come from. Every source is read in place."""

from pathlib import Path

from latentgen.config import MIN_TRAINING_EXAMPLES
from latentgen.errors import InputError
from latentgen.images.levels import Reading
from latentgen.images.sources import archives
from latentgen.images.sources.array import Array
from latentgen.images.sources.contract import Source
from latentgen.images.sources.folder import Folder, Own, walk
from latentgen.images.sources.listing import is_hidden
from latentgen.images.sources.parquet import Parquet
from latentgen.progress import tally
from latentgen.storage import PLACEHOLDERS, other_kind

__all__ = ["Source", "open_source"]


def open_source(path: Path, own: Own = lambda folder, files: set(), reading: Reading | None = None) -> Source:
    """Open a folder, an archive, an array or a Parquet file as a source of images.

    `own` is asked which files of each subfolder latentgen wrote. An array needs the `reading` already here,
    since its images' keys are hashes of the pixels that result.
    """
    source: Source
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a folder of images, a zip or tar, an .npy or .npz, or Parquet."
        )
    if path.is_file() and (kind := other_kind(path)) in PLACEHOLDERS:
        raise InputError(f"{path} is {kind}.")
    if path.is_dir():
        source = _folder(path, own)
    elif path.suffix.lower() in (".npy", ".npz"):
        source = Array(path, reading or Reading())
    else:
        source = Parquet(path, [path]) if path.suffix.lower() == ".parquet" else archives.open_archive(path)
    if not len(source):
        others = f" Its files: {tally(source.passed)}." if source.passed else ""
        for name, reason in list(source.unread.items())[:1]:
            others += f" It cannot read {len(source.unread):,} images, such as {name}: {reason}."
        raise InputError(
            f"There are no images in {path}. latentgen reads JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP and GIF "
            f"files. For images inside an array, name that file.{others}"
        )
    return source


def _folder(path: Path, own: Own) -> Source:
    """Open a folder as its loose images, its Parquet tables or its archives, whichever hold the most.

    A Hub repository may have a picture beside its tables, and a folder of images notes or a backup.
    """
    files, passed = walk(path, own)
    visible = [name for name in files if not is_hidden(name.rpartition("/")[2])]
    chosen: Source = Folder(path, files)
    loose, used, failure = len(chosen), [], None
    for suffixes in ((".parquet",), archives.SUFFIXES)[: 1 + (loose < MIN_TRAINING_EXAMPLES)]:
        if names := [name for name in visible if name.lower().endswith(suffixes)]:
            try:
                packed = (
                    Parquet(path, [path / n for n in names])
                    if ".parquet" in suffixes
                    else archives.Shards(path, names)
                )
            except InputError as error:
                if suffixes == archives.SUFFIXES:
                    raise
                failure = error if loose <= len(names) else None
                continue
            if len(packed) > len(chosen):
                chosen, used = packed, names
    if used:
        rest = Folder(path, sorted(set(files) - set(used)))
        passed += rest.passed
        passed["loose beside the packed images"] = len(rest) + len(rest.unread)
    elif failure:
        raise failure
    chosen.passed += passed
    return chosen
