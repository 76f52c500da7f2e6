"""Images at the training size, as arrays and as tensors."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor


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

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {'grey' if self.channels == 1 else 'colour'}"


def fit(image: Image.Image, shape: ImageShape) -> np.ndarray:
    """Resize a flattened image with antialiasing and crop its centre. Returns uint8 (H, W, C)."""
    if image.size != shape.size:
        image = ImageOps.fit(image, shape.size, Image.Resampling.LANCZOS)
    image = image.convert("L" if shape.channels == 1 else "RGB")
    return np.asarray(image).reshape(shape.height, shape.width, shape.channels)


def to_signed(pixels: Tensor) -> Tensor:
    """uint8 (N, H, W, C) to the networks' float (N, C, H, W) in [-1, 1], channels-last."""
    return (pixels / 127.5 - 1).permute(0, 3, 1, 2)


def to_bytes(images: Tensor) -> np.ndarray:
    """Float (N, C, H, W) in [0, 1] to uint8 (N, H, W, C)."""
    return (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous().cpu().numpy()


def to_image(pixels: np.ndarray) -> Image.Image:
    """uint8 (H, W, C) to a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
