"""`fit`: train a generator on the cached latents."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from latentgen import storage
from latentgen import tensorboard as events
from latentgen.api.fitting.equipment import Equipment
from latentgen.api.fitting.forecast import Planned, forecast
from latentgen.api.fitting.origin import Origin
from latentgen.api.fitting.outcome import Outcome
from latentgen.api.fitting.request import Options, Request
from latentgen.api.fitting.train import train
from latentgen.config import Config, Optimizer, Recipe
from latentgen.errors import GateMissed
from latentgen.labels import natural_order
from latentgen.progress import Notice, Progress, silent
from latentgen.runtime.device import Runtime
from latentgen.training.loop import Trainer
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.runs import Run, mark_latest, matching_runs, open_run


@dataclass(frozen=True)
class Fitted:
    """`kept` names the stage whose generator scored best. `trained` is False if the run was already done.

    `earlier_steps` are those of the runs that it continued. `left_out` counts the images of each class that
    was too small to learn. `views` names the features in which the CFs were matched. `warnings` say what
    went less well than it should have.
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
    earlier_steps: int = 0
    all_images: bool = False
    views: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def fit(
    *,
    workdir: PathLike | None = None,
    from_: PathLike | None = None,
    optimizer: Optimizer | None = None,
    recipe: Recipe | None = None,
    conditional: bool | None = None,
    all_images: bool = False,
    steps: int | None = None,
    time_limit: str | float | None = None,
    name: str | None = None,
    restart: bool = False,
    dry_run: bool = False,
    config: Config | str | Path | None = None,
    tensorboard: PathLike | None = None,
    seed: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    distributed: bool = False,
    progress: Progress = silent,
) -> Fitted | Planned:
    """Train a one-pass generator, or resume the run that the same arguments left unfinished.

    `from_` names a finished run or a sampler to start from. Options that are None take that run's values, or
    else the defaults: `gnn`, `tuned`, no classes and seed 0. A `dry_run` returns the plan and writes nothing.
    `all_images` also trains on the test split, which leaves `evaluate` nothing that is held out.

    A run that collapsed, or ended worse than a Gaussian, is saved and then raises `GateMissed`.
    """
    started = time.monotonic()
    work = Workdir(workdir)
    origin = None
    if from_ is not None:
        work.ready_cache()
        origin = Origin.open(work, from_)
    given = {"recipe": recipe, "optimizer": optimizer, "seed": seed, "steps": steps}
    options = Options.settle(origin, config, time_limit, conditional, all_images, **given)
    runtime = Runtime.choose(device, precision, distributed=distributed)
    ranks = runtime.ranks
    work.ready_cache()
    if dry_run:
        return forecast(Request.make(work, options, runtime, progress), name)
    with work.lock(ranks):
        request = Request.make(work, options, runtime, progress)
        equipment = Equipment(request)
        request = _feasible(request, equipment, name, progress, restart=restart)
        run = Run(
            work, ranks.lead(lambda: open_run(work, request.record(), name, progress, restart=restart).name)
        )
        if trained := not run.finished:
            board = Path(tensorboard, run.name) if tensorboard and ranks.leader else None
            with events.logging_to(board, progress) as logged:
                _train(request, run, equipment, logged, started)
        ranks.lead(run.tidy)
        outcome = ranks.lead(lambda: Outcome.of(run, math.prod(request.job.shape)))
        if not outcome.failure:  # `sample` and `export` go on with the last run that worked.
            ranks.lead(lambda: mark_latest(work, run))
    training = run.training()
    result = Fitted(
        run.name,
        run.path,
        trained,
        time.monotonic() - started,
        **training,
        classes=sorted(request.dataset.classes(), key=natural_order),
        left_out=request.dataset.left_out,
        next=work.command("sample -n 64" if work.settings().autoencoder else "sample -n 64 --latents"),
        warnings=outcome.warnings,
    )
    if outcome.failure:
        raise GateMissed(outcome.failure, result)
    return result


def _feasible(
    request: Request, equipment: Equipment, name: str | None, progress: Progress, *, restart: bool
) -> Request:
    """The request, or the same without the image view if a new run cannot have that."""
    if not request.plan.seen_size:
        return request

    def begun() -> bool:
        return any(name in (None, run.name) for run in matching_runs(request.work, request.record()))

    if (not restart and request.runtime.ranks.lead(begun)) or not (obstacle := equipment.obstacle()):
        return request
    progress(Notice(f"Training without the image view, so the pictures will be less clear. {obstacle}"))
    return request.without_pictures()


def _train(request: Request, run: Run, equipment: Equipment, progress: Progress, started: float) -> None:
    options = request.options
    # A run that continues another must not meet the same batches again.
    seed = options.seed + (options.origin.steps << 32 if options.origin else 0)
    graph = options.config.resources.graph
    trainer = Trainer(request.runtime, seed, run.path, progress, options.seconds, started, graph)
    sampler = train(request, run, trainer, equipment)
    parent = options.origin.run if options.origin else None
    ranks = request.runtime.ranks
    ranks.lead(lambda: run.save_learned(request.dataset.train, list(request.dataset.classes()), parent))
    ranks.lead(lambda: storage.write_bytes(run.generator_file, sampler.to_bytes()))
