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
    classes: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="NAME",
            help="A class to make. Repeat it for several. [default: as in the data]",
        ),
    ] = None,
    truncation: Annotated[
        float, Option(metavar="X", help="Scale the noise. Under 1 gives more typical and less varied images.")
    ] = 1.0,
    interpolate: Annotated[
        bool, Option("--interpolate", help="Make a smooth path through random images, or between classes.")
    ] = False,
    frames: Annotated[
        int | None, Option(metavar="N", help="Images on each leg of that path. [default: 8]")
    ] = None,
    animation: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the path as a .gif or .webp.")
    ] = None,
    format: Annotated[ImageFormat, Option(help="The type of each image file.")] = "png",
    latents: Annotated[bool, Option("--latents", help="Write latents.npy, and decode nothing.")] = False,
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
    """Write new images, and a contact sheet beside their folder."""
    run("sample", _describe, **locals())


def _describe(result: "Sampled") -> Iterator[str]:
    yield f"Wrote {result.count:,} {'images' if result.sheet else 'latents'} to {result.path}."
    others = {"Contact sheet": result.sheet, "Labels": result.labels, "Animation": result.animation}
    yield from (f"{title}: {path}" for title, path in others.items() if path)
