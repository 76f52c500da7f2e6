"""Making the image files that latentgen writes: samples, contact sheets and animations.

They carry tags, by which they are recognised if they later turn up among a user's images.
"""

import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from latentgen.images.pixels import RGBA, over_white, to_image

_GAP, _LONGEST_CAPTION, _FRAME_MILLISECONDS = 2, 24, 80
SHEET_TAG, INDEX_TAG = "latentgen-sheet", "latentgen-index"
_END_BYTES = 1024
# An .npy has no place for a tag, so it is known by this much more padding in its header than NumPy writes.
_NPY_MARK = b" " * 128 + b"\n"


def image_bytes(pixels: np.ndarray, file_format: str, tags: Mapping[str, str]) -> bytes:
    """Encode uint8 (H, W, C) as png, jpg or webp, with `tags` as PNG text or in EXIF, or as npy."""
    buffer = io.BytesIO()
    if file_format == "npy":
        np.save(buffer, pixels)
        start, _, values = buffer.getvalue()[10:].partition(b"\n")
        return (
            buffer.getvalue()[:8]
            + (len(start) + len(_NPY_MARK)).to_bytes(2, "little")
            + start
            + _NPY_MARK
            + values
        )
    if file_format == "png":
        info = PngInfo()
        for name, value in tags.items():
            info.add_text(name, value)
        to_image(pixels).save(buffer, "png", pnginfo=info, compress_level=3)
    else:
        image = to_image(pixels)
        if file_format == "jpg" and image.mode == "RGBA":
            image = over_white(image)
        image.save(buffer, "jpeg" if file_format == "jpg" else file_format, quality=95, exif=_exif(tags))
    return buffer.getvalue()


def sheet_bytes(pixels: np.ndarray, subject: str, columns: int | None = None) -> bytes:
    """Lay uint8 (N, H, W, C) out as one PNG, which records its `subject`."""
    return image_bytes(
        _grid(pixels, columns or math.ceil(math.sqrt(len(pixels)))), "png", {SHEET_TAG: subject}
    )


def captioned_sheet_bytes(rows: Mapping[str, Sequence[np.ndarray]], subject: str) -> bytes:
    """Lay rows of images (H, W, C) out as one PNG, each after its caption. It records its `subject`."""
    columns, blank = max(map(len, rows.values())), np.full_like(next(iter(rows.values()))[0], 255)
    grid = _grid(
        np.stack([cell for row in rows.values() for cell in [*row, *[blank] * columns][:columns]]), columns
    )
    captions = [name if len(name) <= _LONGEST_CAPTION else f"{name[:_LONGEST_CAPTION]}..." for name in rows]
    measure = ImageDraw.Draw(Image.new("L", (1, 1))).textlength
    margin = Image.new("L", (round(max(map(measure, captions))) + 4 * _GAP, len(grid)), 255)
    for row, caption in enumerate(captions):
        ImageDraw.Draw(margin).text((2 * _GAP, (row + 0.5) * (len(blank) + _GAP)), caption, 0, anchor="lm")
    left = np.asarray(margin)[..., None].repeat(grid.shape[2], 2)
    left[..., 3:] = 255
    return image_bytes(np.concatenate([left, grid], 1), "png", {SHEET_TAG: subject})


def animation_bytes(frames: Sequence[np.ndarray], file_format: str) -> bytes:
    """Images (H, W, C) as a gif or webp that plays forwards, then backwards, for ever."""
    images = map(to_image, [*frames, *frames[-2:0:-1]])
    # A GIF's pixels are either clear or opaque, which would leave ragged edges.
    first, *rest = map(over_white, images) if (file_format, frames[0].shape[2]) == ("gif", RGBA) else images
    buffer = io.BytesIO()
    first.save(
        buffer,
        file_format,
        save_all=True,
        append_images=rest,
        duration=_FRAME_MILLISECONDS,
        loop=0,
        quality=95,
        comment=SHEET_TAG,
        exif=_exif({SHEET_TAG: "animation"}),
    )
    return buffer.getvalue()


def ends(file: IO[bytes]) -> bytes:
    """The first and the last bytes of a file, which tell its kind and hold our tags."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    start = file.read(_END_BYTES)
    file.seek(max(len(start), size - _END_BYTES))
    return start + file.read(_END_BYTES)


def is_tagged(file_ends: bytes) -> bool:
    """Whether latentgen wrote the sample, sheet or animation that has these `ends`."""
    if file_ends.startswith(b"\x93NUMPY"):
        return file_ends[: file_ends.find(b"\n", 10) + 1].endswith(_NPY_MARK)
    return INDEX_TAG.encode() in file_ends or SHEET_TAG.encode() in file_ends


def _exif(tags: Mapping[str, str]) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = json.dumps(dict(tags))[: _END_BYTES // 2]
    return exif.tobytes()


def _grid(pixels: np.ndarray, columns: int) -> np.ndarray:
    count, height, width, channels = pixels.shape
    rows = math.ceil(count / columns)
    cells = np.full((rows * columns, height + _GAP, width + _GAP, channels), 255, np.uint8)
    cells[:count, :height, :width] = pixels
    grid = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    return grid.reshape(rows * (height + _GAP), columns * (width + _GAP), channels)[:-_GAP, :-_GAP]


def read_tag(path: Path, name: str) -> str | None:
    """A PNG's tag, or None if the path is no PNG with that tag."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(name)
    except OSError:
        return None
