"""Recognising pixel art, whose hard edges ordinary resizing would blur."""

import numpy as np
from PIL import Image

_MOST_COLOURS = 64
# A smooth picture has a new shade at nearly every change along a row. A palette's colours come back often.
_CHANGES_PER_COLOUR = 5
_LONGEST_SIDE = 256


def own_block_side(image: Image.Image) -> int:
    """Test whether an image is pixel art. Returns its `block_side` if it is, and otherwise 0."""
    shown = image.convert("RGBa") if image.mode == "RGBA" else image  # Hidden colours do not count.
    if not (colours := shown.getcolors(_MOST_COLOURS)):
        return 0
    side = block_side(image)
    changes = _changes(_numbers(image)[::side, ::side]).sum()
    return side * bool(
        max(image.size) <= _LONGEST_SIDE * side and changes >= _CHANGES_PER_COLOUR * len(colours)
    )


def block_side(image: Image.Image) -> int:
    """How many times pixel art was enlarged before it was saved: the side of its squares of one colour."""
    numbers = _numbers(image)
    edges = [np.flatnonzero(_changes(rows).any(0)) + 1 for rows in (numbers, numbers.T)]
    return int(np.gcd.reduce(np.concatenate([image.size, *edges])))


def _numbers(image: Image.Image) -> np.ndarray:
    """One number for each pixel, and the same for all clear ones."""
    pixels = np.asarray(image.convert("RGBA"))
    return pixels.view(np.uint32)[..., 0] * (pixels[..., 3] > 0)


def _changes(rows: np.ndarray) -> np.ndarray:
    return rows[:, 1:] != rows[:, :-1]
