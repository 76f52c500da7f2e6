"""`fit`: train a generator on the cached latents."""

import math
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import get_args

from latentgen import sampler, storage
from latentgen.api import trust
from latentgen.api.runs import Run, mark_latest, open_run
from latentgen.api.workdir import PathLike, Workdir
from latentgen.autoencoders import Autoencoder, Sealed
from latentgen.cache import Cache
from latentgen.config import (
    MAX_LATENT_BYTES,
    Config,
    Optimizer,
    Recipe,
    check_choice,
    check_enough,
    load_config,
    parse_budget,
)
from latentgen.errors import InputError
from latentgen.evaluation.scores import Copying
from latentgen.images.pixels import to_bytes
from latentgen.images.sheets import sheet_bytes
from latentgen.progress import Notice, Progress, silent
from latentgen.runtime import Runtime
from latentgen.sampler import Sampler
from latentgen.storage import Header
from latentgen.training import recipes
from latentgen.training.latents import Latents
from latentgen.training.loop import Trainer
from latentgen.training.match import MatchStage
from latentgen.training.plan import plan_generator
from latentgen.training.stage import Stage
from latentgen.training.warm_start import WarmStartStage


@dataclass(frozen=True)
class Fitted:
    """`kept` names the stage whose generator scored best. `trained` is False if the run was already done."""

    run: str
    path: Path
    trained: bool
    seconds: float
    recipe: str
    optimizer: str
    seed: int
    steps: int
    kept: str
    validation_score: float
    novelty: float
    copy_rate: float
    next: str


def fit(
    *,
    workdir: PathLike | None = None,
    optimizer: Optimizer = "gnn",
    recipe: Recipe = "tuned",
    steps: int | None = None,
    time_limit: str | float | None = None,
    name: str | None = None,
    restart: bool = False,
    config: Config | str | Path | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = silent,
) -> Fitted:
    """Train a one-pass generator, or resume the run that the same arguments left unfinished."""
    started = time.monotonic()
    check_choice("--optimizer", optimizer, get_args(Optimizer))
    check_choice("--recipe", recipe, get_args(Recipe))
    seconds, config = parse_budget(steps, time_limit), load_config(config)
    runtime, work = Runtime.choose(device, precision), Workdir(workdir)
    check_enough(work.ready_cache().counts())
    with work.lock():
        cache = work.ready_cache()
        request = {
            "recipe": recipe,
            "optimizer": optimizer,
            "seed": seed,
            "steps": steps,
            "time_limit": seconds,
            "config": {table: values for table, values in asdict(config).items() if table != "autoencoder"},
            "runtime": [runtime.device.type, str(runtime.dtype)],
            "latents": cache.digest(),
        }
        run = open_run(work, request, name, restart=restart)
        if trained := not run.finished:
            _train(
                work,
                run,
                cache,
                request,
                config,
                Trainer(runtime, seed, run.path, progress, seconds, started),
            )
        mark_latest(work, run)
    training = storage.read_tensors(run.generator_file, sampler.KIND)[0]["training"]
    _warn(training, math.prod(cache.latent_shape), progress)
    following = work.command("sample -n 64" if work.settings().autoencoder else "sample -n 64 --latents")
    return Fitted(run.name, run.path, trained, time.monotonic() - started, **training, next=following)


def training_latents(cache: Cache, runtime: Runtime, recipe: Recipe = "tuned") -> Latents:
    train = cache.latents("train", max_bytes=MAX_LATENT_BYTES).flatten(0, 1)
    validation = cache.latents("validation", max_bytes=MAX_LATENT_BYTES // 8).flatten(0, 1)
    if (train.amax(0) == train.amin(0)).all():
        raise InputError(f"All the latents in {cache.folder} are equal. Check the autoencoder.")
    return Latents.normalise(
        train.to(runtime.device), validation.to(runtime.device), each_dimension=recipe == "paper"
    )


def _train(work: Workdir, run: Run, cache: Cache, request: Header, config: Config, trainer: Trainer) -> None:
    runtime, decoder = trainer.runtime, _preview_decoder(work)
    data = training_latents(cache, runtime, request["recipe"])
    if len(data.train) < (total := cache.counts()["train"] * (2 if work.settings().mirror else 1)):
        trainer.progress(Notice(f"Training on {len(data.train):,} of {total:,} latents, to bound memory."))
    plan = plan_generator(data.shape, len(data.train), runtime.tier, config.network, request["steps"])

    def preview(stage: Stage, step: int) -> None:
        if decoder and isinstance(stage, WarmStartStage | MatchStage):
            current = Sampler(stage.selection.best, data.normaliser, decoder, runtime, {})
            images = to_bytes(current.sample(min(64, 2 * decoder.batch_size())))
            path = run.path / "previews" / f"{trainer.steps_done + step:07d}-{stage.name}.png"
            storage.write_bytes(path, sheet_bytes(images, "preview"), durable=False)

    trainer.on_review = preview
    recipe = recipes.tuned if request["recipe"] == "tuned" else recipes.paper
    selection = recipe(trainer, data, plan, config, request["optimizer"])
    training = {key: request[key] for key in ("recipe", "optimizer", "seed")} | {
        "steps": trainer.steps_done,
        "kept": selection.origin,
        "validation_score": selection.score,
        **asdict(selection.copying),
    }
    result = Sampler(selection.best, data.normaliser, None, runtime, training)
    storage.write_bytes(run.generator_file, result.to_bytes())
    shutil.rmtree(trainer.checkpoints)


def _preview_decoder(work: Workdir) -> Autoencoder | None:
    """Training needs only the cache, so a local decoder whose code is out of reach just means no previews."""
    decoder = work.decoder()
    with suppress(InputError):
        decoder = decoder and trust.unseal(decoder)
    return None if isinstance(decoder, Sealed) else decoder


def _warn(training: Header, dimensions: int, progress: Progress) -> None:
    if training["kept"] in ("gaussian", "warm-start"):
        kept = "a Gaussian fit of the latents" if training["kept"] == "gaussian" else "the warm start"
        advice = "later training scored worse on held-out latents, or came too near the training set"
        progress(Notice(f"Kept {kept}: {advice}. More images or more time would help."))
    if Copying(training["novelty"], training["copy_rate"]).violation(dimensions):
        progress(
            Notice(
                "Even the safest generator's samples are nearer to the training set than unseen data is "
                f"(novelty {training['novelty']:.2f}, copy rate {training['copy_rate']:.1%}). "
                "Look at them before you share them."
            )
        )
