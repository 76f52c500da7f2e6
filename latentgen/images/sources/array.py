"""Images in an .npy or .npz file: (N, H, W), (N, H, W, C) or (N, C, H, W)."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from latentgen.errors import InputError
from latentgen.images.arrays import array_key, labels_beside, load_array
from latentgen.images.decoding import white_level
from latentgen.images.pixels import to_image
from latentgen.images.sources.contract import Source


class Array(Source):
    def __init__(self, path: Path) -> None:
        array = load_array(path, least_axes=3, preferred=("images", "x_train", "train_images", "x"))
        self.path, self.array = path, _channels_last(path, array)
        self.black, self.white = _levels(path, self.array)

    def __len__(self) -> int:
        return len(self.array)

    def key(self, index: int) -> bytes:
        return array_key(self._pixels(index))

    def fetch(self, index: int) -> Callable[[], Image.Image]:
        return lambda: to_image(self._pixels(index))

    def labels(self, column: str | None) -> Sequence[object] | None:
        return labels_beside(self.path, len(self), column)

    def _pixels(self, index: int) -> np.ndarray:
        values = self.array[index]
        if values.dtype == np.uint8 and self.white == 255:
            return values
        scaled = (values.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        return scaled.clip(0, 255).round().astype(np.uint8)


def _channels_last(path: Path, array: np.ndarray) -> np.ndarray:
    if array.ndim == 3 and array.shape[-1] > 4:
        return array[..., None]
    if array.ndim == 4 and array.shape[-1] <= 4:
        return array
    if array.ndim == 4 and array.shape[1] <= 4:
        return array.transpose(0, 2, 3, 1)
    raise InputError(
        f"{path} has shape {array.shape}, but images are (N, H, W), (N, H, W, C) or (N, C, H, W) "
        "with 1 to 4 channels. If it holds latents, pass it as --latents."
    )


def _levels(path: Path, array: np.ndarray) -> tuple[float, float]:
    """The values of black and white, which the whole array shares."""
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{path} holds NaN or infinite values. Remove those images.")
    if low >= -0.1 or (low >= -25 and high > 128):  # Resampling undershoots 0 a little.
        return 0.0, white_level(high, integer=array.dtype.kind != "f" and high > 1)
    if low >= -1.1 and high <= 1.1:
        return -1.0, 1.0
    raise InputError(
        f"{path} has values from {low:.3g} to {high:.3g}, so black and white are unknown. "
        "Save it in the range 0 to 255, 0 to 1, or -1 to 1."
    )
