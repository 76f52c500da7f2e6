"""Image files under a folder."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from latentgen.config import IMAGE_SUFFIXES
from latentgen.errors import InputError
from latentgen.images.decoding import open_image
from latentgen.images.sources.contract import KEY_BYTES, Source, check_size, file_signature, is_hidden


class Folder(Source):
    names: list[str]

    def __init__(self, path: Path, names: list[str]) -> None:
        self.path, self.names, self._root = path, names, str(path.resolve())

    def __len__(self) -> int:
        return len(self.names)

    def signature(self, index: int) -> bytes | None:
        status = os.stat(file := self._file(index))  # noqa: PTH116, since a Path costs more than the call.
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        check_size(status.st_size)
        return file_signature(file, status)

    def key(self, index: int) -> bytes:
        digest = hashlib.sha256()
        with open(self._file(index), "rb", buffering=0) as file:  # noqa: PTH123
            while block := file.read(1 << 16):
                digest.update(block)
        return digest.digest()[:KEY_BYTES]

    def fetch(self, index: int) -> Callable[[], Image.Image]:
        return partial(open_image, self._file(index))

    def _file(self, index: int) -> str:
        return f"{self._root}/{self.names[index]}"


def walk(root: Path, ignore: Callable[[Path], bool]) -> Iterator[str]:
    """The relative paths of images and Parquet files. Links are followed, and each folder is listed once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Fix that, or move it away.")

    # Links come last, so that a folder is known by its own name, which may be its images' class.
    visited, starts, suffixes = set(), [root], (*IMAGE_SUFFIXES, ".parquet")
    for start in starts:
        for name, folders, files in os.walk(start, onerror=refuse):
            folder = Path(name)
            real = folder.resolve()
            if real in visited or real in root.resolve().parents:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(f for f in folders if not is_hidden(f) and not ignore(folder / f))
            starts += [folder / f for f in folders if (folder / f).is_symlink()]
            prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
            for file in sorted(files):
                if file.lower().endswith(suffixes) and not is_hidden(file) and not ignore(folder / file):
                    yield prefix + file
