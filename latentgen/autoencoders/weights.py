"""Reading a user's file of weights, without running any code that it holds."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from latentgen.errors import InputError

# Where training scripts put the model in a checkpoint.
_NESTS = ("state_dict", "model_state_dict", "model", "autoencoder", "vae", "net")


def read_weights(path: Path, option: str) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"{option}: there is no file {path}.")
    try:
        if path.suffix in (".safetensors", ".sft"):
            loaded: object = safetensors.torch.load_file(path)
        else:
            loaded = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # Unpickling fails in many ways.
        raise InputError(
            f"{option} {path} is damaged, or holds more than weights. Save the model's state_dict() alone, "
            "with safetensors or torch.save."
        ) from error
    if isinstance(loaded, Mapping):
        loaded = next((loaded[name] for name in _NESTS if isinstance(loaded.get(name), Mapping)), loaded)
        if found := {name: value for name, value in loaded.items() if isinstance(value, Tensor)}:
            return found
    raise InputError(f"{option} {path} holds no state dict. Save the model's state_dict() in it.")
