"""`fit`: train a generator on the cached latents."""

import math
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import get_args

from latentgen import storage
from latentgen import tensorboard as events
from latentgen.autoencoders import Autoencoder, Builtin, Sealed
from latentgen.config import Config, Optimizer, Recipe, check_choice, load_config, parse_budget
from latentgen.errors import InputError, LatentgenError
from latentgen.evaluation.scores import Copying
from latentgen.images.pixels import to_bytes
from latentgen.images.sheets import sheet_bytes
from latentgen.labels import natural_order
from latentgen.progress import Notice, Progress, silent
from latentgen.runtime.device import Runtime, is_out_of_memory
from latentgen.sampling import sampler
from latentgen.sampling.sampler import Sampler
from latentgen.storage import Header
from latentgen.training import recipes
from latentgen.training.loop import Trainer
from latentgen.training.plan import plan_generator
from latentgen.training.stages.contract import Stage
from latentgen.training.stages.match import MatchStage
from latentgen.training.stages.warm_start import WarmStartStage
from latentgen.workdir import trusted_code
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.runs import Run, mark_latest, open_run, run_settings


@dataclass(frozen=True)
class Fitted:
    """`kept` names the stage whose generator scored best. `trained` is False if the run was already done.

    `left_out` counts the images of each class that was too small to learn.
    """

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
    classes: list[str]
    left_out: dict[str, int]
    next: str


def fit(
    *,
    workdir: PathLike | None = None,
    optimizer: Optimizer = "gnn",
    recipe: Recipe = "tuned",
    conditional: bool = False,
    steps: int | None = None,
    time_limit: str | float | None = None,
    name: str | None = None,
    restart: bool = False,
    config: Config | str | Path | None = None,
    tensorboard: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    distributed: bool = False,
    progress: Progress = silent,
) -> Fitted:
    """Train a one-pass generator, or resume the run that the same arguments left unfinished."""
    started = time.monotonic()
    check_choice("--optimizer", optimizer, get_args(Optimizer))
    check_choice("--recipe", recipe, get_args(Recipe))
    seconds, config = parse_budget(steps, time_limit), load_config(config)
    runtime, work = Runtime.choose(device, precision, distributed=distributed), Workdir(workdir)
    work.ready_cache()
    with work.lock(ranks := runtime.ranks):
        dataset = Dataset.open(work, conditional=conditional, progress=progress)
        request = {
            "recipe": recipe,
            "optimizer": optimizer,
            "seed": seed,
            "steps": steps,
            "time_limit": seconds,
            "config": run_settings(config),
            "runtime": [runtime.device.type, str(runtime.dtype)],
            "latents": dataset.cache.digest(),
        } | ({"labels": dataset.labels_digest()} if conditional else {})
        board = Path(tensorboard) if tensorboard and ranks.leader else None
        run = Run(work, ranks.lead(lambda: open_run(work, request, name, restart=restart).name))
        if trained := not run.finished:
            with events.logging_to(board and board / run.name, progress) as logged:
                trainer = Trainer(runtime, seed, run.path, logged, seconds, started)
                result = _train(work, dataset, request, config, trainer)
            ranks.lead(lambda: storage.write_bytes(run.generator_file, result.to_bytes()))
        ranks.lead(lambda: _finish(work, run))
    training = storage.read_tensors(run.generator_file, sampler.KIND)[0]["training"]
    _warn(training, math.prod(dataset.cache.latent_shape), progress)
    following = work.command("sample -n 64" if work.settings().autoencoder else "sample -n 64 --latents")
    classes, seconds = sorted(dataset.classes(), key=natural_order), time.monotonic() - started
    return Fitted(
        run.name,
        run.path,
        trained,
        seconds,
        **training,
        classes=classes,
        left_out=dataset.left_out,
        next=following,
    )


def _train(work: Workdir, dataset: Dataset, request: Header, config: Config, trainer: Trainer) -> Sampler:
    runtime, decoder, paper = trainer.runtime, _preview_decoder(work), request["recipe"] == "paper"
    data = dataset.latents(runtime, config.resources.latent_megabytes, each_dimension=paper)
    if data.windows:
        trainer.progress(Notice(f"To bound memory, the latents are read in {data.windows.count} turns."))
    # Only the built-in decoder is sure to be cheap enough to run at every step.
    seen = decoder if isinstance(decoder, Builtin) and config.match.texture else None
    plan = plan_generator(
        data.shape,
        data.examples,
        runtime.tier,
        config.network,
        request["steps"],
        len(data.classes),
        seconds=trainer.time_limit,
        decoding=seen.decoding_products() if seen else 0,
        paper=paper,
    )

    def preview(stage: Stage, step: int) -> None:
        if decoder and isinstance(stage, WarmStartStage | MatchStage):
            current = Sampler(stage.selection.best, data.normaliser, decoder, runtime.alone, {}, data.classes)
            images = to_bytes(current.sample(min(64, decoder.batch_size())))
            path = trainer.folder / "previews" / f"{trainer.steps_done + step:07d}-{stage.name}.png"
            storage.write_bytes(path, sheet_bytes(images, "preview"), durable=False)

    trainer.on_review = preview
    try:
        recipe = recipes.paper if paper else partial(recipes.tuned, decoder=seen)
        selection = recipe(trainer, data, plan, config, request["optimizer"])
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise LatentgenError(
            f"Training ran out of memory on {runtime.device}. To continue, give --config a file that sets "
            f"`parts = {2 * config.resources.parts}` under [resources]."
        ) from error
    training = {key: request[key] for key in ("recipe", "optimizer", "seed")} | {
        "steps": trainer.steps_done,
        "kept": selection.origin,
        "validation_score": selection.score,
        **asdict(selection.copying),
    }
    return Sampler(selection.best, data.normaliser, None, runtime, training, data.classes).sort_classes()


def _finish(work: Workdir, run: Run) -> None:
    shutil.rmtree(run.path / "checkpoints", ignore_errors=True)
    mark_latest(work, run)


def _preview_decoder(work: Workdir) -> Autoencoder | None:
    """Training needs only the cache, so a local decoder whose code is out of reach just means no previews."""
    decoder = work.decoder()
    with suppress(InputError):
        decoder = decoder and trusted_code.unseal(decoder)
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
