"""Applying what a file says about its pixels: their orientation and colour profile.

Faulty metadata is ignored, and never costs the image.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from PIL import ExifTags, Image, ImageCms

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_SPACES = {"L": "GRAY", "RGB": "RGB ", "CMYK": "CMYK"}


def orientation(image: Image.Image) -> int:
    """EXIF's number for the turn that the image still needs. Pillow turns a TIFF itself."""
    with suppress(Exception):  # Malformed EXIF fails in many ways.
        if image.format != "TIFF":
            # A PNG's own method would decode the pixels, to look for EXIF behind them.
            return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def upright(image: Image.Image, turn: int) -> Image.Image:
    return image.transpose(_TURNS[turn]) if turn in _TURNS else image


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Convert an image to sRGB, through its ICC `profile` if that suits it.

    The result has mode L or RGB, or RGBA if the image has alpha.
    """
    if image.mode in ("LA", "RGBA"):
        colours = to_srgb(image.convert(image.mode[:-1]), profile).convert("RGB")
        return Image.merge("RGBA", [*colours.split(), image.getchannel("A")])
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        return transform.apply(image).convert("L" if image.mode == "L" else "RGB")
    return image.convert("RGB") if image.mode == "CMYK" else image


def stripped(data: bytes) -> Iterator[bytes]:
    """Yield a PNG or a JPEG with less and less metadata, for when that makes Pillow refuse the file."""
    if data.startswith(b"\x89PNG"):
        chunks, at = [], 8
        while at + 8 <= len(data):
            chunks.append(memoryview(data)[at : (at := at + 12 + struct.unpack_from(">I", data, at)[0])])
        for kept in ((b"eXIf", b"iCCP"), (b"eXIf",), ()):
            yield data[:8] + b"".join(chunk for chunk in chunks if chunk[4:8] in (*_PIXEL_CHUNKS, *kept))
    elif data.startswith(b"\xff\xd8"):
        segments, at = [], 2
        while at + 4 <= len(data) and data[at + 1] != 0xDA:
            segments.append(data[at : (at := at + 2 + struct.unpack_from(">H", data, at + 2)[0])])
        for dropped in (
            {0, *range(3, 14), 15},
            {*range(14), 15},
        ):  # APP1 is EXIF, 2 ICC, 14 the colour model.
            yield b"".join(
                [data[:2], *(part for part in segments if part[1] - 0xE0 not in dropped), data[at:]]
            )


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space == _SPACES[mode]:
            # Without its cache of one pixel, threads can share a transform.
            srgb, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
            return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=flags)
    return None
