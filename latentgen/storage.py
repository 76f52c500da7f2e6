"""Reading and writing latentgen's own files, which are all safetensors or JSON.

Each is written atomically, and states its kind and format version.
"""

import json
import os
import re
import secrets
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from latentgen.errors import InputError

FORMAT_VERSION = 2
# Any other kind of file is still of version 1, so that older releases go on reading it.
_VERSIONS = {"work folder": 2, "sampler": 2}
# A run knows its latents by this file's bytes.
_UNSUMMED = "latent selection"
_PARTIAL_FILES = ".latentgen-*.partial"
_FRESH_SECONDS = 60
Header = dict[str, Any]

# safetensors writes metadata keys in random order, so a single key keeps the bytes reproducible.
_KEY = "latentgen"
TORCH_FILE = "a torch file or a zip"
PLACEHOLDERS = (
    "a Git LFS pointer, which `git lfs pull` replaces with the real file",
    "a web page, as a failed download leaves",
)
_OTHER_KINDS = {
    rb"version https://git-lfs": PLACEHOLDERS[0],
    rb"(?i)\s*<(!doctype|html)": PLACEHOLDERS[1],
    rb"\x08[\x03-\x20][\x12\x1a\x3a\x42]": "an ONNX graph, which only an ONNX runtime can use",
    rb"PK\x03\x04|\x80[\x02-\x05]": TORCH_FILE,
}


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` whole or not at all, with the user's usual permissions.

    A `durable` file also survives a power cut, at the price of waiting for the disk.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(_PARTIAL_FILES.replace("*", secrets.token_hex(6)))
    try:
        with partial.open("xb") as file:
            _claim(file)
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file. Elsewhere, closing ends the claim.
                file.close()
            partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_abandoned(folder: Path, *, below: bool = False) -> None:
    """Delete the unfinished files that killed commands left in a folder, and perhaps `below` it."""
    for partial in (folder.rglob if below else folder.glob)(_PARTIAL_FILES):
        with suppress(OSError):
            with partial.open("r+b") as file:
                status = os.fstat(file.fileno())
                # An empty one may be about to be claimed.
                abandoned = (status.st_size or time.time() - status.st_mtime > _FRESH_SECONDS) and _claim(
                    file
                )
            if abandoned:
                partial.unlink()


def _claim(file: IO[bytes]) -> bool:
    """Mark a file as being written, unless a living process has. Windows deletes no open file anyway."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # Some network file systems have no locks.
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
    return True


def write_bytes(path: Path, data: bytes, *, durable: bool = True) -> None:
    with atomic(path, durable=durable) as file:
        file.write(data)


def pack_tensors(kind: str, header: Header, tensors: Mapping[str, Tensor], *, summed: bool = True) -> bytes:
    """Serialise tensors under a header with their `kind` and checksum. Equal inputs give equal bytes."""
    layout = torch.contiguous_format
    dense = {
        name: tensor.detach().to("cpu", copy=True, memory_format=layout) for name, tensor in tensors.items()
    }
    sums = {"checksum": checksum(dense)} if summed and kind != _UNSUMMED else {}
    return safetensors.torch.save(dense, {_KEY: _stamp(kind, header | sums)})


def write_tensors(path: Path, kind: str, header: Header, tensors: Mapping[str, Tensor]) -> None:
    write_bytes(path, pack_tensors(kind, header, tensors))


def read_tensors(path: Path, kind: str, *, verify: bool = False) -> tuple[Header, dict[str, Tensor]]:
    """Return a file's header and tensors. The tensors are memory-mapped, so unread ones cost nothing.

    `verify` reads them all, to notice damage that leaves the structure whole, if the file has a checksum.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}. Expected a latentgen {kind} there.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = _check(path, kind, (file.metadata() or {}).get(_KEY, "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        if other := other_kind(path):
            raise InputError(f"{path} is {other}, not a latentgen {kind}.") from error
        raise _damaged(path, kind, error) from error
    if (recorded := header.pop("checksum", None)) is not None and verify and recorded != checksum(tensors):
        raise _damaged(path, kind, "wrong checksum")
    return header, tensors


def other_kind(path: Path) -> str | None:
    """Say what a file is, if it is a sound one of a kind that gets mistaken for safetensors."""
    with path.open("rb") as file:
        return kind_of(file.read(64))


def kind_of(start: bytes) -> str | None:
    if start[8:10] == b'{"':
        return None
    return next((kind for opening, kind in _OTHER_KINDS.items() if re.match(opening, start)), None)


def checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].cpu().contiguous().view(-1).view(torch.uint8).numpy().data, total)
    return total


def is_ours(path: Path) -> bool:
    """Whether this is a tensor file that latentgen wrote."""
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        return _KEY in (file.metadata() or {})
    return False


def write_json(path: Path, kind: str, header: Header) -> None:
    write_bytes(path, _stamp(kind, header, indent=2).encode() + b"\n")


def read_json(path: Path, kind: str) -> Header:
    return _check(path, kind, path.read_bytes())


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def _stamp(kind: str, header: Header, indent: int | None = None) -> str:
    return json.dumps(
        {"format": _VERSIONS.get(kind, 1), **header, "kind": kind}, sort_keys=True, indent=indent
    )


def _check(path: Path, kind: str, text: str | bytes) -> Header:
    try:
        header = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, kind, error) from error
    if not isinstance(header, dict) or header.pop("kind", None) != kind:
        raise InputError(f"{path} is not a latentgen {kind}. Check the path.")
    if (version := header.pop("format", None)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this latentgen reads up to version {FORMAT_VERSION}. "
            "Upgrade latentgen."
        )
    return header


def _damaged(path: Path, kind: str, cause: object) -> InputError:
    return InputError(f"{path} is damaged or is not a latentgen {kind} ({cause}). Copy or make it again.")
