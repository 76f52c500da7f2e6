"""Decoding an image file into the pixels that a person sees in it."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import IO, TypeVar

import numpy as np
from PIL import Image, ImageChops

from latentgen.config import MAX_SOURCE_BYTES, MAX_SOURCE_PIXELS, Range
from latentgen.images import deep, levels, metadata, pixels
from latentgen.images.deep import Deep
from latentgen.storage import PLACEHOLDERS, kind_of

T = TypeVar("T")
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FEW_GREYS = {"L;2": 85, "L;4": 17}

# Blocks this large go back to the system when they are freed. Smaller ones stay with each reading thread.
Image.core.set_block_size(64 << 20)


@dataclass(frozen=True)
class Picture:
    """One image of any format, whose header has been read and whose pixels are decoded on demand.

    `paged` says that its file has further pages or frames.
    """

    image: Image.Image | Deep
    paged: bool = False

    @property
    def depth(self) -> str:
        return levels.depth_of(self.image.dtype) if isinstance(self.image, Deep) else levels.BYTES

    @property
    def upright_size(self) -> tuple[int, int]:
        width, height = self.image.size
        return (height, width) if self._orientation() in (5, 6, 7, 8) else (width, height)

    @property
    def saved_as(self) -> str:
        """Describe how the file was saved, to tell a re-saved copy from a merely similar picture.

        It gives the format, size and JPEG quality, one of which changes when a picture is saved again.
        """
        return repr((self.image.format, self.image.size, getattr(self.image, "quantization", None)))

    @property
    def memory(self) -> int:
        """About how many bytes decoding takes."""
        image = self.image
        area = image.size[0] * image.size[1]
        if isinstance(image, Deep):
            return area * (12 + image.bands * image.dtype.itemsize)
        return area * (1 if image.format in ("JPEG", "MPO") and "progressive" not in image.info else 8)

    def extent(self) -> Range | None:
        """The range of its stored values, from which a set's black and white are chosen."""
        if isinstance(self.image, Deep):
            return self.image.extent()
        values = np.asarray(self.flatten(32, (0, 255)))
        return float(values.min()), float(values.max())

    @property
    def may_be_clear(self) -> bool:
        """Whether its header allows for transparency."""
        return isinstance(self.image, Deep) or self.image.has_transparency_data

    def is_grey(self, scale: Range | None) -> bool:
        """Whether it has no colour, to within what lossy coding adds."""
        if (
            len(self.image.colours if isinstance(self.image, Deep) else self.image.mode.replace("P", "RGB"))
            == 1
        ):
            return True
        flat = self.flatten(32, scale).convert("RGB")
        return int(np.asarray(ImageChops.difference(flat, flat.convert("L").convert("RGB"))).max()) <= 3

    def flatten(self, longest_needed: int, scale: Range | None = None, *, alpha: bool = False) -> Image.Image:
        """Decode to an upright, 8-bit sRGB image in mode L or RGB.

        `scale` gives the stored values that mean black and white. Without it, an image of more than 8 bits
        gets a scale from its own values. Transparency is laid over white or, with `alpha`, kept in mode RGBA.
        A large image comes back smaller, with at least `longest_needed` pixels on each side.
        """
        if isinstance(image := self.image, Deep):
            image = image.to_image(scale or self._own_scale())
            return self._finished(image, longest_needed, alpha=alpha)
        image.draft(None, (longest_needed, longest_needed))
        packing = deep.png_packing(image)
        if packing in _FEW_GREYS and image.info.get("transparency", 255) * _FEW_GREYS[packing] <= 255:
            image.info["transparency"] *= _FEW_GREYS[packing]  # Pillow scales the pixels, but not this.
        image.load()
        if scale not in (None, (0, 255)) and image.mode in ("L", "LA", "RGB", "RGBA"):
            colours, plain = len(image.mode.removesuffix("A")), list(range(256))
            table = levels.scale(np.array(plain), scale).tolist() * colours
            image = image.point(table + plain * (len(image.mode) - colours))
        return self._finished(image, longest_needed, alpha=alpha)

    def release(self) -> None:
        """Free the decoded pixels now, and leave the file open."""
        if not isinstance(self.image, Deep):
            self.image.im = None  # type: ignore[assignment]

    def _own_scale(self) -> Range:
        return (0, 255) if self.depth == levels.BYTES else levels.choose(self.extent() or (0, 0), self.depth)

    def _finished(self, image: Image.Image, longest_needed: int, *, alpha: bool) -> Image.Image:
        profile = image.info.get("icc_profile")
        if image.has_transparency_data:
            image = image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
            image = image if alpha else pixels.over_white(image)
        elif image.mode not in ("L", "RGB", "CMYK"):
            image = image.convert("RGB")
        if (factor := min(image.size) // max(1024, 2 * longest_needed)) > 1:
            image = image.reduce(factor)
        return metadata.upright(metadata.to_srgb(image, profile), self._orientation())

    def _orientation(self) -> int:
        if isinstance(self.image, Deep):
            return self.image.info["orientation"]
        return metadata.orientation(self.image)


def may_be_deep(start: bytes) -> bool:
    """Whether a file whose first bytes are `start` could hold more than 8 bits a sample."""
    if start.startswith(b"\x89PNG"):
        return start[24:25] == b"\x10"
    return start.startswith((*_TIFF, b"P", b"\0\0\0\x0cjP", b"\xff\x4f"))


def with_picture(file: IO[bytes], bands: tuple[int, ...] | None, job: Callable[[Picture], T]) -> T:
    """Open the picture in a file and run `job` on it. If that fails, try again with less metadata."""
    try:
        return job(_open(file, bands))
    except (ValueError, OSError, SyntaxError):
        file.seek(0)
        for data in metadata.stripped(file.read()):
            with suppress(ValueError, OSError, SyntaxError):
                return job(_open(io.BytesIO(data), bands))
        raise


@cache
def _boxed_formats() -> tuple[str, ...]:
    """AVIF and HEIF files start alike. HEIF's compiled library is loaded only for such a file."""
    import pi_heif

    pi_heif.register_heif_opener()
    return "AVIF", "HEIF"


def _open(file: IO[bytes], bands: tuple[int, ...] | None) -> Picture:
    if (kind := kind_of(start := file.read(64))) in PLACEHOLDERS:
        raise ValueError(f"it is {kind}")
    tiff, found, paged = start.startswith(_TIFF), None, False
    file.seek(0)
    if tiff:
        found, paged = deep.from_tiff(file, bands)
    if found is None:
        try:
            image = Image.open(file, formats=_boxed_formats() if start[4:8] == b"ftyp" else _FORMATS)
        except (Image.UnidentifiedImageError, struct.error):
            raise ValueError(
                "a kind of TIFF that latentgen cannot read" if tiff else "not an image"
            ) from None
        except Image.DecompressionBombError:
            raise ValueError(f"it is past the limit of {MAX_SOURCE_PIXELS:,} pixels") from None
        # The further images in a camera's JPEG are previews and depth maps.
        paged = paged or (image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False))
        found = deep.from_pillow(image, file, bands)
    picture = Picture(found or image, paged)
    width, height = picture.image.size
    if width * height > MAX_SOURCE_PIXELS:
        raise ValueError(f"{width}x{height} is past the limit of {MAX_SOURCE_PIXELS:,} pixels")
    if found and width * height * found.bands * found.dtype.itemsize > MAX_SOURCE_BYTES:
        raise ValueError(
            f"its {found.bands} bands unpack to more than the limit of {MAX_SOURCE_BYTES:,} bytes"
        )
    return picture
