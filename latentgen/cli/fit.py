"""`latentgen fit`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import Optimizer, Recipe
from latentgen.progress import duration, listing

if TYPE_CHECKING:
    from latentgen.api.fit import Fitted
    from latentgen.api.fitting.forecast import Planned


def fit(
    from_: Annotated[
        str | None,
        Option("--from", metavar="RUN", help="Continue a finished run, or fine-tune an exported sampler."),
    ] = None,
    optimizer: Annotated[
        Optimizer | None, Option(help="What chooses the characteristic function's queries. [default: gnn]")
    ] = None,
    recipe: Annotated[
        Recipe | None, Option(help="`paper` is the method as published. [default: tuned, for better images]")
    ] = None,
    conditional: Annotated[
        bool | None, Option("--conditional/--no-conditional", help="Learn the classes, for `sample --class`.")
    ] = None,
    all_images: Annotated[
        bool, Option("--all-images", help="Also train on the test split, for a last run.")
    ] = False,
    steps: options.Steps = None,
    time_limit: options.TimeLimit = None,
    name: Annotated[
        str | None, Option(metavar="RUN", help="A name for this run. [default: run-1, run-2...]")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Start from the beginning. Finished runs are kept.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, with its time and memory, and train nothing.")
    ] = False,
    tensorboard: options.Tensorboard = None,
    workdir: options.Workdir = None,
    config: options.ConfigFile = None,
    seed: options.InheritedSeed = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Train a generator on the cached latents.

    The same command resumes an interrupted run. Other settings start a new one. With --from, options that
    you leave out are those of that run.
    """
    run("fit", _describe_plan if dry_run else _describe, **locals())


def _describe(result: "Fitted") -> Iterator[str]:
    if result.trained:
        yield f"Trained {result.path}: {result.steps:,} steps in {result.seconds:.0f} s."
    else:
        yield f"{result.run} is already trained with these settings and latents."
    yield f"Novelty {result.novelty:.2f}, copy rate {result.copy_rate:.1%} (unseen real data: 1.00, 1%)."
    yield from (f"Warning: {warning}" for warning in result.warnings)
    if result.classes:
        yield f"Classes for --class: {listing(result.classes)}."
    yield f"Next: {result.next}"


def _describe_plan(plan: "Planned") -> Iterator[str]:
    network = plan.network
    sizes = f"width {network['width']}, {network['blocks']} blocks"
    yield f"Network: {network['kind']}, {sizes}, {plan.parameters / 1e6:.2f} million parameters."
    for name, stage in plan.stages.items():
        yield f"{name}: {stage['steps']:,} steps of {stage['batch']:,}, {stage['share']:.0%} of the time."
    if plan.views:
        yield f"Views: {listing(list(plan.views))}."
    cost = f"about {duration(plan.seconds)} and {plan.memory_bytes / 1e9:.1f} GB of memory"
    yield f"For {plan.examples:,} examples on a typical {plan.device} device: {cost}."
    if plan.run:
        yield f"{plan.run} has this plan, and {'is finished' if plan.finished else 'would be resumed'}."
    yield "Nothing was trained. Drop --dry-run to train."
