"""`export`: a sampler that works anywhere."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from latentgen import storage
from latentgen.api.load import from_workdir, with_code
from latentgen.api.outputs import check_free, publish
from latentgen.autoencoders import Local, Sealed
from latentgen.config import DEFAULT_EXPORTS, MIN_CROWD, ExportFormat, check_choice
from latentgen.errors import InputError, require
from latentgen.progress import listing
from latentgen.runtime.device import Runtime
from latentgen.sampling.sampler import Sampler
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.hints import fit_command
from latentgen.workdir.runs import finished_run


@dataclass(frozen=True)
class Exported:
    path: Path
    run: str
    bytes: int
    format: str


def export(
    output: PathLike | None = None,
    *,
    workdir: PathLike | None = None,
    name: str | None = None,
    format: ExportFormat | None = None,
    half: bool = False,
    autoencoder: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a run's generator and decoder as safetensors, as ONNX or as a diffusers pipeline."""
    format = format or ("onnx" if str(output).lower().endswith(".onnx") else "safetensors")
    check_choice("--format", format, get_args(ExportFormat))
    work, path = Workdir(workdir), Path(output or DEFAULT_EXPORTS[format])
    run = finished_run(work, name)
    sampler = from_workdir(work, run.name, Runtime.choose("cpu"))
    if small := [name for name, size in sampler.classes.items() if size < MIN_CROWD]:
        raise InputError(
            f"{run.name} holds the mean of each class with under {MIN_CROWD} images, which gives them away: "
            f"{listing(small)}. Run `{fit_command(work, run)}`, which leaves those out, and export that."
        )
    superseded = []
    if format == "safetensors":
        files = {path: sampler.to_bytes(half=half)}
    elif format == "onnx":
        files = {path: _onnx(with_code(sampler, autoencoder, remembered=True), half=half)}
    else:
        from latentgen.formats.pipeline import superseded_files

        files = _pipeline(sampler, path, half=half)
        superseded = superseded_files(path)
    for file, data in files.items():
        check_free(file, [data], overwrite=overwrite)
    for file, data in files.items():
        storage.remove_abandoned(file.parent)
        publish(file, [data], overwrite=overwrite)
    for file in superseded:
        file.unlink(missing_ok=True)
    return Exported(path, run.name, sum(map(len, files.values())), format)


def _onnx(sampler: Sampler, *, half: bool) -> bytes:
    if half:
        raise InputError("ONNX files are float32. Drop --half.")
    if isinstance(sampler.decoder, Sealed):
        sampler.decoder.refuse()
    require("--format onnx", "onnx", "onnxscript", "onnxruntime")
    from latentgen.formats import onnx

    return onnx.to_bytes(sampler.sort_classes())


def _pipeline(sampler: Sampler, folder: Path, *, half: bool) -> dict[Path, bytes]:
    if sampler.decoder is None or sampler.decoder.family == Local.family:
        raise InputError("A diffusers pipeline cannot hold your autoencoder's code. Use --format onnx.")
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a pipeline is a folder. Give another -o.")
    from latentgen.formats import pipeline

    return {folder / name: data for name, data in pipeline.files(sampler, half=half).items()}
