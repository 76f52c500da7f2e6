"""`latentgen sample`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import DEFAULT_SAMPLES, ImageFormat

if TYPE_CHECKING:
    from latentgen.api.sample import Sampled


def sample(
    n: Annotated[int, Option("-n", metavar="N", help="How many to make.")] = 64,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")] = Path(
        DEFAULT_SAMPLES
    ),
    model: Annotated[
        Path | None, Option(metavar="FILE", help="An exported sampler, in place of a work folder.")
    ] = None,
    format: Annotated[ImageFormat, Option(help="The type of each image file.")] = "png",
    latents: Annotated[bool, Option("--latents", help="Write latents.npy, and decode nothing.")] = False,
    name: options.RunName = None,
    autoencoder: options.Code = None,
    overwrite: options.Overwrite = False,
    workdir: options.Workdir = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Write new images, and a contact sheet beside their folder."""
    run("sample", _describe, **locals())


def _describe(result: "Sampled") -> Iterator[str]:
    yield f"Wrote {result.count:,} {'images' if result.sheet else 'latents'} to {result.path}."
    if result.sheet:
        yield f"Contact sheet: {result.sheet}"
