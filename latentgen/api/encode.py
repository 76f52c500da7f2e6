"""`encode`: cache the latents of a set of images, or import ready ones."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

from latentgen import tensorboard as events
from latentgen.api.encoding import tune
from latentgen.api.encoding.job import Encoded, Job
from latentgen.api.encoding.labels import FOLDERS, find_labels
from latentgen.api.encoding.latent_file import LatentFile
from latentgen.api.encoding.source import open_images
from latentgen.api.encoding.spec import BUILTIN, Choice
from latentgen.config import (
    Alpha,
    AutoencoderConfig,
    Config,
    check_choice,
    check_positive,
    load_config,
    parse_bands,
    parse_budget,
    parse_range,
    parse_size,
)
from latentgen.errors import InputError
from latentgen.images.reader import Reader
from latentgen.labels.columns import Asked
from latentgen.progress import Notice, Progress, silent
from latentgen.runtime.device import Runtime
from latentgen.training.loop import Trainer
from latentgen.workdir.folder import PathLike, Settings, Workdir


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
    encoder_weights: PathLike | None = None,
    decoder_weights: PathLike | None = None,
    pixel_range: str | tuple[float, float] | None = None,
    size: int | str | tuple[int, int] | None = None,
    alpha: Alpha | None = None,
    levels: str | tuple[float, float] | None = None,
    bands: str | Sequence[int] | None = None,
    labels: PathLike | None = None,
    label_column: str | None = None,
    file_column: str | None = None,
    mirror: bool = False,
    distinct: bool = False,
    limit: int | None = None,
    strict: bool = False,
    prune: bool = False,
    tune_decoder: bool = False,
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
    """Cache the latents of the images in `source`, or import the file `latents`. Only new ones cost time.

    `tune_decoder` trains a used work folder's decoder further, for `steps` or `time_limit`.
    """
    named = [given for given in (source, latents) if given is not None]
    if len(named) != 1:
        raise InputError(
            "Give either a SOURCE of images, as in `latentgen encode ./photos`, or --latents FILE."
        )
    if latents is not None and (mirror or size is not None or alpha or levels or bands):
        raise InputError(
            "--mirror, --size, --alpha, --levels and --bands apply to images. Drop them, or drop --latents."
        )
    if alpha is not None:
        check_choice("--alpha", alpha, get_args(Alpha))
    check_positive("--limit", limit)
    started, seconds = time.monotonic(), parse_budget(steps, time_limit)
    sides = None if size is None else parse_size(size)
    config = load_config(config)
    tuning = config.autoencoder
    runtime, work = Runtime.choose(device, precision, distributed=distributed), Workdir(workdir)
    runtime.ranks.lead(work.check_usable)
    if tune_decoder:
        tune.check_tunable(work)
    file, encoder_file, decoder_file, table = (
        None if given is None else Path(given).expanduser()
        for given in (weights, encoder_weights, decoder_weights, labels)
    )
    pixels = parse_range("--pixel-range", pixel_range)
    scale = parse_range("--levels", levels)
    shown = parse_bands(bands)
    choice = Choice(
        str(autoencoder or BUILTIN), revision, subfolder, variant, file, pixels, encoder_file, decoder_file
    )
    path = Path(named[0]).expanduser()
    wanted = Settings(
        str(path.resolve()), latents is not None, None, mirror=mirror, levels={}, distinct=distinct
    )
    inputs: Reader | LatentFile
    if latents is None:
        inputs = open_images(path, work, scale, shown, strict=strict, progress=progress)
        wanted.levels = {depth: list(pair) for depth, pair in inputs.reading.levels.items()}
        wanted.bands = list(inputs.reading.bands) if inputs.reading.bands else None
    else:
        inputs = LatentFile(path)
    found = find_labels(inputs, table, Asked(label_column, file_column), progress)
    wanted.options = _words(size=sides, alpha=alpha, levels=scale, bands=shown, pixel_range=pixels)
    wanted.options |= _words(weights=file, encoder_weights=encoder_file, decoder_weights=decoder_file)
    wanted.options |= _words(labels=table, label_column=label_column, file_column=file_column, limit=limit)
    if autoencoder is not None or latents is None:
        wanted.autoencoder, wanted.fingerprint = choice.identify()
        if choice.kind in ("builtin", "timm") and not tune_decoder:
            changed = tuning != AutoencoderConfig() and asdict(tuning)
            given = {"steps": steps, "time-limit": seconds, "seed": seed, "config": changed}
            wanted.training = {option: value for option, value in given.items() if value}

    ranks, board = runtime.ranks, Path(tensorboard) if tensorboard and runtime.ranks.leader else None
    with work.lock(ranks), events.logging_to(board, progress) as logged:
        graph = config.resources.graph
        trainer = Trainer(runtime.alone, seed, work.autoencoder_training, logged, seconds, started, graph)
        ranks.lead(lambda: _set_damaged_aside(work, progress))
        job = Job(work, work.cache(), choice, inputs, inputs.keys[:limit], trainer)
        settings = ranks.lead(lambda: job.settle(wanted, sides, alpha, config))
        if isinstance(inputs, Reader):  # Only the leader has looked at the images so far.
            inputs.reading = replace(inputs.reading, pixel_art=settings.pixel_art)
        encoded = job.fill(settings, runtime)
        tuned = (config, steps) if tune_decoder else None
        return ranks.lead(lambda: job.complete(settings, found, encoded, tuned, prune=prune))


def _words(**options: object) -> dict[str, str]:
    """The options that were given, as the command line would take them from any folder."""
    words: dict[str, str] = {}
    for name, value in options.items():
        if isinstance(value, tuple):
            value = ("x" if name == "size" else ",").join(f"{part:.12g}" for part in value)
        elif isinstance(value, Path) and value != FOLDERS:
            value = value.resolve()
        words |= {name.replace("_", "-"): str(value)} if value else {}
    return words


def _set_damaged_aside(work: Workdir, progress: Progress) -> None:
    for path in work.cache().set_damaged_aside():
        again = "its images are encoded again"
        if path.stem == "labels":
            again = "the labels are read again. Any that came from --labels need that option once more"
        progress(Notice(f"{path} is damaged. It is set aside, and {again}."))
