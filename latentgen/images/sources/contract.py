"""What every source offers, and what those that hold image files share."""

import bisect
import hashlib
import io
import os
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path

from latentgen.config import MAX_LABEL_BYTES, MAX_SOURCE_BYTES, Range
from latentgen.errors import InputError
from latentgen.images.decoding import Picture
from latentgen.images.sheets import ends
from latentgen.images.sources.listing import Listing

KEY_BYTES = 16
# File times tick as coarsely as this, so a file this fresh could change again and show no sign of it.
_SETTLING_NANOSECONDS = 2 * 10**9
#: The path of an image file, its content, or the picture itself.
Fetched = str | bytes | Picture


class Source(ABC):
    """A fixed sequence of images at `path`, however they are stored. Its methods are called from one thread.

    `unread` has the reason for each image that cannot be used, and `passed` counts all other files by reason.
    `notes` maps the name of each file of labels to a function that reads it.
    """

    #: Each image's path inside the source, with forward slashes, or None if images have only positions.
    names: Sequence[str] | None = None
    #: Whether going back to an earlier image means reading from the start again.
    sequential = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unread: dict[str, str] = {}
        self.passed: Counter[str] = Counter()
        self.notes: dict[str, Callable[[], bytes]] = {}
        #: Black and white by depth, if the source has applied them itself.
        self.levels: dict[str, Range] = {}

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def identify(self, index: int) -> tuple[bytes, bytes]:
        """Return the image's key (a hash of its content), and its file's two `ends` if it has a file."""

    @abstractmethod
    def fetch(self, index: int) -> Fetched:
        """Get an image for any thread to decode, doing only the reading that has to be done in order."""

    def name(self, index: int) -> str:
        """The image's path or position, for messages."""
        return str(self.path / self.names[index]) if self.names else f"{self.path}[{index}]"

    def signature(self, index: int) -> bytes | None:
        """A cheap value that changes whenever the content could have, to save hashing. It may be None."""
        return None

    def labels(self, column: str | None) -> Sequence[object] | None:
        """A label for each image, if the source stores them in a column."""
        return None

    def _list(self, listing: Listing, note: Callable[[str], Callable[[], bytes]]) -> None:
        self.names, self.passed = listing.images, listing.passed
        self.unread |= {str(self.path / name): reason for name, reason in listing.unread.items()}
        self.notes = {name: note(name) for name in listing.notes}


class Packed(Source):
    """Image files that are stored inside other files."""

    @abstractmethod
    def data(self, index: int) -> bytes: ...

    def identify(self, index: int) -> tuple[bytes, bytes]:
        return digest(data := self.data(index)), ends(io.BytesIO(data))

    def fetch(self, index: int) -> Fetched:
        return self.data(index)

    def close(self) -> None:
        """Let go of the file until it is next read."""


class Joined(Packed):
    """Several packed sources under `path`, read as one, one after another. Only one is open at a time."""

    sequential = True

    def __init__(self, path: Path, parts: Sequence[Packed]) -> None:
        super().__init__(path)
        self.parts, self._current = parts, parts[0]
        self._starts = [0, *accumulate(map(len, parts))]
        for part in parts:
            self.unread |= part.unread
            self.passed += part.passed

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, index: int) -> str:
        part, place = self._locate(index)
        return part.name(place)

    def signature(self, index: int) -> bytes | None:
        part, place = self._locate(index)
        return part.signature(place)

    def data(self, index: int) -> bytes:
        part, place = self._locate(index)
        if part is not self._current:
            self._current.close()
            self._current = part
        return part.data(place)

    def _locate(self, index: int) -> tuple[Packed, int]:
        number = bisect.bisect_right(self._starts, index) - 1
        return self.parts[number], index - self._starts[number]


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:KEY_BYTES]


def file_signature(path: str | Path, status: os.stat_result, index: int = 0) -> bytes | None:
    """A hash of a file's status that shows whether it may have changed, or None if it is too fresh to tell.

    It includes the change time, which moves even if a tool puts the size and modification time back.
    """
    if time.time_ns() - status.st_ctime_ns < _SETTLING_NANOSECONDS:
        return None
    numbers = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, index)
    return digest(os.fsencode(path) + repr(numbers).encode())


def check_size(size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise ValueError(f"its {size:,} bytes are past the limit of {MAX_SOURCE_BYTES:,}")


def check_note(name: str, size: int) -> None:
    if size > MAX_LABEL_BYTES:
        raise InputError(f"{name} is past the limit of {MAX_LABEL_BYTES >> 20} MiB for labels.")
