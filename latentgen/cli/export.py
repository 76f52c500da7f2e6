"""`latentgen export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import ExportFormat

if TYPE_CHECKING:
    from latentgen.api.export import Exported


def export(
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="PATH", help="[default: sampler.safetensors, sampler.onnx or pipeline]"
        ),
    ] = None,
    format: Annotated[
        ExportFormat | None, Option(help="[default: onnx if -o ends so, or safetensors]")
    ] = None,
    half: Annotated[bool, Option("--half", help="Store weights as float16, at half the size.")] = False,
    autoencoder: options.Code = None,
    name: options.RunName = None,
    overwrite: options.Overwrite = False,
    workdir: options.Workdir = None,
    config: options.UnusedConfig = None,
    seed: options.Ignored = None,
    device: options.Ignored = None,
    precision: options.Ignored = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Write the generator and decoder in a portable form."""
    del seed, device, precision
    run("export", _describe, **locals())


def _describe(result: "Exported") -> Iterator[str]:
    yield f"Wrote {result.run} to {result.path} ({result.bytes / 1e6:.1f} MB)."
