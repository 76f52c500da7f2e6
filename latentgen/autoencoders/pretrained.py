"""Autoencoders from diffusers, which is imported only when one is used."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.convolutions import FastConvolutions
from latentgen.errors import InputError, require
from latentgen.images.pixels import ImageShape
from latentgen.storage import Header

RAE = "AutoencoderRAE"
#: Each class, and the setting that lists its encoder's levels.
_LEVELS = {
    "AutoencoderKL": "block_out_channels",
    "AutoencoderTiny": "encoder_block_out_channels",
    "VQModel": "block_out_channels",
    "AutoencoderDC": "encoder_block_out_channels",
    "AsymmetricAutoencoderKL": "down_block_out_channels",
    "AutoencoderKLFlux2": "block_out_channels",
    RAE: "",
}


class Pretrained(Autoencoder):
    """Latents are the model's raw ones: a distribution's mean, with no `scaling_factor` applied."""

    family = "diffusers"
    batch_pixels = 1 << 15

    def __init__(self, shape: ImageShape, config: Header, model: Any = None) -> None:
        super().__init__(shape, config)
        self.model = model_class(config["class"]).from_config(config["model"]) if model is None else model
        self._convolutions = FastConvolutions()

    @classmethod
    def wrap(cls, model: Any, shape: ImageShape) -> "Pretrained":
        # Keys with an underscore hold the local path and library version.
        settings = {name: value for name, value in model.config.items() if not name.startswith("_")}
        config = {"class": type(model).__name__, "model": settings}
        return cls(shape, config | ({"pixels": [(0, 1)] * 2} if config["class"] == RAE else {}), model)

    @property
    def channels(self) -> int:
        return model_channels(self.model)

    def _encode(self, images: Tensor) -> Tensor:
        with self._fast():
            output = self.model.encode(images, return_dict=False)[0]
        return output if isinstance(output, Tensor) else output.mode()

    def _decode(self, latents: Tensor) -> Tensor:
        with self._fast():
            return self.model.decode(latents.contiguous() if self.config["class"] == RAE else latents).sample

    def _fast(self) -> AbstractContextManager[object]:
        """An exported graph keeps the plain convolutions."""
        return (
            nullcontext() if torch.is_grad_enabled() or torch.compiler.is_compiling() else self._convolutions
        )

    def drop_encoder(self) -> None:
        self.model.encoder = self.model.quant_conv = None


def model_channels(model: Any) -> int:
    return model.config.get("in_channels") or model.config.num_channels


def cell_size(model: Any) -> int:
    """Pixels a side for each latent cell."""
    levels = _LEVELS[type(model).__name__]
    return 2 ** (len(model.config[levels]) - 1) if levels else model.config.patch_size


def only_side(model: Any) -> int | None:
    """The side of the images, for a model that decodes to one size whatever it is given."""
    return getattr(model, "decoder_image_size", None)


def model_class(name: object) -> Any:
    if name not in list(_LEVELS):
        raise InputError(
            f"The autoencoder is a {name}. Use one of these diffusers classes: {', '.join(_LEVELS)}."
        )
    if name == RAE:
        require(RAE, "rae", "transformers")
    import diffusers

    if not hasattr(diffusers, str(name)):
        raise InputError(f"diffusers {diffusers.__version__} has no {name}. Run `pip install -U diffusers`.")
    return getattr(diffusers, str(name))
