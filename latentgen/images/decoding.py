"""An image file to the pixels that a person sees in it."""

import io
import struct
from typing import IO, Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageOps

from latentgen.config import MAX_SOURCE_PIXELS

BACKGROUND = "white"
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_FEW_GREYS = {"L;2": 85, "L;4": 17}

pi_heif.register_heif_opener()


def open_image(file: str | IO[bytes]) -> Image.Image:
    """Read the header alone."""
    try:
        image = Image.open(file, formats=_FORMATS)
    except (Image.UnidentifiedImageError, struct.error):
        raise ValueError("not an image") from None
    except Image.DecompressionBombError:
        raise ValueError(f"it is past the limit of {MAX_SOURCE_PIXELS:,} pixels") from None
    if image.width * image.height > MAX_SOURCE_PIXELS:
        image.close()
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_SOURCE_PIXELS:,} pixels")
    return image


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height after the EXIF rotation, which Pillow has already applied to a TIFF's size."""
    turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if turned else image.size


def flatten(image: Image.Image, longest_needed: int) -> Image.Image:
    """Decode to an upright, opaque, 8-bit image in mode L or RGB.

    A JPEG is decoded at reduced scale where that still leaves `longest_needed` pixels on each side.
    """
    image.draft(None, (longest_needed, longest_needed))
    packing = _packing(image)
    if packing[:-1] in ("RGB;16", "RGBA;16"):
        image = _from_deep_colour(image)
    elif packing in _FEW_GREYS and image.info.get("transparency", 255) * _FEW_GREYS[packing] <= 255:
        image.info["transparency"] *= _FEW_GREYS[packing]  # Pillow scales the pixels to 8 bits, but not this.
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _DEEP_MODES:
        return _from_deep_grey(image)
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


def white_level(peak: float, *, integer: bool) -> float:
    """The value that means white: the smallest usual full scale that holds `peak`."""
    if not integer and peak < 32:  # Resampling overshoots 1 a little, and high dynamic range a lot.
        return 1.0 if peak <= 1.5 else peak
    return next((2.0**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits), peak)


def _packing(image: Image.Image) -> str:
    """Pillow's name for how a PNG or TIFF that it has not yet decoded lays out its samples."""
    if image.format not in ("PNG", "TIFF") or not (tiles := getattr(image, "tile", None)):
        return ""
    return tiles[0].args if image.format == "PNG" else tiles[0].args[0]


def _from_deep_grey(image: Image.Image) -> Image.Image:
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


def _from_deep_colour(image: Any) -> Image.Image:
    """Pillow keeps each sample's high byte, which is nearly black for 12 bits in a 16-bit file.

    Decoding again in the other byte order gives the low one.
    """
    packing = _packing(image)
    swapped = packing[:-1] + _OTHER_BYTE_ORDER[packing[-1]]
    image.fp.seek(0)
    again: Any = open_image(io.BytesIO(image.fp.read()))
    again.tile = [
        tile._replace(args=swapped if image.format == "PNG" else (swapped, *tile.args[1:]))
        for tile in again.tile
    ]
    high, low = (np.asarray(ImageOps.exif_transpose(half), np.uint16) for half in (image, again))
    values = high << 8 | low
    white = white_level(float(values[..., :3].max()), integer=True)
    pixels = (values * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
    if values.shape[2] == 4:
        pixels[..., 3] = values[..., 3] * (255 / max(white, values[..., 3].max())) + 0.5
    elif hidden := image.info.get("transparency"):
        pixels[(values == hidden).all(2)] = 255
    return Image.fromarray(pixels)
