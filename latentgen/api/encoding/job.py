"""Carrying out one `encode` in a locked work folder: its autoencoder, its cache and its report."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from latentgen.api.encoding import frozen, tune
from latentgen.api.encoding.accounting import Account, account
from latentgen.api.encoding.compatibility import continued
from latentgen.api.encoding.ingest import encode_images
from latentgen.api.encoding.labels import Found, label
from latentgen.api.encoding.latent_file import LatentFile
from latentgen.api.encoding.reconstruct import keep_originals, reconstruct
from latentgen.api.encoding.shape import Shaping, Size
from latentgen.api.encoding.spec import Choice
from latentgen.api.encoding.train import learn, perception_for, pretrained_encoder, training_set
from latentgen.autoencoders import Autoencoder
from latentgen.config import (
    Alpha,
    Config,
)
from latentgen.images.pixels import ImageShape
from latentgen.images.reader import Reader, Skipped
from latentgen.progress import Notice, Progress
from latentgen.runtime.device import Runtime
from latentgen.training.loop import Trainer
from latentgen.workdir import trusted_code
from latentgen.workdir.cache import Cache
from latentgen.workdir.folder import Settings, Workdir
from latentgen.workdir.hints import fit_again
from latentgen.workdir.runs import latest_run
from latentgen.workdir.splits import Placement

# Below this many decibels, reconstructions are little nearer to the images than plain grey is.
_LEAST_PSNR = 11


@dataclass(frozen=True)
class Encoded(Account):
    """`encoded` counts the newly cached images, and `first_frame_only` those whose files have more.

    `classes` counts the images of each class. Where there are classes, `unlabelled` names the rest.
    `levels` has the values that were taken for black and white, for each depth that needed them.
    `perceptual` says whether the autoencoder was first trained here with the perceptual loss.
    """

    workdir: Path
    encoded: int
    pruned: int
    first_frame_only: int
    splits: dict[str, int]
    classes: dict[str, int]
    unlabelled: list[Skipped]
    levels: dict[str, list[float]]
    latent_shape: tuple[int, ...]
    image_shape: ImageShape | None
    autoencoder: str | None
    psnr: float | None
    perceptual: bool
    reconstructions: Path | None
    next: str
    decoder_tuned: bool
    warnings: list[str]


@dataclass(frozen=True)
class Job:
    """One run of `encode`, on the examples with these `keys`, in a work folder that it has locked."""

    work: Workdir
    cache: Cache
    choice: Choice
    inputs: Reader | LatentFile
    keys: Sequence[bytes]
    trainer: Trainer

    def settle(self, wanted: Settings, size: Size | None, alpha: Alpha | None, config: Config) -> Settings:
        """Check a used work folder's settings, or fix a new one's and its autoencoder."""
        work, choice, inputs, trainer = self.work, self.choice, self.inputs, self.trainer
        if work.started:
            settings = continued(work, wanted, size, alpha, choice.pixel_range, self.cache, inputs, self.keys)
            if choice.kind == "local":
                self._autoencoder(encoder=True)  # Refuses code that has been edited.
            work.save_settings(settings)
            return settings
        work.autoencoder_file.unlink(missing_ok=True)  # A pretrained one that has encoded nothing.
        if isinstance(inputs, LatentFile):
            model = (
                frozen.frozen_for_latents(choice, inputs.shape, trainer.progress)
                if wanted.autoencoder
                else None
            )
        else:
            model = self._for_images(wanted, Shaping(inputs, self.keys, choice, size, alpha), config)
        wanted.image_shape = model.shape if model else None
        work.save_settings(wanted)
        if model:
            work.save_autoencoder(model)
        shutil.rmtree(trainer.checkpoints, ignore_errors=True)
        return wanted

    def _for_images(self, wanted: Settings, shaping: Shaping, config: Config) -> Autoencoder:
        """Load or train a new work folder's autoencoder, and note in `wanted` how that was done."""
        choice, reader, trainer = self.choice, shaping.reader, self.trainer
        wanted.pixel_art = bool(shaping.style.block)
        reader.reading = replace(reader.reading, pixel_art=wanted.pixel_art)
        if choice.kind not in ("builtin", "timm"):
            model = frozen.frozen_for_images(choice, reader, self.keys, shaping.size, trainer.runtime)
            shaping.review(model.shape)
            return model
        shape = shaping.trained_here(trainer.runtime.tier)
        shaping.review(shape)
        self.work.save_settings(wanted)
        steps = wanted.training.get("steps")
        perception = perception_for(shape, config, steps, trainer)
        pretrained = pretrained_encoder(choice, shape, trainer.progress, sharp=bool(perception))
        images = training_set(reader, self.keys, shape, trainer.runtime.tier, distinct=wanted.distinct)
        wanted.trained_on = len(self.keys)
        wanted.report["perceptual"] = bool(perception)
        model = learn(choice, images, pretrained, perception, trainer, config, steps, mirror=wanted.mirror)
        self.cache.save_placement(images.placement)  # What the autoencoder has seen stays in training.
        return model

    def complete(
        self,
        settings: Settings,
        found: Found | None,
        encoded: int,
        tuned: tuple[Config, int | None] | None,
        *,
        prune: bool,
    ) -> Encoded:
        """Put the examples in use and report on them. `tuned` is the budget of --tune-decoder."""
        work, cache, inputs = self.work, self.cache, self.inputs
        in_use = set(self.keys).intersection(cache.keys())
        if isinstance(inputs, Reader) and not in_use:
            raise inputs.nothing_readable()
        placement = cache.placement(distinct=settings.distinct)
        cache.select(placement, used := placement.used(in_use))
        _notice_straddling(placement, used, self.trainer.progress)
        classes, unlabelled = label(cache, inputs, [key for key in self.keys if key in in_use], found)
        pruned = cache.prune(in_use) if prune else 0
        if tuned and isinstance(inputs, Reader):
            tune.tune_decoder(work, inputs, self.trainer, *tuned)
        state = cache.digest() + work.decoder_version()
        current = settings.report.get("latents") == state and work.reconstructions.exists()
        if isinstance(inputs, Reader) and not current:
            psnr = reconstruct(work, self._autoencoder(encoder=False), cache, inputs, self.trainer.runtime)
            settings.report |= {"latents": state, "psnr": psnr}
        if isinstance(inputs, Reader):
            keep_originals(work, cache, inputs)
        files = account(inputs, self.keys, placement, used)
        settings.report["unused"] = files.unused()
        work.save_settings(settings)
        if paged := len(in_use.intersection(cache.paged())):
            advice = "To learn from the others, save each as a file."
            self.trainer.progress(
                Notice(f"Only the first page or frame of {paged:,} files is used. {advice}")
            )
        return Encoded(
            **vars(files),
            workdir=work.path,
            encoded=encoded,
            pruned=pruned,
            first_frame_only=paged,
            splits=cache.counts(),
            classes=classes,
            unlabelled=unlabelled,
            levels=settings.unusual_levels,
            latent_shape=cache.latent_shape,
            image_shape=settings.image_shape,
            autoencoder=settings.autoencoder,
            psnr=settings.report.get("psnr"),
            perceptual=settings.report.get("perceptual", False),
            reconstructions=None if settings.imported else work.reconstructions,
            next=work.command("eval") if tuned and latest_run(work) else fit_again(work),
            decoder_tuned=bool(tuned),
            warnings=_warnings(settings),
        )

    def fill(self, settings: Settings, runtime: Runtime) -> int:
        """Add the latents that the cache lacks, and return their number."""
        inputs, cached = self.inputs, set(self.cache.keys())
        new = [key for key in self.keys if key not in cached]
        if isinstance(inputs, LatentFile):
            runtime.ranks.lead(lambda: inputs.copy_into(self.cache, new, self.trainer.progress))
            return len(new)
        runtime.ranks.lead(lambda: self.cache.save_hashes(inputs.signed))
        assert settings.image_shape
        load = partial(self._autoencoder, encoder=True)
        return encode_images(
            inputs, new, settings.image_shape, load, self.cache, runtime, mirror=settings.mirror
        )

    def _autoencoder(self, *, encoder: bool) -> Autoencoder:
        code = self.choice.spec if self.choice.kind == "local" else None
        return trusted_code.unseal(self.work.autoencoder(encoder=encoder), code)


def _warnings(settings: Settings) -> list[str]:
    if (settings.report.get("psnr") or _LEAST_PSNR) >= _LEAST_PSNR:
        return []
    return ["The autoencoder does not reproduce these images. Check that it has its trained weights."]


def _notice_straddling(placement: Placement, used: np.ndarray, progress: Progress) -> None:
    """Images never change their split, even if they turn out to be near-copies of those in another."""
    families = placement.examples(used)
    if (divided := sum(placement.families(used).values()) - families) > families / 20:
        advice = "which flatters the scores. A new work folder (-w) would keep each group together."
        progress(Notice(f"About {divided:,} groups of near-copies lie in more than one split, {advice}"))
