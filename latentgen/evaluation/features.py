"""The networks in whose features images are compared. By default, training uses none of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from latentgen import storage
from latentgen.autoencoders.downloads import hub_trouble
from latentgen.autoencoders.timm import PREFIX, pretrained_model
from latentgen.autoencoders.weights import read_weights
from latentgen.config import DEFAULT_FEATURES
from latentgen.errors import InputError, LatentgenError, require
from latentgen.evaluation import dinov2, inception
from latentgen.images.pixels import ImageShape, opaque
from latentgen.progress import first_line
from latentgen.runtime.device import Runtime, batch_scale

INCEPTION = "inception"
DINOV2_LARGE = "dinov2-large"
_DINOV2_SIZES = {DEFAULT_FEATURES: "small", DINOV2_LARGE: "large"}
_DINOV2_SIDE = 224
_BATCH_PIXELS = 1 << 19
_OPTION = "--feature-weights"

Network = Callable[[Tensor], Tensor]


@dataclass
class Features:
    """Turns images in [0, 1] of one `shape` into rows of features. The network loads when it is first needed.

    `weights` is a file to use in place of the download. Inception and DINOv2-large see images at the sizes
    that papers use. Other networks see small images at half of the side that they were trained at.
    """

    name: str
    shape: ImageShape
    runtime: Runtime
    weights: Path | None = None

    def __post_init__(self) -> None:
        self.name = self.name.removeprefix(PREFIX)
        if self.name == INCEPTION:
            require("--features inception", "fid", "torch_fidelity")
        if self.weights and self.name not in (INCEPTION, *_DINOV2_SIZES):
            raise InputError(f"{_OPTION} goes with --features inception, dinov2 or dinov2-large.")

    @cached_property
    def identity(self) -> str:
        """All that decides the features of an image."""
        given = f" {storage.checksum(self._given)}" if self._given else ""
        return f"{self.name} {self.arithmetic}{given}"

    @property
    def arithmetic(self) -> torch.dtype:
        return inception.arithmetic(self.runtime) if self.name == INCEPTION else self.runtime.dtype

    def __str__(self) -> str:
        """The network and how it sees images, as a paper would state them."""
        if self.name == INCEPTION:
            seen = f"Inception (2015) at {inception.SIDE} px, resized as in TensorFlow"
        elif self.name == DINOV2_LARGE:
            seen = f"DINOv2 ViT-L/14 at {_DINOV2_SIDE} px, bicubic"
        elif self.name == DEFAULT_FEATURES:
            seen = f"DINOv2 ViT-S/14 at {self._small_dinov2_side} px, bilinear"
        else:
            seen = f"timm's {Path(self.name).name}, bilinear"
        return f"{seen}, {str(self.arithmetic).removeprefix('torch.')}"

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        network, side = self._network
        size = max(1, int(_BATCH_PIXELS * batch_scale(self.runtime.device)) // side**2)
        parts = opaque(images.to(self.runtime.device)).expand(-1, 3, -1, -1).split(size)
        return torch.cat([network(part).float().cpu() for part in parts])

    @cached_property
    def _given(self) -> dict[str, Tensor] | None:
        return read_weights(self.weights, _OPTION) if self.weights else None

    @cached_property
    def _network(self) -> tuple[Network, int]:
        if self.name == INCEPTION:
            build = partial(inception.build, runtime=self.runtime)
            return self._built(build, inception.published), inception.SIDE
        if size := _DINOV2_SIZES.get(self.name):
            standard = self.name == DINOV2_LARGE
            side = _DINOV2_SIDE if standard else self._small_dinov2_side
            transformer = partial(dinov2.build, size, side=side, offset=standard * dinov2.AUTHORS_OFFSET)
            model = self._built(transformer, partial(dinov2.published, size))
            return for_images(model, side, self.runtime, bicubic=standard), side
        model = pretrained_model(self.name, "--features")
        trained = model.pretrained_cfg["input_size"][-1]
        side = trained if model.pretrained_cfg.get("fixed_input_size") else self._side(trained)
        return for_images(model, side, self.runtime), side

    def _built(self, build: Callable[[dict[str, Tensor]], Any], download: Callable[[], Any]) -> Any:
        if self._given:
            try:
                return build(self._given)
            except (KeyError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"{_OPTION} {self.weights} does not hold the weights of --features {self.name}."
                ) from error
        try:
            weights = download()
        except Exception as error:  # Each HTTP library has its own.
            advice = hub_trouble(error) if self.name != INCEPTION else None
            raise LatentgenError(
                f"Cannot download {self.name}, whose features the scores need. "
                f"{advice or f'Check the network ({first_line(error)}).'} Or give a copy with {_OPTION} FILE."
            ) from error
        return build(weights)

    @property
    def _small_dinov2_side(self) -> int:
        return dinov2.PATCH * round(self._side(_DINOV2_SIDE) / dinov2.PATCH)

    def _side(self, trained: int) -> int:
        return min(trained, max(trained // 2, *self.shape.size))


def for_images(model: Any, side: int, runtime: Runtime, *, bicubic: bool = False) -> Network:
    """A timm model, behind the resizing and normalising that it needs."""
    model = runtime.place(model.eval())
    mean, deviation = (
        torch.tensor(model.pretrained_cfg[name], device=runtime.device).view(-1, 1, 1)
        for name in ("mean", "std")
    )

    def network(images: Tensor) -> Tensor:
        if bicubic:
            images = _resized_like_pillow(images, side)
        else:
            images = functional.interpolate(images, side, mode="bilinear", antialias=True)
        with runtime.autocast():
            return model(((images - mean) / deviation).contiguous(memory_format=torch.channels_last))

    return network


def _resized_like_pillow(images: Tensor, side: int) -> Tensor:
    """Pillow resizes across and then down, and rounds to 8 bits after each."""
    for size in ((images.shape[2], side), (side, side)):
        images = functional.interpolate(images, size, mode="bicubic", antialias=True)
        images = (255 * images).round().clamp(0, 255) / 255
    return images
