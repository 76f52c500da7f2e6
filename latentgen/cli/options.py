"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from latentgen.config import DEFAULT_WORKDIR, WORKDIR_VARIABLE

Workdir = Annotated[
    Path | None,
    Option(
        "--workdir",
        "-w",
        metavar="DIR",
        help=f"The work folder. [default: ${WORKDIR_VARIABLE}, or {DEFAULT_WORKDIR}]",
    ),
]
Steps = Annotated[
    int | None, Option(metavar="N", help="Training steps. [default: from the data and the device]")
]
TimeLimit = Annotated[
    str | None, Option(metavar="TIME", help="Train to a deadline such as 90s, 10m or 2h. Not repeatable.")
]
RunName = Annotated[str | None, Option("--name", metavar="RUN", help="The run to use. [default: the latest]")]
Code = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="The callable that builds a decoder of your own.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist with other content.")]
ConfigFile = Annotated[
    Path | None, Option(metavar="FILE", envvar="LATENTGEN_CONFIG", help="A TOML file of expert settings.")
]
Tensorboard = Annotated[Path | None, Option(metavar="DIR", help="Also log training metrics here.")]
Seed = Annotated[int, Option(metavar="N", envvar="LATENTGEN_SEED", help="The seed of every random choice.")]
InheritedSeed = Annotated[
    int | None,
    Option(metavar="N", envvar="LATENTGEN_SEED", help="The seed of every random choice. [default: 0]"),
]
Device = Annotated[
    str, Option(metavar="NAME", envvar="LATENTGEN_DEVICE", help="auto, cpu, cuda, cuda:N or mps.")
]
Precision = Annotated[str, Option(metavar="NAME", envvar="LATENTGEN_PRECISION", help="auto, bf16 or fp32.")]
Json = Annotated[bool, Option("--json", help="Print the result, or the error, as one JSON object.")]
Quiet = Annotated[
    bool, Option("--quiet", "-q", envvar="LATENTGEN_QUIET", help="Show no progress or notices.")
]
Debug = Annotated[bool, Option("--debug", help="Show tracebacks and libraries' warnings.")]
#: For commands that have no use for them, so that a script can pass the same options to every command.
Ignored = Annotated[str | None, Option(hidden=True)]
UnusedConfig = Annotated[Path | None, Option(hidden=True)]
