"""Choosing the size and channels of a new work folder's images, and telling the user what that loses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentgen.api.encoding.spec import Choice
from latentgen.config import MAX_BUILTIN_SIDE, MAX_SIDE, MIN_SIDE, Alpha
from latentgen.errors import InputError
from latentgen.images.pixels import RGBA, ImageShape
from latentgen.images.reader import Reader
from latentgen.images.style import Style, survey
from latentgen.progress import Notice
from latentgen.training.plan.autoencoder import largest_side

Size = tuple[int, int]
# A set really uses transparency if this share of its images do. A few logos among photographs do not count.
_TRANSPARENT_SET = 0.25
_MUCH_CROPPED = 0.5


@dataclass
class Shaping:
    """Chooses and checks the shape at which the images with these `keys` are learned.

    `size` and `alpha` are what the user asked for, if anything.
    """

    reader: Reader
    keys: Sequence[bytes]
    choice: Choice
    size: Size | None
    alpha: Alpha | None

    @cached_property
    def style(self) -> Style:
        return survey(self.reader, self.keys)

    def trained_here(self, tier: str) -> ImageShape:
        """The shape for an autoencoder that is yet to be trained."""
        size = self.size or self._default_size(largest_side(tier, pretrained=False))
        if max(size) > MAX_BUILTIN_SIDE:
            raise InputError(
                f"A decoder that latentgen trains goes up to {MAX_BUILTIN_SIDE} px. "
                "Give a smaller --size, or a diffusers --autoencoder."
            )
        wanted = self.alpha == "keep" if self.alpha else self.style.clear >= _TRANSPARENT_SET
        if wanted and self.choice.kind == "builtin":
            return ImageShape(RGBA, size[1], size[0])
        return ImageShape(1 if self.reader.all_grey(self.keys) else 3, size[1], size[0])

    def review(self, shape: ImageShape) -> None:
        """Refuse a `shape` that goes against --alpha, and say what the images lose at it."""
        spec = self.choice.spec
        if self.alpha == "keep" and not shape.has_alpha:
            raise InputError(f"--autoencoder {spec} has no alpha channel. Drop it, or drop --alpha keep.")
        if self.alpha == "white" and shape.has_alpha:
            raise InputError(f"--autoencoder {spec} was trained with transparency. Drop --alpha white.")
        if self.style.clear and not (self.alpha or shape.has_alpha):
            remedy = (
                "--alpha keep would keep it."
                if self.choice.kind == "builtin"
                else f"{spec} has no alpha channel, and the built-in autoencoder has."
            )
            self._say(
                f"About {self.style.clear:.0%} of the images have transparency, which becomes white. {remedy}"
            )
        width, height = self.reader.typical_size(self.keys)
        if (
            not self.size
            and max(shape.width / width, shape.height / height) * max(1, self.style.block) < 0.95
        ):
            fixed = self.choice.kind in ("reused", "pythae")
            advice = "" if fixed else " A larger --size keeps more detail, and takes longer."
            smaller = f"{shape.width}x{shape.height}"
            self._say(f"The images are about {width}x{height}, and are reduced to {smaller}.{advice}")
        ratios = np.divide(*np.transpose(self.reader.sizes(self.keys))) * shape.height / shape.width
        if (kept := float(np.median(np.minimum(ratios, 1 / ratios)))) <= _MUCH_CROPPED:
            advice = "Give --size WxH in their own aspect ratio, or cut them into pieces."
            self._say(f"At {shape}, cropping keeps {kept:.0%} of a typical image. {advice}")

    def _default_size(self, most: int) -> Size:
        """The images' own size, scaled to at most `most` pixels a side.

        Pixel art that is too large goes back to one pixel for each square instead, if that is near enough.
        """
        own = self.reader.typical_size(self.keys)
        if (block := self.style.block) and most < max(own) <= min(2 * most, MAX_BUILTIN_SIDE) * block:
            squares = max(own) // block
            most = squares * max(1, most // squares)
        return within(own, MIN_SIDE, most, 1, MAX_BUILTIN_SIDE)

    def _say(self, text: str) -> None:
        self.reader.progress(Notice(text))


def within(size: Size, least: int, most: int, multiple: int, limit: int = MAX_SIDE) -> Size:
    """Scale a size until its longer side is between `least` and `most`.

    A strip whose short side cannot follow keeps its aspect ratio through its long side, up to the `limit`.
    """
    scale = min(max(max(size), least), most) / max(size)
    short, long = (max(MIN_SIDE, max(1, round(side * scale / multiple)) * multiple) for side in sorted(size))
    if abs(long / short / (ratio := max(size) / min(size)) - 1) > 0.1:
        long = min(limit // multiple, round(short * ratio / multiple)) * multiple
    return (long, short) if size[0] > size[1] else (short, long)
