"""Frozen autoencoders of every family behind one interface, and how to store, rebuild and run them."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict

import torch
from torch import Tensor

from latentgen.autoencoders.builtin import Builtin
from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.local import Local, Sealed
from latentgen.autoencoders.pretrained import Pretrained
from latentgen.autoencoders.pythae import Pythae
from latentgen.autoencoders.timm import Timm
from latentgen.config import MAX_DECODED_SIDE
from latentgen.errors import LatentgenError
from latentgen.images.pixels import RGBA, ImageShape, from_signed
from latentgen.networks.empty import within_weights
from latentgen.runtime.device import Runtime, is_out_of_memory
from latentgen.storage import Header

__all__ = [
    "TRAINED_HERE",
    "Autoencoder",
    "Builtin",
    "Local",
    "Pretrained",
    "Sealed",
    "Timm",
    "check_decodes",
    "decode",
    "describe",
    "encode",
    "rebuild",
]

#: The families whose decoder latentgen trains, and so knows to be small and to give gradients.
TRAINED_HERE = (Builtin.family, Timm.family)
_FAMILIES: dict[str, Callable[[ImageShape, Header], Autoencoder]] = {
    kind.family: kind for kind in (Builtin, Pretrained, Pythae, Timm)
}


def describe(autoencoder: Autoencoder) -> Header:
    """Describe an autoencoder for a file's header: all that `rebuild` needs besides the weights."""
    return {"family": autoencoder.family, "shape": asdict(autoencoder.shape), "config": autoencoder.config}


def rebuild(description: Header, weights: Mapping[str, Tensor], *, encoder: bool) -> Autoencoder:
    """Make a frozen autoencoder, or only its decoding half, around the given weights."""
    shape, config = ImageShape(**description["shape"]), description["config"]
    sides = all(type(side) is int and 0 < side <= MAX_DECODED_SIDE for side in shape.size)
    if not sides or shape.channels not in (1, 3, RGBA):
        raise ValueError("an impossible image shape")
    if description["family"] == Local.family:
        return Sealed(shape, config, weights)
    with within_weights(len(weights)):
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


def check_decodes(autoencoder: Autoencoder, latent_shape: tuple[int, ...]) -> None:
    """Check a file's header: raise ValueError if its decoder is for latents of another shape.

    A grid decoder's weights fit any size, so they alone do not show a header's sizes to be wrong.
    """
    if isinstance(autoencoder, Builtin) and autoencoder.latent_shape != latent_shape:
        raise ValueError("the decoder takes another shape of latent")


def encode(autoencoder: Autoencoder, images: Tensor, runtime: Runtime) -> Tensor:
    """Any number of images in [-1, 1] to float32 latents."""
    return _in_batches(autoencoder, autoencoder.encode, images, runtime)


def decode(autoencoder: Autoencoder, latents: Tensor, runtime: Runtime) -> Tensor:
    """Any number of latents to float32 images in [0, 1]."""
    return from_signed(_in_batches(autoencoder, autoencoder.decode, latents, runtime))


@torch.no_grad()
def _in_batches(
    autoencoder: Autoencoder, half: Callable[[Tensor], Tensor], inputs: Tensor, runtime: Runtime
) -> Tensor:
    """Run one `half` of the autoencoder in batches, and again in float32 if reduced precision overflows."""
    for reduced in (False,) if autoencoder.config.get("float32") else (True, False):
        with runtime.autocast() if reduced else nullcontext():
            outputs = _within_memory(autoencoder, half, inputs, runtime)
        if outputs.isfinite().all():
            return outputs
    raise LatentgenError("The autoencoder gave NaN or infinite values. Check its weights.")


def _within_memory(
    autoencoder: Autoencoder, half: Callable[[Tensor], Tensor], inputs: Tensor, runtime: Runtime
) -> Tensor:
    while True:
        size = autoencoder.batch_size()
        try:
            return torch.cat([half(part.to(runtime.device)).float() for part in inputs.split(size)])
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise LatentgenError(
                    f"One image does not fit in the memory of {runtime.device}. Use --device cpu."
                ) from error
            autoencoder.shrink_batch()
