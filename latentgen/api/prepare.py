"""Giving a new work folder its autoencoder: a pretrained one, another folder's, or one trained here."""

import hashlib
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from latentgen.api.ingest import read_blocks
from latentgen.api.workdir import PathLike, Workdir
from latentgen.autoencoders import Autoencoder, Builtin, Pretrained, pretrained
from latentgen.cache import split_of
from latentgen.config import MAX_BUILTIN_SIDE, MAX_PIXEL_BYTES, MIN_SIDE, AutoencoderConfig, check_enough
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.images.reader import Reader
from latentgen.progress import Advance, Notice, Progress
from latentgen.runtime import seeded
from latentgen.training.autoencoder import AutoencoderStage
from latentgen.training.loop import Trainer
from latentgen.training.plan import largest_side, plan_autoencoder

BUILTIN = "builtin"
Size = tuple[int, int]


def identify(autoencoder: PathLike) -> tuple[str, str | None]:
    """An autoencoder's name and, for a local folder, a hash of its files, which moving them leaves alone."""
    local = Workdir(autoencoder)
    if autoencoder == BUILTIN or not local.path.is_dir():
        return str(autoencoder), None
    folder = local.path / "vae" if (local.path / "vae").is_dir() else local.path
    model_files = sorted(
        file for file in folder.iterdir() if file.suffix in (".json", ".safetensors", ".bin")
    )
    digest = hashlib.sha256()
    for path in [local.autoencoder_file] if local.autoencoder_file.exists() else model_files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return str(local.path.resolve()), digest.hexdigest()


def builtin_shape(reader: Reader, keys: Sequence[bytes], size: Size | None, tier: str) -> ImageShape:
    own = reader.typical_size(keys)
    size = size or _within(own, MIN_SIDE, largest_side(tier, pretrained=False), multiple=1)
    if max(size) > MAX_BUILTIN_SIDE:
        raise InputError(
            f"The built-in autoencoder goes up to {MAX_BUILTIN_SIDE} px. "
            "Give a smaller --size, or a pretrained --autoencoder."
        )
    return _shape(reader, keys, size)


def frozen_for_images(
    spec: str, reader: Reader, keys: Sequence[bytes], size: Size | None, tier: str
) -> Autoencoder:
    own = reader.typical_size(keys)
    if reused := _reused(spec):
        if size not in (None, reused.shape.size):
            raise InputError(f"The autoencoder in {spec} is for {reused.shape} images. Drop --size.")
        if reused.shape.channels == 1 and not reader.all_grey(keys):
            raise InputError(
                f"The autoencoder in {spec} is for grey images, and some of these are in colour."
            )
        return reused
    model = _fetch(spec, reader.progress)
    least = pretrained.least_side(model)
    most = max(least, largest_side(tier, pretrained=True))
    size = size or _within(own, least, most, pretrained.cell_size(model))
    return Pretrained.wrap(model, _shape(reader, keys, size))


def frozen_for_latents(spec: str, latent_shape: tuple[int, ...], progress: Progress) -> Autoencoder:
    if spec == BUILTIN:
        raise InputError(
            "The built-in autoencoder is trained on images. With --latents, name a pretrained one."
        )
    if reused := _reused(spec):
        autoencoder = reused
    else:
        model = _fetch(spec, progress)
        height, width = (side * pretrained.cell_size(model) for side in (1, *latent_shape)[-2:])
        autoencoder = Pretrained.wrap(model, ImageShape(model.config.out_channels, height, width))
    if autoencoder.latent_shape != latent_shape:
        raise InputError(
            f"The latents have shape {latent_shape}, which --autoencoder {spec} cannot decode. "
            f"It takes ones like {autoencoder.latent_shape}."
        )
    return autoencoder


def train_builtin(
    reader: Reader,
    keys: Sequence[bytes],
    shape: ImageShape,
    trainer: Trainer,
    config: AutoencoderConfig,
    steps: int | None,
    *,
    mirror: bool,
) -> Autoencoder:
    """Train on the training split, or on as much of it as fits in memory."""
    keys = keys[: MAX_PIXEL_BYTES // shape.numbers]
    pixels = _training_pixels(reader, keys, shape)
    plan = plan_autoencoder(shape, len(pixels), trainer.runtime.tier, config, steps)
    # A checkpoint serves only the same images and settings.
    identity = repr((b"".join(keys), shape, plan, asdict(config), mirror, trainer.seed, trainer.time_limit))
    stamp = trainer.checkpoints / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if trainer.folder.exists() and not stamp.exists():
        if any(trainer.checkpoints.glob("*.safetensors")):
            reader.progress(
                Notice("The images or settings changed, so the autoencoder's training starts again.")
            )
        shutil.rmtree(trainer.folder)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.touch()

    with seeded(trainer.seed, "autoencoder"):
        model = trainer.runtime.place(Builtin(shape, {"width": plan.width, "latent_size": plan.latent_size}))
    on_device = torch.from_numpy(pixels).to(trainer.runtime.device)
    if trainer.time_limit and time.monotonic() - trainer.started > trainer.time_limit / 2:
        reader.progress(Notice("Reading used most of --time-limit. Training gets half of it all the same."))
        trainer.started = time.monotonic() - trainer.time_limit / 2
    trainer.train(
        AutoencoderStage(model, on_device, config, plan, trainer.runtime, mirror=mirror), plan.steps
    )
    return model.eval().requires_grad_(False)


def _training_pixels(reader: Reader, keys: Sequence[bytes], shape: ImageShape) -> np.ndarray:
    """Reads in the blocks that encoding will use, so that both give each image the same split."""
    kept = np.empty((len(keys), shape.height, shape.width, shape.channels), np.uint8)
    counts: Counter[str] = Counter()
    read = 0
    for rows, pixels in read_blocks(reader, keys, shape, None):
        for key, group, image in zip(rows.keys, rows.groups, pixels, strict=True):
            if key == group:
                if (split := split_of(group)) == "train":
                    kept[counts[split]] = image
                counts[split] += 1
        read += len(pixels)
        reader.progress(Advance("Reading", read / len(keys), read))
    reader.progress(Advance("Reading", 1, read))
    check_enough(counts)
    return kept[: counts["train"]]


def _reused(spec: str) -> Autoencoder | None:
    other = Workdir(Path(spec))
    return other.autoencoder(encoder=True) if other.exists else None


def _fetch(spec: str, progress: Progress) -> Any:
    progress(Notice(f"Loading {spec}."))
    return pretrained.fetch(spec)


def _shape(reader: Reader, keys: Sequence[bytes], size: Size) -> ImageShape:
    return ImageShape(1 if reader.all_grey(keys) else 3, size[1], size[0])


def _within(size: Size, least: int, most: int, multiple: int) -> Size:
    """Scale a size until its longer side is between `least` and `most`."""
    scale = min(max(max(size), least), most) / max(size)
    width, height = (max(MIN_SIDE, max(1, round(side * scale / multiple)) * multiple) for side in size)
    return width, height
