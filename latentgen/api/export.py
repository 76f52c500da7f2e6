"""`export`: one file that samples anywhere."""

from dataclasses import dataclass
from pathlib import Path

from latentgen.api.load import from_workdir
from latentgen.api.outputs import publish
from latentgen.api.runs import finished_run
from latentgen.api.workdir import PathLike, Workdir
from latentgen.config import DEFAULT_EXPORT
from latentgen.runtime import Runtime


@dataclass(frozen=True)
class Exported:
    path: Path
    run: str
    bytes: int


def export(
    output: PathLike = DEFAULT_EXPORT,
    *,
    workdir: PathLike | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a run's generator, normaliser, decoder and configuration to one safetensors file."""
    work = Workdir(workdir)
    run = finished_run(work, name)
    data = from_workdir(work, run.name, Runtime.choose("cpu")).to_bytes()
    publish(Path(output), [data], overwrite=overwrite)
    return Exported(Path(output), run.name, len(data))
