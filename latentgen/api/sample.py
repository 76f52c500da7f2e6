"""`sample`: images or latents from a trained generator, streamed to disk."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from latentgen.api.load import from_workdir, load, with_code
from latentgen.api.outputs import INDEX_TAG, SEED_TAG, already_exists, publish, sheet_beside
from latentgen.api.workdir import PathLike, Workdir
from latentgen.config import DEFAULT_SAMPLES, ImageFormat, check_choice, check_positive
from latentgen.errors import InputError
from latentgen.images.pixels import to_bytes
from latentgen.images.sheets import SHEET_TAG, image_bytes, read_tag, sheet_bytes
from latentgen.progress import Advance, Progress, silent
from latentgen.runtime import Runtime
from latentgen.sampler import Sampler

_ON_SHEET = 64


@dataclass(frozen=True)
class Sampled:
    """`path` is the folder of images, or the file of latents."""

    count: int
    seed: int
    path: Path
    sheet: Path | None


def sample(
    n: int = 64,
    output: PathLike = DEFAULT_SAMPLES,
    *,
    workdir: PathLike | None = None,
    model: PathLike | None = None,
    name: str | None = None,
    autoencoder: str | None = None,
    format: ImageFormat = "png",
    latents: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = silent,
) -> Sampled:
    """Write `n` images into the folder `output` with a contact sheet beside it, or `latents.npy`."""
    check_positive("-n", n)
    check_choice("--format", format, get_args(ImageFormat))
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give -o a folder.")
    if model is None:
        sampler = from_workdir(Workdir(workdir), name, Runtime.choose(device, precision))
        sampler = sampler if latents else with_code(sampler, autoencoder, remembered=True)
    else:
        sampler = load(model, name=name, autoencoder=autoencoder, device=device, precision=precision)
    if latents:
        publish(folder / "latents.npy", _npy_chunks(sampler, n, seed, progress), overwrite=overwrite)
        return Sampled(n, seed, folder / "latents.npy", None)

    # A sheet of the same generator and seed shows the same images, so it may follow a change of -n.
    sheet = sheet_beside(folder)
    subject = f"seed {seed} of {hashlib.sha256(sampler.to_bytes(decoder=False)).hexdigest()[:16]}"
    if sheet.exists() and not overwrite and read_tag(sheet, SHEET_TAG) != subject:
        raise already_exists(folder if folder.exists() and read_tag(sheet, SHEET_TAG) else sheet)
    shown = []
    images = (image for batch in sampler.image_batches(n, seed) for image in to_bytes(batch))
    for index, image in enumerate(images):
        data = image_bytes(image, format, {SEED_TAG: str(seed), INDEX_TAG: str(index)})
        publish(folder / f"{index:06d}.{format}", [data], overwrite=overwrite)
        progress(Advance("Sampling", (index + 1) / n, index + 1))
        if index < _ON_SHEET:
            shown.append(image)
        if index + 1 == min(n, _ON_SHEET):
            publish(sheet, [sheet_bytes(np.stack(shown), subject)], overwrite=True)
    return Sampled(n, seed, folder, sheet)


def _npy_chunks(sampler: Sampler, n: int, seed: int, progress: Progress) -> Iterator[bytes]:
    header, done = io.BytesIO(), 0
    layout = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (n, *sampler.latent_shape)}
    np.lib.format.write_array_header_1_0(header, layout)
    yield header.getvalue()
    for batch in sampler.latent_batches(n, seed):
        yield batch.cpu().numpy().tobytes()
        done += len(batch)
        progress(Advance("Sampling", done / n, done, "latents"))
