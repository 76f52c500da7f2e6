"""Training a new work folder's autoencoder: the built-in one, or a decoder for a timm model."""

import hashlib
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from latentgen.api.choice import Choice
from latentgen.api.ingest import read_blocks
from latentgen.autoencoders import Autoencoder, Builtin, Timm, builtin, timm
from latentgen.cache import split_of
from latentgen.config import AutoencoderConfig, check_enough
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Reader
from latentgen.progress import Advance, Notice
from latentgen.runtime import seeded
from latentgen.training.autoencoder import AutoencoderStage, is_aligned
from latentgen.training.loop import Trainer
from latentgen.training.plan import autoencoder_sample, plan_autoencoder

_CALIBRATION_IMAGES, _FEATURE_BYTES = 256, 1 << 28


def learn(
    choice: Choice,
    reader: Reader,
    keys: Sequence[bytes],
    shape: ImageShape,
    trainer: Trainer,
    config: AutoencoderConfig,
    steps: int | None,
    *,
    mirror: bool,
) -> Autoencoder:
    """Train on the training split, or on a fair sample of it."""
    runtime, backbone, about = trainer.runtime, None, dict[str, object]()
    if choice.kind == "timm":
        reader.progress(Notice(f"Loading {choice.spec}."))
        backbone, about = timm.fetch(choice.spec, shape, builtin.latent_grid(shape))
    keys = keys[: autoencoder_sample(shape, runtime.tier)]
    pixels = torch.from_numpy(_training_pixels(reader, keys, shape))
    plan = plan_autoencoder(shape, len(pixels), runtime.tier, config, steps, aligned=is_aligned(pixels))
    _claim_checkpoints(trainer, b"".join(keys), choice.spec, shape, plan, asdict(config), mirror)

    with seeded(trainer.seed, "autoencoder"):
        model = Timm(shape, plan.sizes | {"backbone": about}) if backbone else Builtin(shape, plan.sizes)
    pixels, features = pixels.to(runtime.device), None
    if isinstance(model, Timm):
        with seeded(trainer.seed, "backbone"):
            frozen = runtime.place(model.make_backbone(backbone))
        pixels, features = _with_features(frozen, pixels, model.batch_size(), trainer, mirror=mirror)
    if trainer.time_limit and time.monotonic() - trainer.started > trainer.time_limit / 2:
        reader.progress(Notice("Reading used most of --time-limit. Training gets half of it all the same."))
        trainer.started = time.monotonic() - trainer.time_limit / 2
    stage = AutoencoderStage(
        runtime.place(model), pixels, config, plan, runtime, mirror=mirror, features=features
    )
    trainer.train(stage, plan.steps)
    if isinstance(model, Timm):
        model.backbone = frozen
    return model.eval().requires_grad_(False)


def _claim_checkpoints(trainer: Trainer, *settings: object) -> None:
    """A checkpoint serves only the same images and settings."""
    identity = repr((*settings, trainer.seed, trainer.time_limit))
    stamp = trainer.checkpoints / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if trainer.folder.exists() and not stamp.exists():
        if any(trainer.checkpoints.glob("*.safetensors")):
            trainer.progress(
                Notice("The images or settings changed, so the autoencoder's training starts again.")
            )
        shutil.rmtree(trainer.folder)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.touch()


def _training_pixels(reader: Reader, keys: Sequence[bytes], shape: ImageShape) -> np.ndarray:
    """Reads in the blocks that encoding will use, so that both give each image the same split."""
    kept = np.empty((len(keys), shape.height, shape.width, shape.channels), np.uint8)
    counts: Counter[str] = Counter()
    read = 0
    for rows, _, pixels in read_blocks(reader, [keys], shape, []):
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


@torch.no_grad()
def _with_features(
    backbone: timm.Backbone, pixels: Tensor, batch: int, trainer: Trainer, *, mirror: bool
) -> tuple[Tensor, Tensor]:
    """The frozen model sees each image once. Returns as many images as fit, and their features."""
    with trainer.runtime.autocast():
        layers = [backbone.features(to_signed(part)) for part in pixels[:_CALIBRATION_IMAGES].split(batch)]
    backbone.calibrate([torch.cat(parts) for parts in zip(*layers, strict=True)])
    each = backbone(to_signed(pixels[:1]))[0].movedim(0, -1).half()
    pixels = pixels[: _FEATURE_BYTES // each.nbytes // (1 + mirror)]
    pixels = torch.cat([pixels, pixels.flip(2)]) if mirror else pixels
    features, done = each.new_empty(len(pixels), *each.shape), 0
    for part, target in zip(pixels.split(batch), features.split(batch), strict=True):
        with trainer.runtime.autocast():
            target.copy_(backbone(to_signed(part)).movedim(1, -1))
        done += len(part)
        trainer.progress(Advance("Computing features", done / len(pixels), done))
    return pixels, features
