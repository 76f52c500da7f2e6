"""Files that users ask for. They are never replaced unasked, and never read back as training images."""

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from latentgen import storage
from latentgen.errors import InputError
from latentgen.images.sheets import SHEET_TAG, ends, is_tagged, read_tag
from latentgen.workdir.folder import MARKER

SAMPLE_NAME = re.compile(r"(\d{6}|[1-9]\d{6,})\.(png|jpg|webp|npy)")
_SHEET_ENDING = "-sheet.png"
_DISK_BLOCK = 4096


def publish(path: Path, chunks: Iterable[bytes], *, overwrite: bool) -> None:
    """Write a file. One that is already there with the same bytes counts as written."""
    if check_free(path, chunks, overwrite=overwrite):
        with storage.atomic(path, durable=False) as file:
            file.writelines(chunks)


def check_free(path: Path, chunks: Iterable[bytes], *, overwrite: bool) -> bool:
    """Whether the file has to be written. Refuses a different one that is in the way."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give -o a file name.")
    if overwrite or not path.exists():
        return True
    with path.open("rb") as file:
        if any(file.read(len(chunk)) != chunk for chunk in chunks) or file.read(1):
            raise already_exists(path)
    return False


def already_exists(path: Path) -> InputError:
    return InputError(f"{path} exists with other content. Give another -o, or add --overwrite.")


def beside(folder: Path, ending: str = _SHEET_ENDING) -> Path:
    named = folder.resolve() if folder.name in ("", "..") else folder
    return named.parent / (named.name + ending)


def own_files(folder: Path, files: list[str]) -> set[str] | None:
    """Those of a folder's files that are ours without a tag to say so, or None if it is a work folder.

    Tags are found as files are hashed. JPEG and WebP samples of 0.2.0 have none, and their sheet shows them.
    """
    if MARKER in files:
        return None
    numbered = set(filter(SAMPLE_NAME.fullmatch, files)) if read_tag(beside(folder), SHEET_TAG) else set()
    return set() if any(is_own_file(folder / name) for name in numbered) else numbered


def is_own_file(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return not path.is_symlink() and is_tagged(ends(file))
    return False


def check_room(folder: Path, files: int, bytes_each: int, freed: int = 0) -> None:
    """Refuse a job that the disk cannot hold, even once `freed` bytes are deleted."""
    there = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    needed, free = files * -(-bytes_each // _DISK_BLOCK) * _DISK_BLOCK, shutil.disk_usage(there).free + freed
    if needed > free:
        raise InputError(
            f"That would take about {needed / 1e6:,.0f} MB, and the disk of {folder} has "
            f"{free / 1e6:,.0f} MB free. Give a smaller -n, or another -o."
        )
