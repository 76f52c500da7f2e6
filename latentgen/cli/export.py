"""`latentgen export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from latentgen.cli import options
from latentgen.cli.session import run
from latentgen.config import DEFAULT_EXPORT

if TYPE_CHECKING:
    from latentgen.api.export import Exported


def export(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")] = Path(
        DEFAULT_EXPORT
    ),
    name: options.RunName = None,
    overwrite: options.Overwrite = False,
    workdir: options.Workdir = None,
    seed: options.Ignored = None,
    device: options.Ignored = None,
    precision: options.Ignored = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Write the generator and decoder as one portable file."""
    del seed, device, precision
    run("export", _describe, **locals())


def _describe(result: "Exported") -> Iterator[str]:
    yield f"Wrote {result.run} to {result.path} ({result.bytes / 1e6:.1f} MB)."
