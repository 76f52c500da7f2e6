"""Named training runs in a work folder: what each holds, and which one a request means.

A request is everything that decides the result of a `fit`, and each run stores its own.
"""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import torch

from latentgen import storage
from latentgen.config import Config, check_choice
from latentgen.errors import InputError
from latentgen.progress import Notice, Progress
from latentgen.sampling import sampler
from latentgen.storage import Header
from latentgen.training.checkpoint import Checkpoint
from latentgen.workdir.folder import Workdir

DEFAULTS = {"recipe": "tuned", "optimizer": "gnn", "seed": 0, "steps": None}
_LATEST = ".latest.json"
_LEARNED = "training set"
_SCORE = "score"
# The stages that come before any query, and the tables that only the queries read.
_SHARED_STAGES = ("denoiser", "stand-in", "warm-start")
_QUERY_TABLES = ("cf", "ncf")


@dataclass(frozen=True)
class Learned:
    """What a run has learned from, for the runs that continue it.

    `images` has the first 8 bytes of the key of each image that it or its parents saw. `classes` are its
    denoiser's.
    """

    images: np.ndarray
    classes: list[str]

    def missing_from(self, keys: Sequence[bytes]) -> int:
        return int((~np.isin(self.images, _starts(keys))).sum())


class Run:
    """One training run's folder, under `runs`.

    It is finished once it holds a generator, which never changes after that.
    """

    def __init__(self, work: Workdir, name: str) -> None:
        self.name = name
        self.path = work.runs / name
        self.generator_file = self.path / "generator.safetensors"
        self.request_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self._learned_file = self.path / "training-set.safetensors"
        self._score_file = self.path / "score.json"

    @property
    def finished(self) -> bool:
        return self.generator_file.exists()

    def checkpoint_file(self, stage: str) -> Path:
        return self.path / "checkpoints" / f"{stage}.safetensors"

    def stage_file(self, stage: str) -> Path:
        """The file in which a finished run keeps a stage, for other runs to start from."""
        untidied = self.checkpoint_file(stage)  # A kill can come just after the run has finished.
        return untidied if untidied.exists() else self.path / untidied.name

    def preview_file(self, step: int, stage: str) -> Path:
        return self.path / "previews" / f"{step:07d}-{stage}.png"

    def request(self) -> Header:
        """Read the run's request: everything that decides its result.

        A setting that the file leaves out was at its default. One that no longer exists is ignored.
        """
        stored = storage.read_json(self.request_file, "run")
        defaults = run_settings(Config()).items()
        config = {
            name: {key: stored["config"].get(name, {}).get(key, value) for key, value in table.items()}
            for name, table in defaults
        }
        return stored | {"config": config if "plan" in stored else _planned_depth(config)}

    def answers(self, request: Header) -> bool:
        """Whether this is the run that was asked for.

        An unfinished run goes on under its own plan, so an upgrade that changes plans loses no work. A run of
        format 1 has no plan to compare.
        """
        own = self.request()
        if "plan" not in own:
            request = request | {"config": _planned_depth(request["config"])}
        if "plan" not in own or not self.finished:
            own["plan"] = request["plan"]
        return _identity(own) == _identity(request)

    def training(self) -> Header:
        """The figures of a finished run."""
        return storage.read_tensors(self.generator_file, sampler.KIND)[0]["training"]

    def holds_out(self) -> bool:
        """Whether it left the test split alone."""
        return not self.training().get("all_images")

    def last_score(self) -> Header | None:
        """What `eval` last found, and by which protocol."""
        with suppress(OSError, InputError):
            return storage.read_json(self._score_file, _SCORE)
        return None

    def save_score(self, score: Header) -> None:
        with suppress(OSError):  # `eval` also works in a read-only work folder.
            storage.write_json(self._score_file, _SCORE, score)

    def learned(self) -> Learned | None:
        if not self._learned_file.exists():
            return None
        header, tensors = storage.read_tensors(self._learned_file, _LEARNED, verify=True)
        return Learned(tensors["images"].numpy(), header["classes"])

    def save_learned(self, keys: Sequence[bytes], classes: list[str], parent: "Run | None") -> None:
        inherited = parent.learned() if parent else None
        images = torch.from_numpy(np.union1d(_starts(keys), inherited.images) if inherited else _starts(keys))
        storage.write_tensors(self._learned_file, _LEARNED, {"classes": classes}, {"images": images})

    def tidy(self) -> None:
        """Keep a finished run's first stages, and delete its other checkpoints."""
        for stage in _SHARED_STAGES:
            if (path := self.checkpoint_file(stage)).exists():
                path.replace(self.path / path.name)
        shutil.rmtree(self.checkpoint_file("").parent, ignore_errors=True)


