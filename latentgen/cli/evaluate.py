"""`latentgen eval`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import DEFAULT_FEATURES
from latentgen.evaluation.tables import remarks, score_table

if TYPE_CHECKING:
    from latentgen.api.evaluate import Evaluated


def evaluate(
    n: Annotated[
        int | None,
        Option("-n", metavar="N", help="Compare at most this many images. [default: 1,000; 10,000 on CUDA]"),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="The report. [default: report.html in the work folder]"
        ),
    ] = None,
    features: Annotated[
        str, Option(metavar="NAME", help="dinov2, a timm model's name, or inception for FID.")
    ] = DEFAULT_FEATURES,
    max_fd: Annotated[float | None, Option(metavar="X", help="Exit with 3 if FD is higher.")] = None,
    min_recall: Annotated[
        float | None, Option(metavar="SHARE", help="Exit with 3 if recall is lower.")
    ] = None,
    max_copy_rate: Annotated[
        float | None, Option(metavar="SHARE", help="Exit with 3 if more samples are near-copies, as in 0.03.")
    ] = None,
    name: options.RunName = None,
    autoencoder: options.Code = None,
    overwrite: options.Overwrite = False,
    workdir: options.Workdir = None,
    config: options.UnusedConfig = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Score the generator against held-out images, and write a report."""
    run("evaluate", _describe, **locals())


def _describe(result: "Evaluated") -> Iterator[str]:
    reference = f"{'held-out' if result.held_out else 'test'} {result.reference}"
    yield f"{result.count:,} of each against {reference}, in {result.features} features:"
    rows = score_table(result)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for title, *cells in rows:
        yield "  ".join([title.ljust(first), *map(str.rjust, cells, widths)])
    yield from remarks(result)
    yield result.verdict
    yield f"This would help: {result.next}"
    yield f"Report: {result.report}" + (
        "" if result.features == "latent" else " (it contains training images)"
    )
