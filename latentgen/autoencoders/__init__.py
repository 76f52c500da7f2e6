"""Frozen autoencoders behind one contract, and their stored form."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict

import torch
from torch import Tensor

from latentgen.autoencoders.builtin import Builtin
from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.local import Local, Sealed
from latentgen.autoencoders.pretrained import Pretrained
from latentgen.autoencoders.timm import Timm
from latentgen.errors import LatentgenError
from latentgen.images.pixels import ImageShape
from latentgen.runtime import Runtime
from latentgen.storage import Header

__all__ = [
    "Autoencoder",
    "Builtin",
    "Local",
    "Pretrained",
    "Sealed",
    "Timm",
    "decode",
    "describe",
    "encode",
    "rebuild",
]

_FAMILIES: dict[str, type[Builtin] | type[Pretrained]] = {
    kind.family: kind for kind in (Builtin, Pretrained, Timm)
}


def describe(autoencoder: Autoencoder) -> Header:
    """All that `rebuild` needs besides the weights."""
    return {"family": autoencoder.family, "shape": asdict(autoencoder.shape), "config": autoencoder.config}


def rebuild(description: Header, weights: Mapping[str, Tensor], *, encoder: bool) -> Autoencoder:
    """Make a frozen autoencoder, or only its decoding half, around the given weights."""
    shape, config = ImageShape(**description["shape"]), description["config"]
    if description["family"] == Local.family:
        return Sealed(shape, config, weights)
    with torch.device("meta"):  # Nothing is allocated until the weights are known to fit.
        autoencoder = _FAMILIES[description["family"]](shape, config)
    if not encoder:
        autoencoder.drop_encoder()
    elif isinstance(autoencoder, Timm):
        autoencoder.backbone = autoencoder.make_backbone()
    for name, empty in autoencoder.stored().items():
        if (tensor := weights[name].clone()).shape != empty.shape:
            raise ValueError(f"{name} has the wrong shape")
        owner, _, leaf = name.rpartition(".")
        tensor = tensor.to(empty.dtype)
        is_parameter = isinstance(empty, torch.nn.Parameter)
        setattr(
            autoencoder.get_submodule(owner),
            leaf,
            torch.nn.Parameter(tensor, False) if is_parameter else tensor,
        )
    return autoencoder.eval()


def encode(autoencoder: Autoencoder, images: Tensor, runtime: Runtime) -> Tensor:
    """Any number of images in [-1, 1] to float32 latents."""
    return _in_batches(autoencoder, autoencoder.encode, images, runtime)


def decode(autoencoder: Autoencoder, latents: Tensor, runtime: Runtime) -> Tensor:
    """Any number of latents to float32 images in [0, 1]."""
    return (_in_batches(autoencoder, autoencoder.decode, latents, runtime) / 2 + 0.5).clamp(0, 1)


@torch.no_grad()
def _in_batches(
    autoencoder: Autoencoder, half: Callable[[Tensor], Tensor], inputs: Tensor, runtime: Runtime
) -> Tensor:
    """Values that overflow in reduced precision are computed again in float32."""
    for precision in (
        [nullcontext()] if autoencoder.config.get("float32") else [runtime.autocast(), nullcontext()]
    ):
        with precision:
            parts = inputs.split(autoencoder.batch_size())
            outputs = torch.cat([half(part.to(runtime.device)).float() for part in parts])
        if outputs.isfinite().all():
            return outputs
    raise LatentgenError("The autoencoder gave NaN or infinite values. Check its weights.")
