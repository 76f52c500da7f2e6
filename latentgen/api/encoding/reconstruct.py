"""What `encode` keeps of the images themselves: a sheet of reconstructions, and a few small originals."""

import numpy as np
import torch

from latentgen import autoencoders, storage
from latentgen.images.pixels import to_bytes, to_signed
from latentgen.images.reader import Reader
from latentgen.images.sheets import sheet_bytes
from latentgen.runtime.device import Runtime
from latentgen.training.plan.sight import LEAST_SIDE
from latentgen.workdir import originals
from latentgen.workdir.cache import Cache
from latentgen.workdir.folder import Workdir

_COLUMNS, _MOST_SHOWN = 8, 32


def reconstruct(
    work: Workdir, decoder: autoencoders.Autoencoder, cache: Cache, reader: Reader, runtime: Runtime
) -> float:
    """Write the sheet that shows how good any sample can look, and return its images' PSNR in dB.

    It has rows of held-out originals, each above its reconstructions.
    """
    decoder = runtime.place(decoder)
    available = cache.selected("validation") or cache.selected("train") or cache.selected("test")
    keys, originals = reader.read(
        available[: max(_COLUMNS, min(128, 2 * decoder.batch_size()))], decoder.shape
    )
    copies = to_bytes(autoencoders.decode(decoder, cache.gather(keys)[:, 0], runtime))

    columns = min(_COLUMNS, len(keys))
    shown = min(_MOST_SHOWN, len(keys)) // columns * columns
    rows = np.stack(
        [images[:shown].reshape(-1, columns, *images.shape[1:]) for images in (originals, copies)], 1
    )
    storage.write_bytes(
        work.reconstructions, sheet_bytes(rows.reshape(-1, *copies.shape[1:]), "reconstructions", columns)
    )
    error = (to_signed(torch.from_numpy(originals)) - to_signed(torch.from_numpy(copies))).square().mean()
    return round(float(10 * torch.log10(4 / error.clamp(min=1e-9))), 2)


def keep_originals(work: Workdir, cache: Cache, reader: Reader) -> None:
    """Save small copies of training images, if `fit` may need them to learn a stand-in for the decoder.

    Only a decoder that was trained elsewhere may be too slow to give `fit` the pictures that it needs.
    """
    shape = work.settings().image_shape
    assert shape
    needed = work.autoencoder_family() not in autoencoders.TRAINED_HERE and min(shape.size) >= LEAST_SIDE
    if needed and not originals.are_current(work, cache):
        keys, pixels = reader.read(*originals.wanted(cache, shape))
        if keys:
            originals.save(work, cache, keys, pixels)
        else:
            work.originals.unlink(missing_ok=True)
