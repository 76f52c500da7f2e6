"""Image files inside a zip or a tar."""

import lzma
import tarfile
import weakref
import zipfile
import zlib
from pathlib import Path

from latentgen.errors import InputError
from latentgen.images.sources.contract import Packed, check_size, file_signature, is_image_path

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, OSError)


class _Archive(Packed):
    names: list[str]

    def __init__(self, path: Path) -> None:
        self.path, self.names, self._status = path, [], path.stat()

    def __len__(self) -> int:
        return len(self.names)

    def signature(self, index: int) -> bytes | None:
        return file_signature(self.path.name, self._status, index)

    def _accept(self, name: str) -> bool:
        """List a member if it is an image. Some Windows tools write backslashes."""
        if wanted := is_image_path(name := name.replace("\\", "/")):
            self.names.append(name.removeprefix("./").lstrip("/"))
        return wanted

    def _damaged(self, cause: Exception) -> InputError:
        return InputError(f"The archive {self.path} is damaged ({cause}). Copy or download it again.")


class Zip(_Archive):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            self._zip = zipfile.ZipFile(path)
        except _DAMAGE as error:
            raise self._damaged(error) from error
        self._members = [member for member in self._zip.infolist() if self._accept(member.filename)]

    def data(self, index: int) -> bytes:
        member = self._members[index]
        if member.flag_bits & 1:
            raise ValueError("it is encrypted; make the zip without a password")
        check_size(member.file_size)
        with self._zip.open(member) as file:
            return file.read(member.file_size)


class Tar(_Archive):
    """It may be compressed with gzip, bzip2 or xz."""

    sequential = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._spans: list[tuple[int, int]] = []
        try:
            self._tar = tarfile.open(path)  # noqa: SIM115
            weakref.finalize(self, self._tar.close)
            while member := self._tar.next():
                if member.isfile() and self._accept(member.name):
                    self._spans.append((member.offset_data, member.size))
                self._tar.members.clear()  # type: ignore[attr-defined]
            self._tar.fileobj.seek(self._tar.offset)
            # tarfile takes a cut or garbled header for the end, which is really a block of zeros.
            if self._tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it ends early")
        except _DAMAGE as error:
            raise self._damaged(error) from error

    def data(self, index: int) -> bytes:
        offset, size = self._spans[index]
        check_size(size)
        self._tar.fileobj.seek(offset)
        return self._tar.fileobj.read(size)
