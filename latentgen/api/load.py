"""Opening a sampler."""

from pathlib import Path

from latentgen.api.runs import finished_run
from latentgen.api.workdir import PathLike, Workdir
from latentgen.errors import InputError
from latentgen.runtime import Runtime
from latentgen.sampler import Sampler


def load(
    path: PathLike, *, name: str | None = None, device: str = "auto", precision: str = "auto"
) -> Sampler:
    """Open an exported sampler, or a work folder's latest run or the one called `name`."""
    runtime = Runtime.choose(device, precision)
    if Path(path).is_dir():
        return from_workdir(Workdir(path), name, runtime)
    if name is not None:
        raise InputError(f"--name picks a run in a work folder, but {path} is not one. Drop --name.")
    return Sampler.from_file(Path(path), runtime)


def from_workdir(work: Workdir, name: str | None, runtime: Runtime) -> Sampler:
    return Sampler.from_file(finished_run(work, name).generator_file, runtime, work.decoder())
