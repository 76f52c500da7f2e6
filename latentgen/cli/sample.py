"""`latentgen sample`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import DEFAULT_SAMPLES, ImageFormat

if TYPE_CHECKING:
    from latentgen.api.sampling.writing import Sampled


def sample(
    n: Annotated[int | None, Option("-n", metavar="N", help="How many to make. [default: 64]")] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")] = Path(
        DEFAULT_SAMPLES
    ),
    model: Annotated[
        Path | None,
        Option(metavar="PATH", help="An exported sampler, pipeline or Hub id, in place of a work folder."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option(
            "--class",
            metavar="NAME",
            help="A class to make. Repeat it for several. [default: as in the data]",
        ),
    ] = None,
    per_class: Annotated[
        int | None, Option(metavar="N", help="In place of -n: this many of each class.")
    ] = None,
    folders: Annotated[
        bool, Option("--folders", help="Put each class in a subfolder, as ImageFolder reads them.")
    ] = False,
    like: Annotated[
        list[str] | None,
        Option(metavar="IMAGE|N", help="Make variations of this picture, or of the sample with this number."),
    ] = None,
    strength: Annotated[
        float | None,
        Option(metavar="X", help="How far they stray, from 0 to 1. [default: 0.5]"),
    ] = None,
    truncation: Annotated[
        float, Option(metavar="X", help="Scale the noise. Under 1 gives more typical and less varied images.")
    ] = 1.0,
    interpolate: Annotated[
        bool,
        Option("--interpolate", help="Make a smooth path through random images, classes or each --like."),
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
