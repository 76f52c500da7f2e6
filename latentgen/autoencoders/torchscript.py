"""Reading the tensors of a TorchScript file. Unlike `torch.jit.load`, this never runs the file's code."""

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def read_torchscript(path: Path) -> dict[str, Tensor]:
    """Read the file's tensors, named as in the module's state dict."""
    with zipfile.ZipFile(path) as archive:
        return dict(_tensors(_Unpickler(archive).load(), ""))


class _Module:
    """Stands in for each class that the file names, and only holds its attributes."""

    def __init__(self, *_: object) -> None:
        self.attributes: object = None

    def __setstate__(self, attributes: object) -> None:
        self.attributes = attributes


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.root = archive.namelist()[0].partition("/")[0]
        super().__init__(archive.open(f"{self.root}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_tensor_v2":
            return lambda numbers, offset, shape, strides, *_: numbers.as_strided(shape, strides, offset)
        return _STORAGES.get(name, _Module)

    def persistent_load(self, storage: Any) -> Tensor:
        _, dtype, key, *_ = storage
        data = bytearray(self.archive.read(f"{self.root}/data/{key}"))
        return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


def _tensors(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name.removeprefix("."), value
    elif isinstance(value, _Module) and isinstance(value.attributes, dict):
        for key, inner in value.attributes.items():
            yield from _tensors(inner, f"{name}.{key}")
