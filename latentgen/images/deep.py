"""Reading "deep" images, which have more bits or bands (channels) than Pillow keeps.

These are scientific and satellite TIFFs, and 16-bit PNGs.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from latentgen.config import Range
from latentgen.images import levels, metadata

_FULL_ALPHAS = (1, 255, 1023, 4095, 16383, 65535)
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_GDAL_NODATA = 42113


@dataclass(frozen=True)
class Deep:
    """A deep image that is not yet decoded: what its header says, and how to `load` its values.

    The values are (H, W, bands). `colours` and `alpha` are indices into those bands.
    """

    format: str
    size: tuple[int, int]
    dtype: np.dtype
    bands: int
    load: Callable[[], np.ndarray]
    colours: list[int]
    alpha: int | None = None
    premultiplied: bool = False
    inverted: bool = False
    no_data: float | None = None
    info: dict[Any, Any] = field(default_factory=dict)

    def extent(self) -> Range | None:
        values = self.load().reshape(*self.size[::-1], -1)
        step = max(1, min(self.size) // 512)
        colours = values[::step, ::step][..., self.colours]
        return levels.extent(
            colours if self.no_data is None else np.where(colours == self.no_data, np.nan, colours)
        )

    def to_image(self, scale: Range) -> Image.Image:
        """Convert to an 8-bit image, with `scale` as black and white. Missing data is black."""
        values = self.load().reshape(*self.size[::-1], -1)
        planes = []
        for band in (values[..., place] for place in self.colours):
            plane = 255 - levels.scale(band, scale) if self.inverted else levels.scale(band, scale)
            if self.no_data is not None:
                plane[band == self.no_data] = 0
            planes.append(plane)
        mode = "L" if len(planes) == 1 else "RGB"
        # PNG's one transparent colour arrives as a further band.
        keyed = -1 if values.shape[2] > self.bands else None
        if (place := keyed if self.alpha is None else self.alpha) is not None:
            peak = values[..., place].max()
            planes.append(
                levels.scale(values[..., place], (0, next((f for f in _FULL_ALPHAS if peak <= f), peak)))
            )
            mode += "a" if self.premultiplied else "A"
        image = Image.merge(mode, list(map(Image.fromarray, planes)))
        image = image.convert(mode.upper()) if self.premultiplied else image
        image.info = self.info
        return image


def pick_bands(asked: tuple[int, ...], count: int) -> tuple[list[int], int | None]:
    """Turn the band numbers of --bands, which count from 1, into indices of the colours and of the alpha.

    There is an alpha, the last band, only if two or four are `asked` for.
    """
    if max(asked) > count:
        raise ValueError(f"it has {count} bands, and --bands asks for band {max(asked)}")
    places = [band - 1 for band in asked]
    return (places, None) if len(places) % 2 else (places[:-1], places[-1])


def png_packing(image: Any) -> str:
    """Pillow's name for how a PNG that it has not yet decoded lays out its samples."""
    return image.png.im_rawmode if image.format == "PNG" and image.png else ""


def from_pillow(image: Image.Image, file: IO[bytes], asked: tuple[int, ...] | None) -> Deep | None:
    """Describe as a `Deep` an image that Pillow has opened, or give None if Pillow can read it alone.

    Pillow cannot if the image is deep, or if some of its bands are `asked` for.
    """
    if ";16" in (packing := png_packing(image)):
        from imagecodecs import png_decode

        def load() -> np.ndarray:
            file.seek(0)
            return png_decode(file.read())

        count, dtype = len(packing.partition(";")[0]), "u2"
    elif image.mode.startswith(("I", "F")) or (asked and image.mode != "P"):
        count, dtype = len(image.getbands()), {"I": "i4", "F": "f4"}.get(image.mode[0], "u1")
        load = partial(np.asarray, image)
    else:
        return None
    info = {"icc_profile": image.info.get("icc_profile"), "orientation": metadata.orientation(image)}
    places = pick_bands(asked or (1, 2, 3, 4)[:count], count)
    return Deep(image.format or "", image.size, np.dtype(dtype), count, load, *places, info=info)


def from_tiff(file: IO[bytes], asked: tuple[int, ...] | None) -> tuple[Deep | None, bool]:
    """Describe a TIFF's first page as a `Deep`, and say whether it has other pages besides previews.

    The page is None if Pillow reads it just as well.
    """
    from tifffile import TiffFile

    pages: Any = TiffFile(file).pages
    page, more = pages.first, False
    with suppress(Exception):  # A broken link to the next page leaves this one sound.
        more = any(not (other.is_reduced or other.is_mask) for other in pages if other.index)
    count, extra, colours = page.samplesperpixel, page.extrasamples, 3 if page.photometric == _RGB else 1
    plain = page.bitspersample <= 8 and page.dtype != np.int8 and count == colours and not asked
    plain = plain and _GDAL_NODATA not in page.tags
    if plain or page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return None, more
    alpha = next(
        (count - len(extra) + i for i, kind in enumerate(extra) if kind in (_PREMULTIPLIED, _ALPHA)), None
    )
    premultiplied, places = _PREMULTIPLIED in extra and not asked, [i for i in range(count) if i != alpha]
    if asked:
        places, alpha = pick_bands(asked, count)
    elif colours == 3:
        places = places[:3]
    elif len(places) not in (1, 3):
        raise ValueError(
            f"it has {count} bands and does not say which to show; give --bands, as in 1 or 3,2,1"
        )

    def load() -> np.ndarray:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, H, W, interleaved bands)
        return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)

    no_data = None
    with suppress(TypeError, ValueError):
        no_data = float(page.tags.valueof(_GDAL_NODATA))
    info = {"icc_profile": page.iccprofile, "orientation": page.tags.valueof(ExifTags.Base.Orientation)}
    size, inverted = (page.imagewidth, page.imagelength), page.photometric == _WHITE_IS_ZERO
    return Deep(
        "TIFF", size, page.dtype, count, load, places, alpha, premultiplied, inverted, no_data, info
    ), more
