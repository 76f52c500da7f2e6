"""Training a new work folder's autoencoder: the built-in one, or a decoder for a timm model."""

import hashlib
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentgen.api.encoding.accounting import account
from latentgen.api.encoding.ingest import read_blocks
from latentgen.api.encoding.spec import Choice
from latentgen.autoencoders import Autoencoder, Builtin, Timm, timm
from latentgen.autoencoders.builtin import latent_grid
from latentgen.config import Config, check_enough
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Reader
from latentgen.networks.convolutional import smoothen_all
from latentgen.progress import Advance, Notice, Progress
from latentgen.runtime.device import seeded
from latentgen.storage import Header
from latentgen.training.loop import Trainer
from latentgen.training.perception import Perception, Unreachable
from latentgen.training.plan.autoencoder import (
    autoencoder_sample,
    grid_layout,
    plan_autoencoder,
    wants_perception,
)
from latentgen.training.stages.autoencoder import AutoencoderStage, is_aligned
from latentgen.workdir.splits import Placement, Rows, place

_CALIBRATION_IMAGES, _FEATURE_BYTES = 256, 1 << 28
# A decoder would learn a long burst by heart.
_MOST_OF_A_FAMILY = 2


@dataclass(frozen=True)
class TrainingSet:
    """The images that an autoencoder trains on.

    `keys` and `placement` cover the whole sample that was read, and `pixels` its training images. `examples`
    is how many those count as, with near-copies counted once.
    """

    keys: Sequence[bytes]
    shape: ImageShape
    pixels: Tensor
    examples: int
    placement: Placement


def training_set(
    reader: Reader, keys: Sequence[bytes], shape: ImageShape, tier: str, *, distinct: bool
) -> TrainingSet:
    """Read a fair sample of the images, place them in their splits, and keep those for training."""
    sample = keys[: autoencoder_sample(shape, tier)]
    pixels, parts, read = np.empty((len(sample), shape.height, shape.width, shape.channels), np.uint8), [], 0
    for rows, _, block in read_blocks(reader, sample, shape):
        parts.append(rows)
        pixels[read : (read := read + len(block))] = block
        reader.progress(Advance("Reading", read / len(sample), read))
    reader.progress(Advance("Reading", 1, read))
    if not parts:
        raise reader.nothing_readable()
    placement = place(Rows.join(parts), None, distinct=distinct)
    used = placement.used(set(sample))
    check_enough(counts := placement.families(used), account(reader, keys, placement, used).whereabouts())
    members, kept = Counter[int](), 0
    for position in used[placement.split[used] == 0]:
        members[family := placement.family[position]] += 1
        if members[family] <= _MOST_OF_A_FAMILY:
            pixels[kept], kept = pixels[position], kept + 1
    return TrainingSet(sample, shape, torch.from_numpy(pixels[:kept]), counts["train"], placement)


def learn(
    choice: Choice,
    images: TrainingSet,
    pretrained: tuple[Any, Header] | None,
    perception: Perception | None,
    trainer: Trainer,
    config: Config,
    steps: int | None,
    *,
    mirror: bool,
) -> Autoencoder:
    """Train the built-in autoencoder, or a decoder for what `pretrained_encoder` gave."""
    runtime, shape, pixels = trainer.runtime, images.shape, images.pixels
    tuning = config.autoencoder
    backbone, about = pretrained or (None, {})
    plan = plan_autoencoder(
        shape,
        images.examples,
        runtime.tier,
        tuning,
        steps,
        aligned=is_aligned(pixels),
        sharp=bool(perception),
    )
    judged_by = perception and config.image
    claim_checkpoints(
        trainer, b"".join(images.keys), choice.spec, shape, plan, asdict(tuning), mirror, judged_by
    )

    with seeded(trainer.seed, "autoencoder"):
        model = Timm(shape, plan.sizes | {"backbone": about}) if backbone else Builtin(shape, plan.sizes)
    smoothen_all(model)
    pixels, features = pixels.to(runtime.device), None
    if isinstance(model, Timm):
        with seeded(trainer.seed, "backbone"):
            frozen = runtime.place(model.make_backbone(backbone))
        pixels, features = _with_features(frozen, pixels, model.batch_size(), trainer, mirror=mirror)
    if trainer.time_limit and time.monotonic() - trainer.started > trainer.time_limit / 2:
        trainer.progress(Notice("Reading used most of --time-limit. Training gets half of it all the same."))
        trainer.started = time.monotonic() - trainer.time_limit / 2
    stage = AutoencoderStage(
        runtime.place(model),
        pixels,
        tuning,
        plan,
        runtime,
        mirror=mirror,
        features=features,
        perception=perception,
    )
    trainer.train(stage, plan.steps)
    if isinstance(model, Timm):
        model.backbone = frozen
    return model.eval().requires_grad_(False)


def perception_for(
    shape: ImageShape, config: Config, steps: int | None, trainer: Trainer
) -> Perception | None:
    """Load the network for the perceptual loss, or give None if it would not pay or cannot be had."""
    if not wants_perception(shape, config.autoencoder, steps, trainer.time_limit):
        return None
    try:
        return Perception.load(config.image, trainer.runtime)
    except Unreachable as error:
        trainer.progress(
            Notice(f"Training without the perceptual loss, so the pictures will be soft. {error}")
        )
        return None


def pretrained_encoder(
    choice: Choice, shape: ImageShape, progress: Progress, *, sharp: bool
) -> tuple[Any, Header] | None:
    if choice.kind != "timm":
        return None
    progress(Notice(f"Loading {choice.spec}."))
    return timm.fetch(choice.spec, shape, latent_grid(shape, *grid_layout(shape, sharp=sharp)))


def claim_checkpoints(trainer: Trainer, *settings: object) -> None:
    """Make the trainer's folder this job's, and delete checkpoints made with other images or `settings`."""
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


@torch.no_grad()
def _with_features(
    backbone: timm.FrozenLayers, pixels: Tensor, batch: int, trainer: Trainer, *, mirror: bool
) -> tuple[Tensor, Tensor]:
    """Compute the frozen model's features once, for training. Returns as many images as fit, and theirs."""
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
