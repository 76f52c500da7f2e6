"""`encode`: cache the latents of a set of images, or import ready ones."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from latentgen.api import prepare
from latentgen.api.continuing import continued
from latentgen.api.ingest import LatentFile, encode_images
from latentgen.api.outputs import is_own_output
from latentgen.api.reconstruct import reconstruct
from latentgen.api.workdir import PathLike, Settings, Workdir
from latentgen.cache import Cache
from latentgen.config import AutoencoderConfig, Config, check_positive, load_config, parse_budget, parse_size
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.images.reader import Reader, Skipped
from latentgen.images.sources import open_source
from latentgen.progress import Progress, silent
from latentgen.runtime import Runtime
from latentgen.training.loop import Trainer


@dataclass(frozen=True)
class Encoded:
    """`images` counts the usable ones, `encoded` the newly cached, and `duplicates` the unused copies."""

    workdir: Path
    images: int
    encoded: int
    duplicates: int
    pruned: int
    skipped: list[Skipped]
    splits: dict[str, int]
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
    size: int | str | tuple[int, int] | None = None,
    mirror: bool = False,
    limit: int | None = None,
    strict: bool = False,
    prune: bool = False,
    steps: int | None = None,
    time_limit: str | float | None = None,
    config: Config | str | Path | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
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
    runtime, work = Runtime.choose(device, precision), Workdir(workdir)
    work.check_usable()
    path = Path(named[0]).expanduser()
    inputs: Reader | LatentFile
    if latents is None:
        inputs = Reader(open_source(path, is_own_output), strict=strict, progress=progress)
    else:
        inputs = LatentFile(path)
    keys = inputs.keys[:limit]
    wanted = Settings(str(path.resolve()), latents is not None, None, mirror=mirror)
    if autoencoder is not None or latents is None:
        wanted.autoencoder, wanted.fingerprint = prepare.identify(autoencoder or prepare.BUILTIN)
    if wanted.autoencoder == prepare.BUILTIN:
        changed = tuning != AutoencoderConfig() and asdict(tuning)
        given = {"steps": steps, "time-limit": seconds, "seed": seed, "config": changed}
        wanted.training = {option: value for option, value in given.items() if value}

    with work.lock():
        cache = work.cache()
        if work.exists and (cache.keys() or (work.settings().trained_on and work.autoencoder_file.exists())):
            settings = continued(work, wanted, sides, cache, inputs, keys)
        else:
            settings = wanted
            trainer = Trainer(runtime, seed, work.autoencoder_training, progress, seconds, started)
            _begin(work, settings, inputs, keys, sides, trainer, tuning)
        encoded = _fill(work, settings, cache, inputs, keys, runtime, progress)
        in_use = set(keys).intersection(cache.keys())
        if not in_use:
            raise InputError(f"None of the images in {path} can be read. Add --strict to see why.")
        cache.select(in_use)
        pruned = cache.prune(in_use) if prune else 0
        current = settings.report.get("latents") == cache.digest() and work.reconstructions.exists()
        if isinstance(inputs, Reader) and not current:
            settings.report = {"latents": cache.digest(), "psnr": reconstruct(work, cache, inputs, runtime)}
        work.save_settings(settings)
    return _summary(work, settings, cache, inputs, in_use, encoded=encoded, pruned=pruned)


def _summary(
    work: Workdir,
    settings: Settings,
    cache: Cache,
    inputs: Reader | LatentFile,
    in_use: set[bytes],
    *,
    encoded: int,
    pruned: int,
) -> Encoded:
    images, splits = inputs.files(in_use), cache.counts()
    skipped = inputs.skipped if isinstance(inputs, Reader) else {}
    return Encoded(
        workdir=work.path,
        images=images,
        encoded=encoded,
        duplicates=images - sum(splits.values()),
        pruned=pruned,
        skipped=[skipped[index] for index in sorted(skipped)],
        splits=splits,
        latent_shape=cache.latent_shape,
        image_shape=settings.image_shape,
        autoencoder=settings.autoencoder,
        psnr=settings.report.get("psnr"),
        reconstructions=None if settings.imported else work.reconstructions,
        next=work.command("fit"),
    )


def _begin(
    work: Workdir,
    settings: Settings,
    inputs: Reader | LatentFile,
    keys: Sequence[bytes],
    size: prepare.Size | None,
    trainer: Trainer,
    tuning: AutoencoderConfig,
) -> None:
    """Fix a new work folder's settings and its autoencoder."""
    work.autoencoder_file.unlink(missing_ok=True)  # A pretrained one that has encoded nothing.
    spec, tier, model = settings.autoencoder, trainer.runtime.tier, None
    if isinstance(inputs, LatentFile):
        model = prepare.frozen_for_latents(spec, inputs.shape, trainer.progress) if spec else None
    elif spec and spec != prepare.BUILTIN:
        model = prepare.frozen_for_images(spec, inputs, keys, size, tier)
    else:
        shape = prepare.builtin_shape(inputs, keys, size, tier)
        work.save_settings(settings)
        steps, settings.trained_on = settings.training.get("steps"), len(keys)
        model = prepare.train_builtin(inputs, keys, shape, trainer, tuning, steps, mirror=settings.mirror)
    settings.image_shape = model.shape if model else None
    work.save_settings(settings)
    if model:
        work.save_autoencoder(model)
    shutil.rmtree(trainer.checkpoints, ignore_errors=True)


def _fill(
    work: Workdir,
    settings: Settings,
    cache: Cache,
    inputs: Reader | LatentFile,
    keys: Sequence[bytes],
    runtime: Runtime,
    progress: Progress,
) -> int:
    """Add the latents that the cache lacks, and return their number."""
    cached = set(cache.keys())
    new = [key for key in keys if key not in cached]
    if isinstance(inputs, LatentFile):
        inputs.copy_into(cache, new, progress)
        return len(new)
    if not new:
        return 0
    model = runtime.place(work.autoencoder(encoder=True))
    return encode_images(inputs, new, model, cache, runtime, mirror=settings.mirror)
