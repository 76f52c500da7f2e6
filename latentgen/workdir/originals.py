"""Small copies of some training images, from which `fit` learns a stand-in for a slow decoder.

Decoding as many latents with a large pretrained model would take a CPU longer than the rest of `fit`.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch

from latentgen import storage
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.training.stages.stand_in import Pairs
from latentgen.workdir.cache import Cache
from latentgen.workdir.folder import Workdir

_KIND = "set of small images"
_MOST_IMAGES = 2048
_MOST_BYTES = 48 << 20
MOST_PIXELS = 128 * 128


def wanted(cache: Cache, shape: ImageShape) -> tuple[list[bytes], ImageShape]:
    """The keys of the images to keep, and the size to keep them at."""
    scale = min(1, MOST_PIXELS / (shape.height * shape.width)) ** 0.5
    small = ImageShape(shape.channels, round(shape.height * scale), round(shape.width * scale))
    return cache.selected("train")[: min(_MOST_IMAGES, _MOST_BYTES // small.numbers)], small


def save(work: Workdir, cache: Cache, keys: Sequence[bytes], pixels: np.ndarray) -> None:
    header = {"latents": cache.digest(), "keys": [key.hex() for key in keys]}
    storage.write_tensors(work.originals, _KIND, header, {"pixels": torch.from_numpy(pixels)})


def are_current(work: Workdir, cache: Cache) -> bool:
    """Whether the saved copies are undamaged, and of the images that are now in use."""
    with suppress(InputError):
        return storage.read_tensors(work.originals, _KIND, verify=True)[0]["latents"] == cache.digest()
    return False


def load(work: Workdir, cache: Cache) -> Pairs:
    """Load the saved images with their latents, and with their mirror images if the cache has those."""
    header, tensors = storage.read_tensors(work.originals, _KIND)
    latents = cache.gather([bytes.fromhex(key) for key in header["keys"]])
    views = [tensors["pixels"], tensors["pixels"].flip(2)][: cache.views]
    return Pairs(latents.transpose(0, 1).flatten(0, 1), torch.cat(views))
