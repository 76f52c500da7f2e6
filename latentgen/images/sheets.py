"""Image files and contact sheets."""

import io
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from latentgen.images.pixels import to_image

_GAP = 2
SHEET_TAG = "latentgen-sheet"


def image_bytes(pixels: np.ndarray, file_format: str, tags: Mapping[str, str]) -> bytes:
    """Encode uint8 (H, W, C) as png, jpg, webp or npy. A PNG also records the `tags`."""
    buffer = io.BytesIO()
    if file_format == "npy":
        np.save(buffer, pixels)
    elif file_format == "png":
        info = PngInfo()
        for name, value in tags.items():
            info.add_text(name, value)
        to_image(pixels).save(buffer, "png", pnginfo=info, compress_level=3)
    else:
        to_image(pixels).save(buffer, "jpeg" if file_format == "jpg" else file_format, quality=95)
    return buffer.getvalue()


def sheet_bytes(pixels: np.ndarray, subject: str, columns: int | None = None) -> bytes:
    """Lay uint8 (N, H, W, C) out as one PNG, which records its `subject`."""
    count, height, width, channels = pixels.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    cells = np.full((rows * columns, height + _GAP, width + _GAP, channels), 255, np.uint8)
    cells[:count, :height, :width] = pixels
    grid = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    sheet = grid.reshape(rows * (height + _GAP), columns * (width + _GAP), channels)
    return image_bytes(sheet[:-_GAP, :-_GAP], "png", {SHEET_TAG: subject})


def read_tag(path: Path, name: str) -> str | None:
    """A PNG's tag, or None if the path is no PNG with that tag."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(name)
    except OSError:
        return None
