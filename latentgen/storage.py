"""Atomic, versioned files. Everything that latentgen stores for itself is safetensors or JSON."""

import json
import os
import secrets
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

FORMAT_VERSION = 1
PARTIAL_FILES = ".latentgen-*.partial"
Header = dict[str, Any]

# safetensors writes metadata keys in random order, so a single key keeps the bytes reproducible.
_KEY = "latentgen"


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` whole or not at all, with the user's usual permissions.

    A `durable` file also survives a power cut, at the price of waiting for the disk.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL_FILES.replace("*", secrets.token_hex(6)))
    try:
        with partial.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, data: bytes, *, durable: bool = True) -> None:
    with atomic(path, durable=durable) as file:
        file.write(data)


def pack_tensors(kind: str, header: Header, tensors: Mapping[str, Tensor]) -> bytes:
    """Serialise tensors under a header that names their `kind`. Equal inputs give equal bytes."""
    dense = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(dense, {_KEY: _stamp(kind, header)})


def write_tensors(path: Path, kind: str, header: Header, tensors: Mapping[str, Tensor]) -> None:
    write_bytes(path, pack_tensors(kind, header, tensors))


def read_tensors(path: Path, kind: str) -> tuple[Header, dict[str, Tensor]]:
    """Return a file's header and tensors. The tensors are memory-mapped, so unread ones cost nothing."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Expected a latentgen {kind} there.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = _check(path, kind, (file.metadata() or {}).get(_KEY, "{}"))
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise _damaged(path, kind, error) from error


def checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].cpu().contiguous().view(-1).view(torch.uint8).numpy().data, total)
    return total


def verify(path: Path, kind: str, recorded: int | None, tensors: Mapping[str, Tensor]) -> None:
    """Notice damage that leaves a file's structure whole, where it has a checksum."""
    if recorded is not None and recorded != checksum(tensors):
        raise _damaged(path, kind, "wrong checksum")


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
    return json.dumps({**header, "kind": kind, "format": FORMAT_VERSION}, sort_keys=True, indent=indent)


def _check(path: Path, kind: str, text: str | bytes) -> Header:
    try:
        header = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, kind, error) from error
    if not isinstance(header, dict) or header.pop("kind", None) != kind:
        raise InputError(f"{path} is not a latentgen {kind}. Check the path.")
    if (version := header.pop("format", None)) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this latentgen reads version {FORMAT_VERSION}. "
            "Upgrade latentgen."
        )
    return header


def _damaged(path: Path, kind: str, cause: object) -> InputError:
    return InputError(f"{path} is damaged or is not a latentgen {kind} ({cause}). Copy or make it again.")
