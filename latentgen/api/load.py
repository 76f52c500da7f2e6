"""Opening a sampler."""

from pathlib import Path

from latentgen.autoencoders import Autoencoder, Sealed
from latentgen.errors import InputError
from latentgen.runtime.device import Runtime
from latentgen.sampling.location import file_in, located
from latentgen.sampling.sampler import Sampler
from latentgen.workdir import trusted_code
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.runs import finished_run


def load(
    path: PathLike,
    *,
    name: str | None = None,
    autoencoder: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Sampler:
    """Open an exported sampler or pipeline by its path or Hub id, or a run in a work folder.

    The run is the latest, or the one called `name`.
    `autoencoder` names the callable that builds a decoder of the user's own.
    """
    return open_sampler(path, name, autoencoder, Runtime.choose(device, precision))


def open_sampler(path: PathLike, name: str | None, autoencoder: str | None, runtime: Runtime) -> Sampler:
    if file_in(Path(path)).is_dir():
        if not Workdir(path).exists and any(Path(path).iterdir()):
            raise InputError(
                f"The folder {path} is neither a work folder nor a pipeline that latentgen exported."
            )
        return with_code(from_workdir(Workdir(path), name, runtime), autoencoder, remembered=True)
    if name is not None:
        raise InputError(f"--name picks a run in a work folder, but {path} is not one. Drop --name.")
    return with_code(Sampler.from_file(located(Path(path)), runtime), autoencoder, remembered=False)


def from_workdir(work: Workdir, name: str | None, runtime: Runtime) -> Sampler:
    """A local decoder comes sealed."""
    sampler = Sampler.from_file(finished_run(work, name).generator_file, runtime, work.decoder())
    sampler.reading = work.settings().reading_of_others
    sampler.load_encoder = lambda: work.autoencoder(encoder=True) if work.has_encoder() else None
    return sampler


def with_code(sampler: Sampler, spec: str | None, *, remembered: bool) -> Sampler:
    decoder = built(sampler.decoder, spec, remembered=remembered)
    sampler.decoder = decoder and sampler.runtime.place(decoder)
    return sampler


def built(decoder: Autoencoder | None, spec: str | None, *, remembered: bool) -> Autoencoder | None:
    """Build a local decoder with the callable `spec`, or with the one that is `remembered` for it."""
    if isinstance(decoder, Sealed):
        if remembered:
            return trusted_code.unseal(decoder, spec)
        return decoder.opened(spec) if spec else decoder
    if spec:
        raise InputError("This sampler needs no code of yours to decode. Drop --autoencoder.")
    return decoder
