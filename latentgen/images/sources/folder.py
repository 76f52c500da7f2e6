"""Image files under a folder."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from latentgen.errors import InputError
from latentgen.images.sheets import ends
from latentgen.images.sources.contract import KEY_BYTES, Source, check_note, check_size, file_signature
from latentgen.images.sources.listing import HIDDEN, OWN, is_hidden, sort_files

#: Given a folder and the names of its files, says which of them latentgen wrote; None for the whole folder.
Own = Callable[[Path, list[str]], set[str] | None]


class Folder(Source):
    names: list[str]

    def __init__(self, path: Path, files: list[str]) -> None:
        super().__init__(path)
        self._root = str(path.resolve())
        self._list(sort_files(files), lambda name: partial(self._note, name))

    def __len__(self) -> int:
        return len(self.names)

    def signature(self, index: int) -> bytes | None:
        status = os.stat(file := self.fetch(index))  # noqa: PTH116, since a Path costs more than the call.
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        check_size(status.st_size)
        return file_signature(file, status)

    def identify(self, index: int) -> tuple[bytes, bytes]:
        digest = hashlib.sha256()
        with open(self.fetch(index), "rb", buffering=0) as file:  # noqa: PTH123
            while block := file.read(1 << 16):
                digest.update(block)
            return digest.digest()[:KEY_BYTES], ends(file)

    def fetch(self, index: int) -> str:
        return f"{self._root}/{self.names[index]}"

    def _note(self, name: str) -> bytes:
        if not (path := self.path / name).is_file():
            raise InputError(f"{path} is not a file of labels.")
        check_note(str(path), path.stat().st_size)
        return path.read_bytes()


def walk(root: Path, own: Own) -> tuple[list[str], Counter[str]]:
    """List the files under `root` as relative paths, and count those left out as hidden or latentgen's own.

    Links are followed, and each folder is listed once.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Fix that, or move it away.")

    # Links come last, so that a folder is known by its own name, which may be its images' class.
    visited, starts, found, passed = set(), [root], [], Counter[str]()
    for start in starts:
        for name, folders, files in os.walk(start, onerror=refuse):
            folder = Path(name)
            real = folder.resolve()
            if real in visited or real in root.resolve().parents:
                folders.clear()
                continue
            visited.add(real)
            if (written := set() if folder == root else own(folder, files)) is None:
                passed[OWN] += _count(folder)
                folders.clear()
                continue
            passed.update(
                {OWN: len(written), HIDDEN: sum(_count(folder / f) for f in folders if is_hidden(f))}
            )
            folders[:] = sorted(f for f in folders if not is_hidden(f))
            starts += [folder / f for f in folders if (folder / f).is_symlink()]
            prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
            found += [prefix + file for file in sorted(files) if file not in written]
    return found, +passed


def _count(folder: Path) -> int:
    return 1 if folder.is_symlink() else sum(len(files) for _, _, files in os.walk(folder))
