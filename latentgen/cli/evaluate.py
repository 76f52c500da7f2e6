"""`latentgen eval`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import DEFAULT_FEATURES, Reference
from latentgen.evaluation.tables import remarks, score_table

if TYPE_CHECKING:
    from latentgen.api.scoring.result import Evaluated


def evaluate(
    n: Annotated[
        int | None,
        Option(
            "-n",
            metavar="N",
            help="Score at most this many samples. [default: 1,000; 10,000 on CUDA; 50,000 against all]",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(metavar="RUN", help="The run to score. Repeat it to compare runs. [default: the latest]"),
    ] = None,
    images: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Score these samples from another tool. It can be repeated too."),
    ] = None,
    reference: Annotated[
        Reference, Option(help="Compare with the held-out test images, or with all images as papers do.")
    ] = "test",
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="The report. [default: report.html in the work folder]"
        ),
    ] = None,
    features: Annotated[
        str, Option(metavar="NAME", help="dinov2, dinov2-large, inception for FID, or a timm model's name.")
    ] = DEFAULT_FEATURES,
    feature_weights: Annotated[
        Path | None, Option(metavar="FILE", help="Inception's or DINOv2's weights, in place of the download.")
    ] = None,
    max_fd: Annotated[float | None, Option(metavar="X", help="Exit with 3 if FD is higher.")] = None,
    min_recall: Annotated[
        float | None, Option(metavar="SHARE", help="Exit with 3 if recall is lower.")
    ] = None,
    max_copy_rate: Annotated[
        float | None, Option(metavar="SHARE", help="Exit with 3 if more samples are near-copies, as in 0.03.")
    ] = None,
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
    """Score samples against real images, say what limits them, and write a report."""
    run("evaluate", _describe, **locals())


def _describe(result: "Evaluated") -> Iterator[str]:
    yield f"{result.protocol}:"
    rows = score_table(result)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for title, *cells in rows:
        yield "  ".join([title.ljust(first), *map(str.rjust, cells, widths)])
    yield from remarks(result)
    yield result.verdict
    if result.next:
        yield f"This would help: {result.next}"
    yield f"Report: {result.report}" + (
        "" if result.features == "latent" else " (it contains training images)"
    )
