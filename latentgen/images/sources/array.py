"""Images in an .npy or .npz file: (N, H, W), (N, H, W, C) or (N, C, H, W)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from latentgen.config import Range
from latentgen.errors import InputError
from latentgen.images import levels
from latentgen.images.arrays import array_key, arrays_like, labels_beside, load_array
from latentgen.images.decoding import Picture
from latentgen.images.deep import pick_bands
from latentgen.images.levels import Reading
from latentgen.images.pixels import to_image
from latentgen.images.sources.contract import Source


class Array(Source):
    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path)
        array = load_array(path, least_axes=3, preferred=("images", "x_train", "train_images", "x"))
        self.passed += {"in the file's other arrays": arrays_like(path, array) - len(array)}
        self.array = _channels_last(path, array, any_bands=bool(reading.bands))
        count, depth = self.array.shape[-1], levels.depth_of(array.dtype)
        try:
            colours, alpha = pick_bands(reading.bands or (1, 2, 3, 4)[:count], count)
        except ValueError as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
        surveyed = self.array[:: -(-len(array) // levels.SURVEYED)]
        self.scale = self.levels[depth] = reading.levels.get(depth) or _levels(path, surveyed, colours, depth)
        self.bands = colours if alpha is None else [*colours, alpha]
        if alpha is not None and not reading.bands and not _is_alpha(surveyed[..., alpha], self.scale):
            shown = "1" if count == 2 else "1,2,3"
            raise InputError(
                f"The last of the {count} bands in {path} could be transparency or data. Give --bands "
                f"{shown} to leave it out, or --bands {shown},{count} to take it for transparency."
            )

    def __len__(self) -> int:
        return len(self.array)

    def identify(self, index: int) -> tuple[bytes, bytes]:
        return array_key(self._pixels(index)), b""

    def fetch(self, index: int) -> Picture:
        return Picture(to_image(self._pixels(index)))

    def labels(self, column: str | None) -> Sequence[object] | None:
        return labels_beside(self.path, len(self), column)

    def _pixels(self, index: int) -> np.ndarray:
        values = self.array[index].take(self.bands, 2)
        return (
            values
            if values.dtype == np.uint8 and self.scale == (0, 255)
            else levels.scale(values, self.scale)
        )


def _channels_last(path: Path, array: np.ndarray, *, any_bands: bool) -> np.ndarray:
    if array.ndim == 3 and array.shape[-1] > 4:
        return array[..., None]
    if array.ndim == 4 and array.shape[-1] <= 4:
        return array
    if array.ndim == 4 and (array.shape[1] <= 4 or any_bands):
        return array.transpose(0, 2, 3, 1) if array.shape[1] < array.shape[3] else array
    raise InputError(
        f"{path} has shape {array.shape}, but images are (N, H, W), (N, H, W, C) or (N, C, H, W) "
        "with 1 to 4 channels. Choose among more with --bands. If it holds latents, pass it as --latents."
    )


def _levels(path: Path, images: np.ndarray, colours: list[int], depth: str) -> Range:
    if depth == levels.BYTES:
        return levels.choose((0, float(images.max())), depth)
    if not (extents := [found for image in images if (found := levels.extent(image[..., colours]))]):
        raise InputError(f"{path} holds nothing but NaN or infinite values.")
    black, white = levels.choose(levels.bulk(extents), depth)
    if depth == "float" and -16 < black < -0.1 * white and white < 16 and (black, white) != (-1, 1):
        raise InputError(
            f"{path} has values from {black:.3g} to {white:.3g}, as standardised images and latents do, so "
            "black and white are unknown. Give them as --levels BLACK,WHITE, or pass it as --latents."
        )
    return black, white


def _is_alpha(bands: np.ndarray, scale: Range) -> bool:
    """Whether most of what is not wholly clear is wholly opaque."""
    alpha = levels.scale(bands, scale)
    return bool(2 * np.count_nonzero(alpha == 255) > np.count_nonzero(alpha))
