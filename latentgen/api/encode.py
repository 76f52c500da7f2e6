"""`encode`: cache the latents of a set of images, or import ready ones."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from latentgen import tensorboard as events
from latentgen.api import prepare, trust
from latentgen.api.choice import BUILTIN, Choice, parse_pixel_range
from latentgen.api.continuing import continued
from latentgen.api.ingest import encode_images
from latentgen.api.labelling import Found, find_labels, label
from latentgen.api.latent_file import LatentFile
from latentgen.api.learn import learn
from latentgen.api.outputs import is_own_output
from latentgen.api.reconstruct import reconstruct
from latentgen.api.workdir import PathLike, Settings, Workdir
from latentgen.autoencoders import Autoencoder
from latentgen.cache import Cache
from latentgen.config import AutoencoderConfig, Config, check_positive, load_config, parse_budget, parse_size
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.images.reader import Reader, Skipped
from latentgen.images.sources import open_source
from latentgen.progress import Notice, Progress, silent
from latentgen.runtime import Runtime
from latentgen.training.loop import Trainer
from latentgen.training.plan import autoencoder_sample


@dataclass(frozen=True)
class Encoded:
    """`images` counts the usable ones, `encoded` the newly cached, and `duplicates` the unused copies.

    `classes` counts the images of each class. Where there are classes, `unlabelled` names the rest.
    """

    workdir: Path
    images: int
    encoded: int
    duplicates: int
    pruned: int
    skipped: list[Skipped]
    splits: dict[str, int]
    classes: dict[str, int]
    unlabelled: list[Skipped]
    latent_shape: tuple[int, ...]
    image_shape: ImageShape | None
    autoencoder: str | None
    psnr: float | None
    reconstructions: Path | None
    next: str


def encode(
    source: PathLike | None = None,
    *,
    workdir: PathLike | None = None,
    latents: PathLike | None = None,
    autoencoder: PathLike | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    variant: str | None = None,
    weights: PathLike | None = None,
    pixel_range: str | tuple[float, float] | None = None,
    size: int | str | tuple[int, int] | None = None,
    labels: PathLike | None = None,
    label_column: str | None = None,
    mirror: bool = False,
    limit: int | None = None,
    strict: bool = False,
    prune: bool = False,
    steps: int | None = None,
    time_limit: str | float | None = None,
    config: Config | str | Path | None = None,
    tensorboard: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    distributed: bool = False,
    progress: Progress = silent,
) -> Encoded:
    """Cache the latents of the images in `source`, or import the file `latents`. Only new ones cost time."""
    named = [given for given in (source, latents) if given is not None]
    if len(named) != 1:
        raise InputError(
            "Give either a SOURCE of images, as in `latentgen encode ./photos`, or --latents FILE."
        )
    if latents is not None and (mirror or size is not None):
        raise InputError("--mirror and --size apply to images. Drop them, or drop --latents.")
    check_positive("--limit", limit)
    started, seconds = time.monotonic(), parse_budget(steps, time_limit)
    sides, tuning = None if size is None else parse_size(size), load_config(config).autoencoder
    runtime, work = Runtime.choose(device, precision, distributed=distributed), Workdir(workdir)
    runtime.ranks.lead(work.check_usable)
    file = None if weights is None else Path(weights).expanduser()
    choice = Choice(
        str(autoencoder or BUILTIN), revision, subfolder, variant, file, parse_pixel_range(pixel_range)
    )
    path = Path(named[0]).expanduser()
    inputs: Reader | LatentFile
    if latents is None:
        opened = open_source(path, is_own_output)
        inputs = Reader(opened, strict=strict, progress=progress, known=work.cache().hashes())
    else:
        inputs = LatentFile(path)
    found = find_labels(inputs, None if labels is None else Path(labels).expanduser(), label_column)
    wanted = Settings(str(path.resolve()), latents is not None, None, mirror=mirror)
    if autoencoder is not None or latents is None:
        wanted.autoencoder, wanted.fingerprint = choice.identify()
        if choice.kind in ("builtin", "timm"):
            changed = tuning != AutoencoderConfig() and asdict(tuning)
            given = {"steps": steps, "time-limit": seconds, "seed": seed, "config": changed}
            wanted.training = {option: value for option, value in given.items() if value}

    ranks, board = runtime.ranks, Path(tensorboard) if tensorboard and runtime.ranks.leader else None
    with work.lock(ranks), events.logging_to(board, progress) as logged:
        trainer = Trainer(runtime.alone, seed, work.autoencoder_training, logged, seconds, started)
        ranks.lead(lambda: _set_damaged_aside(work, progress))
        job = _Job(work, work.cache(), choice, inputs, inputs.keys[:limit], trainer)
        settings = ranks.lead(lambda: job.settle(wanted, sides, tuning))
        encoded = job.fill(settings, runtime)
        return ranks.lead(lambda: job.complete(settings, found, encoded, prune=prune))


def _set_damaged_aside(work: Workdir, progress: Progress) -> None:
    for path in work.cache().set_damaged_aside():
        progress(Notice(f"{path} is damaged. It is set aside, and its images are encoded again."))


@dataclass(frozen=True)
class _Job:
    """One run of `encode`, on the examples with these `keys`, in a work folder that it has locked."""

    work: Workdir
    cache: Cache
    choice: Choice
    inputs: Reader | LatentFile
    keys: Sequence[bytes]
    trainer: Trainer

    def settle(self, wanted: Settings, size: prepare.Size | None, tuning: AutoencoderConfig) -> Settings:
        """Check a used work folder's settings, or fix a new one's and its autoencoder."""
        work, choice, inputs, trainer = self.work, self.choice, self.inputs, self.trainer
        if work.exists and (
            self.cache.keys() or (work.settings().trained_on and work.autoencoder_file.exists())
        ):
            settings = continued(work, wanted, size, choice.pixel_range, self.cache, inputs, self.keys)
            if choice.kind == "local":
                self._autoencoder(encoder=True)  # Refuses code that has been edited.
            return settings
        work.autoencoder_file.unlink(missing_ok=True)  # A pretrained one that has encoded nothing.
        if isinstance(inputs, LatentFile):
            model = (
                prepare.frozen_for_latents(choice, inputs.shape, trainer.progress)
                if wanted.autoencoder
                else None
            )
        elif choice.kind in ("builtin", "timm"):
            shape = prepare.builtin_shape(inputs, self.keys, size, trainer.runtime.tier)
            work.save_settings(wanted)
            steps, wanted.trained_on = wanted.training.get("steps"), len(self.keys)
            model = learn(choice, inputs, self.keys, shape, trainer, tuning, steps, mirror=wanted.mirror)
        else:
            model = prepare.frozen_for_images(choice, inputs, self.keys, size, trainer.runtime)
        wanted.image_shape = model.shape if model else None
        work.save_settings(wanted)
        if model:
            work.save_autoencoder(model)
        shutil.rmtree(trainer.checkpoints, ignore_errors=True)
        return wanted

    def complete(self, settings: Settings, found: Found | None, encoded: int, *, prune: bool) -> Encoded:
        work, cache, inputs = self.work, self.cache, self.inputs
        in_use = set(self.keys).intersection(cache.keys())
        if isinstance(inputs, Reader) and not in_use:
            raise inputs.nothing_readable()
        cache.select(in_use)
        classes, unlabelled = label(cache, inputs, [key for key in self.keys if key in in_use], found)
        pruned = cache.prune(in_use) if prune else 0
        current = settings.report.get("latents") == cache.digest() and work.reconstructions.exists()
        if isinstance(inputs, Reader) and not current:
            psnr = reconstruct(work, self._autoencoder(encoder=False), cache, inputs, self.trainer.runtime)
            settings.report = {"latents": cache.digest(), "psnr": psnr}
        work.save_settings(settings)
        images, splits = sum(len(inputs.indices(key)) for key in in_use), cache.counts()
        skipped = inputs.skipped if isinstance(inputs, Reader) else {}
        return Encoded(
            workdir=work.path,
            images=images,
            encoded=encoded,
            duplicates=images - sum(splits.values()),
            pruned=pruned,
            skipped=[skipped[index] for index in sorted(skipped)],
            splits=splits,
            classes=classes,
            unlabelled=unlabelled,
            latent_shape=cache.latent_shape,
            image_shape=settings.image_shape,
            autoencoder=settings.autoencoder,
            psnr=settings.report.get("psnr"),
            reconstructions=None if settings.imported else work.reconstructions,
            next=work.command("fit"),
        )

    def fill(self, settings: Settings, runtime: Runtime) -> int:
        """Add the latents that the cache lacks, and return their number."""
        inputs, cached = self.inputs, set(self.cache.keys())
        if isinstance(inputs, LatentFile):
            new = [key for key in self.keys if key not in cached]
            runtime.ranks.lead(lambda: inputs.copy_into(self.cache, new, self.trainer.progress))
            return len(new)
        runtime.ranks.lead(lambda: self.cache.save_hashes(inputs.signed))
        assert settings.image_shape
        # The images that an autoencoder trains on come first, so that no later twin can change their split.
        first = autoencoder_sample(settings.image_shape, runtime.tier) if settings.trained_on else 0
        parts = [
            [key for key in part if key not in cached] for part in (self.keys[:first], self.keys[first:])
        ]
        load = partial(self._autoencoder, encoder=True)
        return encode_images(
            inputs, parts, settings.image_shape, load, self.cache, runtime, mirror=settings.mirror
        )

    def _autoencoder(self, *, encoder: bool) -> Autoencoder:
        code = self.choice.spec if self.choice.kind == "local" else None
        return trust.unseal(self.work.autoencoder(encoder=encoder), code)
