"""Autoencoders from diffusers, which is imported only when one is used."""

from pathlib import Path
from typing import Any

from torch import Tensor

from latentgen.autoencoders.contract import Autoencoder
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.storage import Header

_CLASSES = ("AutoencoderKL", "AutoencoderTiny", "VQModel")
# Below 16 latent cells a side, these models garble even a plain reconstruction.
_LEAST_CELLS = 16


class Pretrained(Autoencoder):
    """Latents are the model's raw ones: a distribution's mean, with no `scaling_factor` applied."""

    family = "diffusers"
    batch_pixels = 1 << 15

    def __init__(self, shape: ImageShape, config: Header, model: Any = None) -> None:
        super().__init__(shape, config)
        self.model = _model_class(config["class"]).from_config(config["model"]) if model is None else model

    @classmethod
    def wrap(cls, model: Any, shape: ImageShape) -> "Pretrained":
        if shape.height % (cell := cell_size(model)) or shape.width % cell:
            nearest = "x".join(str(max(1, round(side / cell)) * cell) for side in shape.size)
            raise InputError(
                f"This autoencoder needs sides that are multiples of {cell}. Use --size {nearest}."
            )
        # Keys with an underscore hold the local path and library version.
        settings = {name: value for name, value in model.config.items() if not name.startswith("_")}
        return cls(shape, {"class": type(model).__name__, "model": settings}, model)

    @property
    def latent_shape(self) -> tuple[int, ...]:
        cell = cell_size(self.model)
        channels = self.model.config.get("vq_embed_dim") or self.model.config.latent_channels
        return channels, self.shape.height // cell, self.shape.width // cell

    def encode(self, images: Tensor) -> Tensor:
        if (channels := self.model.config.in_channels) != images.shape[1]:
            images = images.expand(-1, channels, -1, -1)
        output = self.model.encode(images)
        return output.latent_dist.mode() if "latent_dist" in output else output.latents

    def decode(self, latents: Tensor) -> Tensor:
        images = self.model.decode(latents).sample
        return images.mean(1, keepdim=True) if self.shape.channels == 1 else images

    def drop_encoder(self) -> None:
        self.model.encoder = self.model.quant_conv = None


def cell_size(model: Any) -> int:
    """Pixels a side for each latent cell."""
    blocks = model.config.get("encoder_block_out_channels") or model.config.block_out_channels
    return 2 ** (len(blocks) - 1)


def least_side(model: Any) -> int:
    return _LEAST_CELLS * cell_size(model)


def fetch(spec: str) -> Any:
    """Load a model from a Hub id or a folder, or from the `vae` subfolder of either."""
    from diffusers import AutoencoderKL

    looks_local = spec.startswith((".", "/", "~")) or spec.count("/") != 1 or ":" in spec
    if not Path(spec).is_dir() and (looks_local or Path(spec).exists()):
        raise InputError(
            f"--autoencoder {spec} is not `builtin`, a Hub id such as stabilityai/sd-vae-ft-mse, "
            "or a folder that holds a diffusers autoencoder."
        )
    failures = []
    for subfolder in (None, "vae"):
        try:
            config = AutoencoderKL.load_config(spec, subfolder=subfolder)
            model, report = _model_class(config.get("_class_name")).from_pretrained(
                spec, subfolder=subfolder, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            failures.append(str(error).splitlines()[0])
            continue
        if missing := report["missing_keys"]:
            raise InputError(f"--autoencoder {spec} lacks {len(missing)} weights, such as {min(missing)}.")
        return model.eval().requires_grad_(False)
    raise InputError(f"Cannot load --autoencoder {spec}. Check its name and the network. ({failures[0]})")


def _model_class(name: object) -> Any:
    if name not in _CLASSES:
        raise InputError(
            f"The autoencoder is a {name}. Use one of these diffusers classes: {', '.join(_CLASSES)}."
        )
    import diffusers

    return getattr(diffusers, str(name))
