"""Where images come from. A source lists them, names each by its content, and opens one on request."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from latentgen.errors import InputError
from latentgen.images.arrays import load_array
from latentgen.images.pixels import to_image, white_level

KEY_BYTES = 16
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .avif .tif .tiff .bmp .gif .ppm .pgm .pbm .jp2"
_HEIF = (".heic", ".heif")  # Listed so that they are reported as skipped, not passed over in silence.
_SUFFIXES = (*_READABLE.split(), *_HEIF)


class Source(ABC):
    """A fixed sequence of images. Its methods may be called from several threads."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """How to point a person at the image."""

    @abstractmethod
    def key(self, index: int) -> bytes:
        """A hash of the image's content."""

    @abstractmethod
    def open(self, index: int) -> Image.Image: ...


class Folder(Source):
    """Every image under a folder, except hidden ones and the paths that `ignore` accepts."""

    def __init__(self, root: Path, ignore: Callable[[Path], bool]) -> None:
        self.paths = list(_walk(root, ignore))
        if not self.paths:
            raise InputError(
                f"There are no images in {root} or its subfolders. "
                "Give a folder of JPEG, PNG, WebP, AVIF, TIFF, BMP or GIF files."
            )

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, index: int) -> str:
        return str(self.paths[index])

    def key(self, index: int) -> bytes:
        if not self.paths[index].is_file():
            raise OSError("it is a broken link, or not a regular file")
        digest = hashlib.sha256()
        with self.paths[index].open("rb", buffering=0) as file:
            while block := file.read(1 << 16):
                digest.update(block)
        return digest.digest()[:KEY_BYTES]

    def open(self, index: int) -> Image.Image:
        try:
            return Image.open(self.paths[index], formats=_FORMATS)
        except Image.UnidentifiedImageError:
            heif = self.paths[index].suffix.lower() in _HEIF
            raise ValueError(
                "HEIC is not supported; convert it to JPEG" if heif else "not an image"
            ) from None


class Array(Source):
    """The images in an .npy or .npz file: (N, H, W), (N, H, W, C) or (N, C, H, W)."""

    def __init__(self, path: Path) -> None:
        array = load_array(path, least_axes=3, preferred=("images", "x_train", "train_images", "x"))
        self.path, self.array = path, _channels_last(path, array)
        self.black, self.white = _levels(path, self.array)

    def __len__(self) -> int:
        return len(self.array)

    def name(self, index: int) -> str:
        return f"{self.path}[{index}]"

    def key(self, index: int) -> bytes:
        return array_key(self._pixels(index))

    def open(self, index: int) -> Image.Image:
        return to_image(self._pixels(index))

    def _pixels(self, index: int) -> np.ndarray:
        values = self.array[index]
        if values.dtype == np.uint8 and self.white == 255:
            return values
        scaled = (values.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        return scaled.clip(0, 255).round().astype(np.uint8)


def open_source(path: Path, ignore: Callable[[Path], bool] = lambda path: False) -> Source:
    if path.is_dir():
        return Folder(path, ignore)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, or an .npy or .npz file.")
    if path.suffix.lower() in (".npy", ".npz"):
        return Array(path)
    raise InputError(f"{path} is neither a folder nor an .npy or .npz file. Unpack an archive first.")


def array_key(values: np.ndarray) -> bytes:
    return hashlib.sha256(repr(values.shape).encode() + values.tobytes()).digest()[:KEY_BYTES]


def _walk(root: Path, ignore: Callable[[Path], bool]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Fix that, or move it away.")

    visited = set()
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(
            f for f in folders if not f.startswith((".", "__MACOSX")) and not ignore(folder / f)
        )
        for file in sorted(files):
            if file.lower().endswith(_SUFFIXES) and file[0] != "." and not ignore(path := folder / file):
                yield path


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
