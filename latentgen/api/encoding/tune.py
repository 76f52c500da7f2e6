"""`encode --tune-decoder`: training a work folder's decoder further, while its latents stay valid."""

import shutil
from dataclasses import asdict, replace

import torch

from latentgen.api.encoding.train import claim_checkpoints, perception_for
from latentgen.autoencoders import TRAINED_HERE, Builtin
from latentgen.config import Config
from latentgen.errors import InputError
from latentgen.images.reader import Reader
from latentgen.training.loop import Trainer
from latentgen.training.plan.autoencoder import autoencoder_sample, plan_autoencoder
from latentgen.training.stages.autoencoder import AutoencoderStage
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir

# At the full rate, a short tuning would end worse than it began.
_RATE = 0.5


def check_tunable(work: Workdir) -> None:
    if not work.started:
        raise InputError(
            f"--tune-decoder needs a work folder that `encode` has filled, and {work.path} is not one. "
            "Drop it, or give that folder with -w."
        )
    if work.autoencoder_family() not in TRAINED_HERE or work.settings().imported:
        raise InputError(
            "--tune-decoder trains a built-in or timm decoder on images. "
            f"The autoencoder of {work.path} never changes."
        )


def tune_decoder(work: Workdir, reader: Reader, trainer: Trainer, config: Config, steps: int | None) -> None:
    """Train the work folder's decoder further on its images, and save it.

    The encoder stays as it is, and so does the layer `from_latent`, by which samplers know their latents.
    """
    runtime = trainer.runtime
    model = work.autoencoder(encoder=True)
    assert isinstance(model, Builtin)
    shape = model.shape
    dataset = Dataset.divided(work, conditional=False)
    one_of_each = {dataset.heads.get(key, key): key for key in dataset.train}
    keys, pixels = reader.read([*one_of_each.values()][: autoencoder_sample(shape, runtime.tier)], shape)
    if not keys:
        raise reader.nothing_readable()
    perception = perception_for(shape, config, steps, trainer)
    own = {key: model.config.get(key, 0) for key in ("width", "latent_size", "latent_channels")}
    tuning = replace(config.autoencoder, **own, learning_rate=_RATE * config.autoencoder.learning_rate)
    plan = plan_autoencoder(
        shape, len(keys), runtime.tier, tuning, steps, aligned=False, sharp=bool(perception)
    )
    trainer = replace(trainer, folder=work.decoder_training)
    claim_checkpoints(trainer, b"".join(keys), work.decoder_version(), plan, asdict(tuning), config.image)
    model.decoder.requires_grad_(True)
    images = torch.from_numpy(pixels).to(runtime.device)
    mirror = work.settings().mirror
    stage = AutoencoderStage(
        runtime.place(model), images, tuning, plan, runtime, mirror=mirror, perception=perception
    )
    trainer.train(stage, plan.steps)
    work.save_tuned_decoder(model)
    shutil.rmtree(trainer.checkpoints, ignore_errors=True)
