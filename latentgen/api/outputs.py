"""Files that users ask for. They are never replaced unasked, and never read back as training images."""

from collections.abc import Iterable
from pathlib import Path

from latentgen import storage
from latentgen.api.workdir import MARKER
from latentgen.errors import InputError
from latentgen.images.sheets import sheet_subject

_SHEET_ENDING = "-sheet.png"


def publish(path: Path, chunks: Iterable[bytes], *, overwrite: bool) -> None:
    """Write a file. One that is already there with the same bytes counts as written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give -o a file name.")
    if overwrite or not path.exists():
        with storage.atomic(path, durable=False) as file:
            file.writelines(chunks)
        return
    with path.open("rb") as file:
        if any(file.read(len(chunk)) != chunk for chunk in chunks) or file.read(1):
            raise already_exists(path)


def already_exists(path: Path) -> InputError:
    return InputError(f"{path} exists with other content. Give another -o, or add --overwrite.")


def sheet_beside(folder: Path) -> Path:
    named = folder.resolve() if folder.name in ("", "..") else folder
    return named.parent / (named.name + _SHEET_ENDING)


def is_own_output(path: Path) -> bool:
    """Whether this is a work folder, a contact sheet, or the folder of samples beside a sheet."""
    if path.name.endswith(_SHEET_ENDING):
        return sheet_subject(path) is not None
    return path.is_dir() and ((path / MARKER).exists() or sheet_subject(sheet_beside(path)) is not None)
