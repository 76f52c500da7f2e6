"""Image files inside a zip or a tar, or inside a folder of them."""

import lzma
import posixpath
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from latentgen.config import MAX_LABEL_BYTES
from latentgen.errors import InputError
from latentgen.images.sources.contract import Joined, Packed, check_note, check_size, file_signature
from latentgen.images.sources.listing import is_note, sort_files

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, OSError)
_UTF_8_NAME, _ENCRYPTED = 0x800, 1
_MOST_LINKS = 16


class _Archive(Packed):
    names: list[str]
    _open: Callable[[Path], Any]

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._status, self._held = path.stat(), dict[str, tuple[int, bytes]]()
        try:
            members = list(self._members())
        except _DAMAGE as error:
            raise InputError(
                f"The archive {path} is damaged ({error}). Copy or download it again."
            ) from error
        self.close()
        self._list(sort_files(name for name, _ in members), lambda name: partial(self._note, name))
        used = set(self.names)
        self._places = [place for name, place in members if name in used]

    def __len__(self) -> int:
        return len(self.names)

    def signature(self, index: int) -> bytes | None:
        return file_signature(f"{self.path.name}/{self.names[index]}", self._status, index)

    def close(self) -> None:
        if file := vars(self).pop("_file", None):
            file.close()

    def _members(self) -> Iterable[tuple[str, Any]]:
        """Each file's name, and what `data` needs to read it. Notes are read on the way, into `_held`."""
        raise NotImplementedError

    @cached_property
    def _file(self) -> Any:
        weakref.finalize(self, (file := type(self)._open(self.path)).close)
        return file

    def _hold(self, name: str, size: int, read: Callable[[], bytes]) -> None:
        if is_note(name):
            self._held[name] = size, read() if size <= MAX_LABEL_BYTES else b""

    def _note(self, name: str) -> bytes:
        size, data = self._held.get(name, (0, b""))
        check_note(name, size)
        return data


class Zip(_Archive):
    _open = zipfile.ZipFile

    def data(self, index: int) -> bytes:
        if (member := self._places[index]).flag_bits & _ENCRYPTED:
            raise ValueError("it is encrypted; make the zip without a password")
        check_size(member.file_size)
        return self._read(member)

    def _read(self, member: zipfile.ZipInfo) -> bytes:
        with self._file.open(member) as file:
            return file.read(member.file_size)

    def _members(self) -> Iterable[tuple[str, Any]]:
        for member in self._file.infolist():
            name = member.filename
            if not member.flag_bits & _UTF_8_NAME and name == member.orig_filename:
                # macOS and Linux write UTF-8 and do not say so. Other encodings stay bytes, as in a folder.
                name = name.encode("cp437").decode(errors="surrogateescape")
            if not (name := _clean(name)).endswith("/"):
                if not member.flag_bits & _ENCRYPTED:
                    self._hold(name, member.file_size, partial(self._read, member))
                yield name, member


class Tar(_Archive):
    """Images in a tar, which may be compressed with gzip, bzip2 or xz."""

    sequential = True
    _open = staticmethod(tarfile.open)

    def data(self, index: int) -> bytes:
        if (span := self._places[index]) is None:
            raise ValueError("it is a link to a file that is not in the archive")
        check_size(span[1])
        return self._read(*span)

    def _read(self, offset: int, size: int) -> bytes:
        self._file.fileobj.seek(offset)
        return self._file.fileobj.read(size)

    def _members(self) -> Iterable[tuple[str, Any]]:
        tar, links = self._file, {}
        files: list[tuple[str, tuple[int, int] | None]] = []
        while member := tar.next():
            name = _clean(member.name)
            if member.issym() or member.islnk():
                folder = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(folder, member.linkname))
            elif member.isfile():
                files.append((name, span := (member.offset_data, member.size)))
                self._hold(name, member.size, partial(self._read, *span))
            tar.members.clear()
        # tarfile takes a cut or garbled header for the end, which is really a block of zeros.
        if self._read(tar.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends early")
        spans = dict(files)
        for name, target in links.items():
            for _ in range(_MOST_LINKS):
                target = links.get(target, target)
            files.append((name, spans.get(target)))
        # In the order of their content, so that a link does not send a compressed tar back to its start.
        return sorted(files, key=lambda file: file[1] or (0, 0))


class Shards(Joined):
    """The archives under a folder. Each image's name begins with its archive's."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        super().__init__(path, [open_archive(path / name) for name in names])
        shards = list(zip(names, self.parts, strict=True))
        self.names = [f"{shard}/{name}" for shard, part in shards for name in part.names or ()]
        self.notes = {f"{shard}/{name}": read for shard, part in shards for name, read in part.notes.items()}


def open_archive(path: Path) -> Packed:
    if path.is_file() and tarfile.is_tarfile(path):
        return Tar(path)
    if path.is_file() and zipfile.is_zipfile(path):
        return Zip(path)
    if path.name.lower().endswith(SUFFIXES):
        raise InputError(f"The archive {path} is damaged or incomplete. Copy or download it again.")
    raise InputError(
        f"Cannot read images from {path}. Give a folder, a zip or tar, an .npy or .npz, or Parquet."
    )


def _clean(name: str) -> str:
    """A member's name as a relative path with forward slashes. Some Windows tools write backslashes."""
    return name.replace("\\", "/").removeprefix("./").lstrip("/")
