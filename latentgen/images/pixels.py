"""Bringing images to the training size, and converting them between bytes and the networks' floats.

Images have 1, 3 or 4 channels, and the fourth is alpha. Networks get the colours multiplied by it, so what is
hidden under a clear pixel never reaches them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from latentgen.images import pixel_art

RGBA = 4
_MODES = {1: "L", 3: "RGB", RGBA: "RGBA"}
_WORDS = {1: "grey", 3: "colour", RGBA: "colour with transparency"}
# A network's alpha is never exact. This near to clear or opaque, it counts as that.
_ALPHA_MARGIN = 0.08


@dataclass(frozen=True)
class ImageShape:
    channels: int
    height: int
    width: int

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def numbers(self) -> int:
        return self.channels * self.height * self.width

    @property
    def has_alpha(self) -> bool:
        return self.channels == RGBA

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {_WORDS[self.channels]}"


def fit(image: Image.Image, shape: ImageShape, *, crisp: bool = False) -> np.ndarray:
    """Resize an image and crop its centre, to uint8 (H, W, C). `crisp` keeps the hard edges of pixel art."""
    if image.size != shape.size:
        scale = max(shape.width / image.width, shape.height / image.height)
        loses_nothing = crisp and pixel_art.block_side(image) * scale > 0.999
        method = Image.Resampling.NEAREST if loses_nothing else Image.Resampling.LANCZOS
        image = ImageOps.fit(image, shape.size, method)
    pixels = np.asarray(image.convert(_MODES[shape.channels])).reshape(shape.height, shape.width, -1)
    return pixels * (pixels[..., 3:] > 0) if shape.has_alpha else pixels


def to_signed(pixels: Tensor) -> Tensor:
    """uint8 (N, H, W, C) to the networks' float (N, C, H, W) in [-1, 1], channels-last."""
    images = pixels / 127.5 - 1
    if pixels.shape[-1] == RGBA:
        images[..., :3] *= pixels[..., 3:] / 255
    return images.permute(0, 3, 1, 2)


def from_signed(images: Tensor) -> Tensor:
    """Convert a decoder's output in [-1, 1] to ordinary images (N, C, H, W) in [0, 1]."""
    if images.shape[1] != RGBA:
        return (images / 2 + 0.5).clamp(0, 1)
    alpha = images[:, 3:] / 2 + 0.5
    colours = images[:, :3] / alpha.clamp(_ALPHA_MARGIN, 1.0) / 2 + 0.5
    return torch.cat([colours, (alpha - _ALPHA_MARGIN) / (1 - 2 * _ALPHA_MARGIN)], 1).clamp(0, 1)


def opaque(images: Tensor, ground: float = 0.5) -> Tensor:
    """Remove any transparency from images in [0, 1], by laying them over a plain grey level, `ground`."""
    return (images[:, :3] - ground) * images[:, 3:] + ground if images.shape[1] == RGBA else images


def to_bytes(images: Tensor) -> np.ndarray:
    """Float (N, C, H, W) in [0, 1] to uint8 (N, H, W, C)."""
    return (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous().cpu().numpy()


def to_image(pixels: np.ndarray) -> Image.Image:
    """uint8 (H, W, C) to a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def over_white(image: Image.Image) -> Image.Image:
    """An image in mode LA or RGBA, as it looks on a white page."""
    page = Image.new(image.mode[:-1], image.size, "white")
    page.paste(image, mask=image)
    return page