def read_metrics(folder: Path) -> list[Header]:
    """The whole lines of a training log. A kill or a full disk can cut the last one."""
    records = []
    path = folder / "metrics.jsonl"
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict) and {"stage", "step"} <= record.keys()]


def run_settings(config: Config) -> Header:
    """The tables of the configuration that a run's result depends on."""
    return {name: table for name, table in asdict(config).items() if name not in ("autoencoder", "resources")}


def run_config(request: Header) -> Config:
    """The inverse of `run_settings`."""
    config = Config()
    tables = {name: replace(getattr(config, name), **table) for name, table in request["config"].items()}
    return replace(config, **tables)


def all_runs(work: Workdir) -> list[Run]:
    names = [file.parent.name for file in work.runs.glob("[!.]*/run.json")]
    return [Run(work, name) for name in sorted(names, key=lambda name: (len(name), name))]


def matching_runs(work: Workdir, request: Header) -> list[Run]:
    """The runs that answer this request, the newest first."""
    return [run for run in reversed(all_runs(work)) if run.answers(request)]


def open_run(work: Workdir, request: Header, name: str | None, progress: Progress, *, restart: bool) -> Run:
    """Find the run, finished or not, that this request made before, or else start a new one."""
    if name is not None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InputError(f"--name {name} must be up to 64 letters, digits, dots, dashes and underscores.")
        run = Run(work, name)
        if run.request_file.exists():
            if not restart and run.answers(request):
                return run
            if run.finished:
                raise InputError(f"The run {name} is finished, and is never replaced. Give another --name.")
            if not restart:
                raise InputError(
                    f"The run {name} was started with other settings or latents. Give another --name, "
                    "or add --restart to discard it."
                )
    else:
        same = matching_runs(work, request)
        if same and not restart:
            return same[0]
        unused = (run for number in count(1) if not (run := Run(work, f"run-{number}")).path.exists())
        run = next((run for run in same if not run.finished), None) or next(unused)
    if run.request_file.exists() and not run.finished:
        shutil.rmtree(run.path)
    storage.write_json(run.request_file, "run", request)
    if not restart:
        _borrow_stages(work, run, progress)
    return run


def mark_latest(work: Workdir, run: Run) -> None:
    storage.write_json(work.runs / _LATEST, "latest run", {"name": run.name})


def latest_run(work: Workdir) -> Run | None:
    """The finished run that `fit` last returned."""
    finished = {run.name: run for run in all_runs(work) if run.finished}
    marker = work.runs / _LATEST
    name = storage.read_json(marker, "latest run")["name"] if marker.exists() else None
    return finished.get(name or "") or next(reversed(finished.values()), None)


def finished_run(work: Workdir, name: str | None) -> Run:
    if (latest := latest_run(work)) is None:
        work.ready_cache()
        raise InputError(f"There is no trained generator in {work.path}. Run `{work.command('fit')}` first.")
    if name is None:
        return latest
    check_choice("The finished run", name, (run.name for run in all_runs(work) if run.finished))
    return Run(work, name)


def _borrow_stages(work: Workdir, run: Run, progress: Progress) -> None:
    """Copy the first stages from a finished run that differs only in its queries, if there is one.

    That run has trained them exactly as this one would.
    """
    request = run.request()
    for other in filter(lambda other: other.finished, all_runs(work)):
        if (
            request["recipe"] == "tuned"
            and other.request() != request
            and _without_queries(other.request()) == _without_queries(request)
        ):
            with suppress(InputError, FileNotFoundError):  # With a file damaged or deleted, it trains anew.
                shared = (stage for stage in _SHARED_STAGES if stage in request["plan"]["stages"])
                stages = {stage: Checkpoint.read(other.stage_file(stage)) for stage in shared}
                logged = max(stage.position.log_bytes for stage in stages.values())
                storage.write_bytes(run.metrics_file, other.metrics_file.read_bytes()[:logged])
                for name, stage in stages.items():
                    stage.write(run.checkpoint_file(name))
                progress(Notice(f"Reusing the denoiser and the warm start of {other.name}."))
                return


def _identity(request: Header) -> Header:
    """A request in the form that is compared. What it started from counts by its weights, not its path."""
    return request | {"from": request.get("from", {}).get("generator")}


def _without_queries(request: Header) -> Header:
    config = {name: table for name, table in request["config"].items() if name not in _QUERY_TABLES}
    return _identity(request) | {"optimizer": None, "config": config}


def _planned_depth(config: Header) -> Header:
    """Read `blocks = 4`, which was format 1's default, as leaving the depth to the plan."""
    network = config["network"]
    return config | {"network": network | {"blocks": 0}} if network["blocks"] == 4 else config


def _starts(keys: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(keys), np.int64)[::2].copy()
