"""Finding out, from a sample of its images, whether a set uses transparency or is pixel art."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentgen.images import pixel_art
from latentgen.images.decoding import Picture
from latentgen.images.reader import Reader

_SURVEYED = 64
# An image uses transparency if this share of it shows the ground. Rounded corners are less.
_CLEAR_AREA = 0.03
_LARGEST_ART = 2048
_MOST = 0.8


@dataclass(frozen=True)
class Style:
    """How a set's images are drawn.

    `clear` is the share of images that use transparency. `block` is 0 unless the set is pixel art, and then
    how many times its images were enlarged.
    """

    clear: float
    block: int


def survey(reader: Reader, keys: Sequence[bytes]) -> Style:
    looks = [look for _, look in reader.each(keys[:_SURVEYED], _look)] or [(False, 0)]
    clear, blocks = np.array(looks).T
    art = np.mean(blocks > 0) >= _MOST
    return Style(float(clear.mean()), int(np.sort(blocks[blocks > 0])[np.sum(blocks > 0) // 4]) if art else 0)


def _look(picture: Picture) -> tuple[bool, int]:
    lossy = picture.image.format in ("JPEG", "MPO")
    if not picture.may_be_clear and (lossy or max(picture.image.size) > _LARGEST_ART):
        return False, 0
    image = picture.flatten(_LARGEST_ART, alpha=True)
    alpha = np.asarray(image.getchannel("A")).mean() / 255 if image.mode == "RGBA" else 1
    return alpha < 1 - _CLEAR_AREA, pixel_art.own_block_side(image)
