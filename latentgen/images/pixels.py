"""One decoded image to the pixels that a person sees in it, at the training size."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageOps
from torch import Tensor

from latentgen.config import MAX_SOURCE_PIXELS

BACKGROUND = "white"
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")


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


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height after the EXIF rotation."""
    turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if turned else image.size


def flatten(image: Image.Image, longest_needed: int) -> Image.Image:
    """Decode to an upright, opaque, 8-bit image in mode L or RGB.

    A JPEG is decoded at reduced scale where that still leaves `longest_needed` pixels on each side.
    """
    if image.width * image.height > MAX_SOURCE_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_SOURCE_PIXELS:,} pixels")
    image.draft(None, (longest_needed, longest_needed))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _DEEP_MODES:
        return _from_deep(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def is_grey(image: Image.Image) -> bool:
    """Whether a flattened image has no colour, to within what lossy coding adds."""
    if image.mode == "L":
        return True
    return int(np.asarray(ImageChops.difference(image, image.convert("L").convert("RGB"))).max()) <= 3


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


def white_level(peak: float, *, integer: bool) -> float:
    """The value that means white: the smallest usual full scale that holds `peak`."""
    if not integer and peak < 32:  # Resampling overshoots 1 a little, and high dynamic range a lot.
        return 1.0 if peak <= 1.5 else peak
    return next((2.0**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits), peak)


def _from_deep(image: Image.Image) -> Image.Image:
    """Pillow would clip these at 255. Cameras often put 10 to 14 bits in a 16-bit file."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    white = white_level(float(values.max()), integer=image.mode != "F")
    black = min(float(values.min()), 0.0)
    if black < 0:  # Signed data, such as a CT slice, has no usual full scale.
        white = max(float(values.max()), -black)
    grey = ((values - black) * (255 / (white - black))).clip(0, 255).round().astype(np.uint8)
    if isinstance(hidden := image.info.get("transparency"), int):
        grey[values == hidden] = 255
    return Image.fromarray(grey)
