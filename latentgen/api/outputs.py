"""Files that users ask for. They are never replaced unasked, and never read back as training images."""

import re
from collections.abc import Iterable
from pathlib import Path

from latentgen import storage
from latentgen.api.workdir import MARKER
from latentgen.errors import InputError
from latentgen.images.sheets import SHEET_TAG, read_tag

SEED_TAG, INDEX_TAG, CLASS_TAG = "latentgen-seed", "latentgen-index", "latentgen-class"
_SHEET_ENDING = "-sheet.png"
_SAMPLE_NAME = re.compile(r"\d{6,}\.|\.|latents(\.npy|-labels\.jsonl)|Thumbs\.db")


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


def is_own_output(path: Path) -> bool:
    """Whether this is a work folder, a contact sheet, or a folder that holds nothing but samples."""
    if path.name.endswith(_SHEET_ENDING):
        return bool(read_tag(path, SHEET_TAG))
    if not path.is_dir():
        return False
    sampled = read_tag(path / "000000.png", INDEX_TAG) or read_tag(beside(path), SHEET_TAG)
    return (path / MARKER).exists() or (
        bool(sampled) and all(_SAMPLE_NAME.match(f.name) for f in path.iterdir())
    )
