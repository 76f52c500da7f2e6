"""Which autoencoder the user asked for, and how to recognise it again."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from latentgen.autoencoders import local, pythae, timm
from latentgen.autoencoders.weights import read_weights
from latentgen.config import Range
from latentgen.errors import InputError
from latentgen.sampling.location import file_in
from latentgen.storage import is_ours
from latentgen.workdir.folder import Workdir

BUILTIN = "builtin"
Kind = Literal["builtin", "timm", "local", "reused", "pythae", "diffusers"]
_APPLIES_TO = {
    "revision": ("diffusers",),
    "subfolder": ("diffusers",),
    "variant": ("diffusers",),
    "weights": ("local",),
    "encoder_weights": ("local",),
    "decoder_weights": ("local",),
    "pixel_range": ("local", "pythae", "diffusers"),
}


@dataclass(frozen=True)
class Choice:
    """The autoencoder that the user asked for: `--autoencoder`, and the options that qualify it."""

    spec: str
    revision: str | None = None
    subfolder: str | None = None
    variant: str | None = None
    weights: Path | None = None
    pixel_range: Range | None = None
    encoder_weights: Path | None = None
    decoder_weights: Path | None = None

    def __post_init__(self) -> None:
        for option, kinds in _APPLIES_TO.items():
            if getattr(self, option) is not None and self.kind not in kinds:
                raise InputError(
                    f"--{option.replace('_', '-')} applies to a {' or '.join(kinds)} autoencoder, "
                    f"and {self.spec} is not one. Drop it."
                )
        if (self.encoder_weights is None) != (self.decoder_weights is None) or (
            self.weights and self.encoder_weights
        ):
            raise InputError("Give either --weights, or both --encoder-weights and --decoder-weights.")

    @cached_property
    def kind(self) -> Kind:
        if self.spec == BUILTIN:
            return "builtin"
        if self.spec.startswith(timm.PREFIX):
            return "timm"
        if local.is_callable_spec(self.spec):
            return "local"
        if pythae.is_saved_model(self.path):
            return "pythae"
        return "reused" if Workdir(self.path).exists or is_ours(file_in(self.path)) else "diffusers"

    @property
    def path(self) -> Path:
        return Path(self.spec).expanduser()

    @cached_property
    def module(self) -> nn.Module:
        """The model that the user's own callable builds, with any `weights` loaded into it."""
        model = local.build(self.spec)
        if self.weights:
            local.load_weights(model, read_weights(self.weights, "--weights"), self.weights)
        if self.encoder_weights and self.decoder_weights:
            local.load_halves(model, {"encoder": self.encoder_weights, "decoder": self.decoder_weights})
        return model

    def identify(self) -> tuple[str, str | None]:
        """Return a name and a hash, by which a later command recognises this autoencoder.

        The hash is of its content, so moving it changes nothing. It is None for what is not on this machine.
        """
        if self.kind == "local":
            digest = hashlib.sha256()
            for name, tensor in self.module.state_dict().items():
                if isinstance(tensor, torch.Tensor):
                    digest.update(name.encode())
                    digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
            return local.absolute(self.spec), digest.hexdigest()
        qualifiers = "".join(
            f" --{option} {value}"
            for option in ("revision", "subfolder", "variant")
            if (value := getattr(self, option))
        )
        if self.kind in ("builtin", "timm") or not self.path.exists():
            return self.spec + qualifiers, None
        return f"{self.path.resolve()}{qualifiers}", _hash_files(self._files()) + qualifiers

    def _files(self) -> list[Path]:
        if (file := file_in(self.path)).is_file():
            return [file]
        if (other := Workdir(self.path)).autoencoder_file.exists():
            return [other.autoencoder_file]
        if self.kind == "pythae":
            return [self.path / pythae.WEIGHTS]
        folder = inner if (inner := self.path / (self.subfolder or "vae")).is_dir() else self.path
        return sorted(file for file in folder.iterdir() if file.suffix in (".json", ".safetensors", ".bin"))


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
