"""What every source offers, and what those that hold image files share."""

import hashlib
import io
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from latentgen.config import IMAGE_SUFFIXES, MAX_SOURCE_BYTES
from latentgen.images.decoding import open_image

KEY_BYTES = 16
# File times tick as coarsely as this, so a file this fresh could change again and show no sign of it.
_SETTLING_NANOSECONDS = 2 * 10**9


class Source(ABC):
    """A fixed sequence of images at `path`. Its methods are called from one thread."""

    path: Path
    #: Each image's path inside the source, with forward slashes, or None if images have only positions.
    names: Sequence[str] | None = None
    #: Whether going back to an earlier image means reading from the start again.
    sequential = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def key(self, index: int) -> bytes:
        """A hash of the image's content."""

    @abstractmethod
    def fetch(self, index: int) -> Callable[[], Image.Image]:
        """Do the reading that has to be done in order. Any thread may call the result."""

    def name(self, index: int) -> str:
        """How to point a person at the image."""
        return str(self.path / self.names[index]) if self.names else f"{self.path}[{index}]"

    def signature(self, index: int) -> bytes | None:
        """A cheap value that changes whenever the content could have, if there is one."""
        return None

    def labels(self, column: str | None) -> Sequence[object] | None:
        """A label for each image, if the source stores them beside its images."""
        return None


class Packed(Source):
    """Image files that are stored inside other files."""

    @abstractmethod
    def data(self, index: int) -> bytes: ...

    def key(self, index: int) -> bytes:
        return digest(self.data(index))

    def fetch(self, index: int) -> Callable[[], Image.Image]:
        return partial(open_image, io.BytesIO(self.data(index)))


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:KEY_BYTES]


def file_signature(path: str | Path, status: os.stat_result, index: int = 0) -> bytes | None:
    """Tools that edit a file and put its size and modification time back still move its change time."""
    if time.time_ns() - status.st_ctime_ns < _SETTLING_NANOSECONDS:
        return None
    numbers = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, index)
    return digest(os.fsencode(path) + repr(numbers).encode())


def is_hidden(name: str) -> bool:
    """Whether a file or folder of this name is some tool's own, as Synology's thumbnails are."""
    return name.startswith((".", "__MACOSX", "@eaDir")) and name not in (".", "..")


def is_image_path(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not any(map(is_hidden, name.split("/")))


def check_size(size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise ValueError(f"its {size:,} bytes are past the limit of {MAX_SOURCE_BYTES:,}")
