"""Autoencoders from diffusers, which is imported only when one is used."""

from contextlib import AbstractContextManager, nullcontext
from itertools import product
from typing import Any

import torch
from torch import Tensor

from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.convolutions import FastConvolutions
from latentgen.errors import InputError, require
from latentgen.images.pixels import ImageShape
from latentgen.progress import first_line
from latentgen.storage import Header

RAE = "AutoencoderRAE"
_PACKAGE = "diffusers.models.autoencoders."
# A model whose cells are large cannot take the first of these sides.
_PROBED_SIDES = (32, 256)


class Pretrained(Autoencoder):
    """A diffusers model, wrapped as an autoencoder.

    Latents are the model's raw ones: a distribution's mean, with no `scaling_factor` applied.
    `config["cell"]` is the pixels a side for each latent cell. With `config["video"]`, the model takes an
    image as a film of one frame.
    """

    family = "diffusers"
    batch_pixels = 1 << 15

    def __init__(self, shape: ImageShape, config: Header, model: Any = None) -> None:
        super().__init__(shape, config)
        self.model = model_class(config["class"]).from_config(config["model"]) if model is None else model
        self.channels_last = not config.get("video")
        self._convolutions = FastConvolutions()
        self._draws = hasattr(self.model, "decoder_scheduler")
        if self._draws:
            scheduler = self.model.decoder_scheduler
            with torch.device("cpu"):  # Its tables are no weights, so no file would fill them.
                self.model.decoder_scheduler = type(scheduler).from_config(scheduler.config)

    @classmethod
    def wrap(cls, model: Any) -> "Pretrained":
        """Wrap a loaded model, finding by trial how it takes an image. The caller then sets `shape`."""
        name = type(model).__name__
        # Keys with an underscore hold the local path and library version.
        settings = {key: value for key, value in model.config.items() if not key.startswith("_")}
        config = {"class": name, "model": settings} | ({"pixels": [(0, 1)] * 2} if name == RAE else {})
        sides = [side] if (side := only_side(model)) else _PROBED_SIDES
        failures = []
        for side, channels, video in product(sides, (3, 1), (False, True)):
            tried = cls(
                ImageShape(channels, side, side), config | {"channels": channels, "video": video}, model
            )
            images = torch.zeros(1, channels, side, side)
            try:
                with torch.no_grad():
                    latents = tried.encode(images)
                    if latents.ndim == 4 and tried.decode(latents).shape == images.shape:
                        tried.config["cell"] = side // latents.shape[3]
                        return tried
            except Exception as error:  # Models report a wrong shape in many ways.
                failures.append(f" ({first_line(error)})")
        raise InputError(
            f"This {name} does not return a grey or colour image as it was{''.join(failures[:1])}. "
            "Wrap it in a module of your own, and give --autoencoder FILE.py:FUNCTION."
        )

    @property
    def channels(self) -> int:
        """How many channels the model takes. Files of format 1 leave it to the model's own settings."""
        settings = self.model.config
        return self.config.get("channels") or settings.get("in_channels") or settings.num_channels

    def _encode(self, images: Tensor) -> Tensor:
        with self._fast():
            output = self.model.encode(self._as_input(images), return_dict=False)[0]
        return self._as_output(output if isinstance(output, Tensor) else output.mode())

    def _decode(self, latents: Tensor) -> Tensor:
        # A decoder that draws noise always gets the same, so that a seed keeps its images.
        options = {"generator": torch.Generator().manual_seed(0)} if self._draws else {}
        with self._fast():
            return self._as_output(self.model.decode(self._as_input(latents), **options).sample)

    def _as_input(self, batch: Tensor) -> Tensor:
        if self.config.get("video"):
            return batch.contiguous()[:, :, None]
        return batch.contiguous() if self.config["class"] == RAE else batch

    def _as_output(self, batch: Tensor) -> Tensor:
        return batch.squeeze(2) if self.config.get("video") else batch

    def _fast(self) -> AbstractContextManager[object]:
        """Use the faster convolutions, unless gradients are needed or a graph is being exported."""
        return (
            nullcontext() if torch.is_grad_enabled() or torch.compiler.is_compiling() else self._convolutions
        )

    def drop_encoder(self) -> None:
        """Leave an empty encoder, since a video model counts its encoder's layers even to decode."""
        self.model.encoder = torch.nn.Identity()
        self.model.quant_conv = None


def only_side(model: Any) -> int | None:
    """The side of the images, for a model that decodes to one size whatever it is given."""
    return getattr(model, "decoder_image_size", None)


def model_class(name: object) -> Any:
    """Look up a diffusers autoencoder class by `name`. That can come from a file, so all else is refused."""
    if name == RAE:
        require(RAE, "rae", "transformers")
    import diffusers

    if (found := getattr(diffusers.models, str(name), None)) is None:
        raise InputError(
            f"The model is a {name}, which diffusers {diffusers.__version__} does not have. "
            "If it is a new autoencoder, run `pip install -U diffusers`."
        )
    if not getattr(found, "__module__", "").startswith(_PACKAGE):
        raise InputError(f"The model is a {name}, which is not an autoencoder. Check --subfolder.")
    return found
