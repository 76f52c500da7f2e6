"""Frozen autoencoders behind one contract, and their stored form."""

from collections.abc import Callable, Mapping
from dataclasses import asdict

import torch
from torch import Tensor

from latentgen.autoencoders.builtin import Builtin
from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.pretrained import Pretrained
from latentgen.errors import LatentgenError
from latentgen.images.pixels import ImageShape
from latentgen.runtime import Runtime
from latentgen.storage import Header

__all__ = ["Autoencoder", "Builtin", "Pretrained", "decode", "describe", "encode", "rebuild"]

_FAMILIES: dict[str, type[Builtin] | type[Pretrained]] = {"builtin": Builtin, "diffusers": Pretrained}


def describe(autoencoder: Autoencoder) -> Header:
    """All that `rebuild` needs besides the weights."""
    return {"family": autoencoder.family, "shape": asdict(autoencoder.shape), "config": autoencoder.config}


def rebuild(description: Header, weights: Mapping[str, Tensor], *, encoder: bool) -> Autoencoder:
    """Make a frozen autoencoder, or only its decoding half, around the given weights."""
    with torch.device("meta"):  # Nothing is allocated until the weights are known to fit.
        autoencoder = _FAMILIES[description["family"]](
            ImageShape(**description["shape"]), description["config"]
        )
    if not encoder:
        autoencoder.drop_encoder()
    needed = autoencoder.state_dict()
    autoencoder.load_state_dict({name: weights[name].clone() for name in needed}, assign=True)
    return autoencoder.eval().requires_grad_(False)


def encode(autoencoder: Autoencoder, images: Tensor, runtime: Runtime) -> Tensor:
    """Any number of images in [-1, 1] to float32 latents."""
    return _in_batches(autoencoder.encode, images, autoencoder.batch_size(), runtime)


def decode(autoencoder: Autoencoder, latents: Tensor, runtime: Runtime) -> Tensor:
    """Any number of latents to float32 images in [0, 1]."""
    images = _in_batches(autoencoder.decode, latents, autoencoder.batch_size(), runtime)
    return (images / 2 + 0.5).clamp(0, 1)


@torch.no_grad()
def _in_batches(half: Callable[[Tensor], Tensor], inputs: Tensor, batch: int, runtime: Runtime) -> Tensor:
    with runtime.autocast():
        outputs = torch.cat([half(part.to(runtime.device)).float() for part in inputs.split(batch)])
    if not outputs.isfinite().all():
        raise LatentgenError(
            "The autoencoder gave NaN or infinite values. Check it, or try --precision fp32."
        )
    return outputs
