"""`latentgen fit`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import Optimizer, Recipe
from latentgen.progress import listing

if TYPE_CHECKING:
    from latentgen.api.fit import Fitted


def fit(
    optimizer: Annotated[
        Optimizer, Option(help="What chooses the characteristic function's queries.")
    ] = "gnn",
    recipe: Annotated[
        Recipe, Option(help="`paper` is the method as published; `tuned` gives better images.")
    ] = "tuned",
    conditional: Annotated[
        bool, Option("--conditional", help="Learn the classes, for `sample --class`.")
    ] = False,
    steps: options.Steps = None,
    time_limit: options.TimeLimit = None,
    name: Annotated[
        str | None, Option(metavar="RUN", help="A name for this run. [default: run-1, run-2...]")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Start from the beginning. Finished runs are kept.")
    ] = False,
    tensorboard: options.Tensorboard = None,
    workdir: options.Workdir = None,
    config: options.ConfigFile = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Train a generator on the cached latents.

    The same command resumes an interrupted run. Other settings start a new one.
    """
    run("fit", _describe, **locals())


def _describe(result: "Fitted") -> Iterator[str]:
    if result.trained:
        yield f"Trained {result.path}: {result.steps:,} steps in {result.seconds:.0f} s."
    else:
        yield f"{result.run} is already trained with these settings and latents."
    yield f"Novelty {result.novelty:.2f}, copy rate {result.copy_rate:.1%} (unseen real data: 1.00, 1%)."
    if result.classes:
        yield f"Classes for --class: {listing(result.classes)}."
    yield f"Next: {result.next}"
