"""Choosing an image set's levels: the stored values that mean black and white.

A set shares one pair of levels for each depth, which is the type of the values: 8-bit, integer or float.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from latentgen.config import Range

BYTES = "8-bit"
#: How many images are looked at to find a set's levels.
SURVEYED = 512
_SAMPLED_VALUES = 1 << 18
_NO_DATA = (-9999, -32767, -32768, -99999)
_DEEP_SCALES = (1023, 4095, 16383, 65535)
# Resampling overshoots black and white by up to this share of the range.
_OVERSHOOT = 0.1


@dataclass(frozen=True)
class Reading:
    """The settings by which a set's stored values become pixels.

    `levels` has black and white for each depth, and `bands` the bands to use, counted from 1. A set of
    `pixel_art` is resized without blur.
    """

    levels: Mapping[str, Range] = field(default_factory=dict)
    bands: tuple[int, ...] | None = None
    pixel_art: bool = False


def depth_of(dtype: np.dtype) -> str:
    return "float" if dtype.kind == "f" else BYTES if dtype in (np.uint8, np.bool_) else "integer"


def extent(values: np.ndarray) -> Range | None:
    """One image's least and greatest values, without hot pixels or no-data values. None if it has none.

    Among the distinct values, a marker such as -9999 counts once, however much of the image it fills.
    """
    step = max(1, int((values.size / _SAMPLED_VALUES) ** 0.5))
    distinct = np.unique(values[::step, ::step]).astype(np.float64)
    if not len(distinct := distinct[(np.abs(distinct) < 1e30) & ~np.isin(distinct, _NO_DATA)]):
        return None
    if len(distinct) >= 8:
        margin = 1 + len(distinct) // 500
        low, high = distinct[margin], distinct[-1 - margin]
        distinct = distinct[(distinct >= 2 * low - high) & (distinct <= max(1, 2 * high - low))]
    return float(distinct[0]), float(distinct[-1])


def bulk(extents: Sequence[Range]) -> Range:
    """A whole set's range, from its images' `extents`, without the odd one that lies far from the rest."""
    lows, highs = np.array([pair for pair in extents if pair[0] < pair[1]] or extents).T
    low, high = np.quantile(lows, 0.05, method="lower"), np.quantile(highs, 0.95, method="higher")
    reach = 3 * (high - low)
    return float(lows[lows >= low - reach].min()), float(highs[highs <= high + reach].max())


def choose(found: Range, depth: str) -> Range:
    """Pick black and white for a set whose values span the range `found`.

    That is a usual full scale, such as 0 to 4095, if they fill a fair part of it, or else their own range.
    """
    low, high = found
    if depth == BYTES:
        return (0, 1) if high == 1 else (0, 255)
    for black, white in ((0, 1), (-1, 1), (0, 255), *((0, scale) for scale in _DEEP_SCALES)):
        slack = _OVERSHOOT * min(white, 255)
        if low >= black - slack and high <= white + slack * (depth == "float"):
            if high - low >= (white - black) / (3 if white in _DEEP_SCALES else 7) or high == low:
                return black, white
            break
    return 0 if 0 <= low <= high / 4 else low, max(high, np.nextafter(low, np.inf).item())


def is_clipped(found: Range, levels: Range) -> bool:
    slack = _OVERSHOOT * (levels[1] - levels[0])
    return found[0] < levels[0] - slack or found[1] > levels[1] + slack


def scale(values: np.ndarray, levels: Range) -> np.ndarray:
    """Map stored values to uint8, with `levels` as black and white, a strip at a time. NaN is black."""
    (black, white), pixels = levels, np.empty(values.shape, np.uint8)
    rows = max(1, _SAMPLED_VALUES // values[0].size)
    exact: type[np.floating] = np.float64 if abs(black) > 1000 * (white - black) else np.float32
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(values), rows):
            strip = (values[start : start + rows].astype(exact) - black) * (255 / (white - black))
            pixels[start : start + rows] = np.fmin(np.fmax(strip, 0), 255).round()
    return pixels
