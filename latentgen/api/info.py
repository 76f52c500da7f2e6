"""`info`: what a work folder or a sampler holds, and what to run next."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from latentgen.api.load import load
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.labels import natural_order
from latentgen.sampling.location import file_in
from latentgen.storage import Header
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.hints import fit_again
from latentgen.workdir.runs import Run, all_runs, latest_run


@dataclass(frozen=True)
class WorkdirInfo:
    path: Path
    source: str
    autoencoder: str | None
    image_shape: ImageShape | None
    latent_shape: tuple[int, ...] | None
    splits: dict[str, int]
    classes: list[str]
    levels: dict[str, list[float]]
    psnr: float | None
    runs: list[Header]
    latest: str | None
    next: str
    kind: Literal["workdir"] = "workdir"


@dataclass(frozen=True)
class SamplerInfo:
    path: Path
    decoder: str | None
    image_shape: ImageShape | None
    latent_shape: tuple[int, ...]
    generator: Header
    training: Header
    classes: list[str]
    next: str
    kind: Literal["sampler"] = "sampler"


def info(path: PathLike | None = None) -> WorkdirInfo | SamplerInfo:
    """Describe an exported sampler or a work folder, by default the current one."""
    work = Workdir(path)
    if file_in(work.path).is_file():
        return _sampler_info(work.path)
    if not work.exists:
        raise InputError(
            f"There is no work folder or sampler at {work.path}. Check the path, "
            "or start with `latentgen encode FOLDER`."
        )
    settings, cache, latest = work.settings(), work.cache(), latest_run(work)
    if latest is None or not cache.ready or latest.request()["latents"] != cache.digest():
        following = fit_again(work)
    else:
        following = work.command("sample -n 64" if settings.autoencoder else "sample -n 64 --latents")
    return WorkdirInfo(
        path=work.path,
        source=settings.source,
        autoencoder=settings.autoencoder,
        image_shape=settings.image_shape,
        latent_shape=cache.latent_shape if cache.ready else None,
        splits=cache.counts() if cache.ready else {},
        classes=sorted(set(labels.by_key.values()), key=natural_order) if (labels := cache.labels()) else [],
        levels=settings.unusual_levels,
        psnr=settings.report.get("psnr"),
        runs=[_run_info(run, work.decoder_version()) for run in all_runs(work)],
        latest=latest.name if latest else None,
        next=following if cache.ready else "the same `latentgen encode` command again, to finish it",
    )


def _run_info(run: Run, decoder_version: str) -> Header:
    score = run.last_score()
    request = run.request()
    details = (
        run.training() if run.finished else {key: request[key] for key in ("recipe", "optimizer", "seed")}
    )
    origin = request["from"]["name"] if "from" in request else None
    return {
        "name": run.name,
        "finished": run.finished,
        "conditional": "labels" in request,
        "from": origin,
        "score": score and score | {"current": score.get("decoder") == decoder_version},
        **details,
    }


def _sampler_info(path: Path) -> SamplerInfo:
    opened = load(path, device="cpu")
    decoder = opened.decoder
    return SamplerInfo(
        path=path,
        decoder=decoder.family if decoder else None,
        image_shape=decoder.shape if decoder else None,
        latent_shape=opened.latent_shape,
        generator={"kind": (sizes := opened.generator.architecture).kind, **asdict(sizes)},
        training=opened.training,
        classes=sorted(opened.classes, key=natural_order),
        next=f"latentgen sample -n 64 --model {shlex.quote(str(path))}" + ("" if decoder else " --latents"),
    )
