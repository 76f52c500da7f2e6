"""Reading a user's file of weights, without running any code that it holds."""

import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, serialization

from latentgen.autoencoders.torchscript import is_torchscript, read_torchscript
from latentgen.errors import InputError
from latentgen.storage import TORCH_FILE, other_kind

# Where training scripts put the model in a checkpoint.
_NESTS = ("state_dict", "model_state_dict", "model", "autoencoder", "vae", "net")
_ADVICE = "Save the model's state_dict() alone, with safetensors or torch.save."


def read_weights(path: Path, option: str) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"{option}: there is no file {path}.")
    if (kind := other_kind(path)) not in (None, TORCH_FILE):
        raise InputError(
            f"{option} {path} is {kind}. Give the model's weights, as safetensors or a checkpoint."
        )
    try:
        loaded = _unpickle(path) if kind else safetensors.torch.load_file(path)
    except Exception as error:  # Unpickling fails in many ways.
        raise InputError(f"{option} {path} is damaged, or holds more than weights. {_ADVICE}") from error
    if isinstance(loaded, _Inert):
        raise InputError(f"{option} {path} is a whole pickled model, which is more than weights. {_ADVICE}")
    if isinstance(loaded, Mapping):
        loaded = next((loaded[name] for name in _NESTS if isinstance(loaded.get(name), Mapping)), loaded)
        if found := {name: value for name, value in loaded.items() if isinstance(value, Tensor)}:
            return found
    raise InputError(f"{option} {path} holds no state dict. Save the model's state_dict() in it.")


class _Inert:
    """Stands in for each class or function that a checkpoint names. Whatever it is given, it does nothing."""

    def __new__(cls, *arguments: object) -> "_Inert":
        return object.__new__(cls)

    def __setstate__(self, state: object) -> None:
        pass


class _InertMapping:
    """Stands in for each kind of mapping as a plain one, since torch puts items into no other."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def _unpickle(path: Path) -> object:
    """torch's unpickler for weights, with stand-ins for the callbacks and settings that trainers save."""
    if is_torchscript(path):
        return read_torchscript(path)
    named = serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins: list[Any] = [
        (_InertMapping if name.lower().endswith("dict") else _Inert, name) for name in named
    ]
    with serialization.safe_globals(stand_ins):
        return torch.load(path, "cpu", weights_only=True)
