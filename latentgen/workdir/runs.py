"""Named training runs in a work folder, and which of them is the latest."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

import torch

from latentgen import storage
from latentgen.config import Config, check_choice
from latentgen.errors import InputError
from latentgen.runtime.device import Runtime
from latentgen.storage import Header
from latentgen.workdir.folder import Workdir, option_words

_LATEST = ".latest.json"
_DEFAULTS = {"recipe": "tuned", "optimizer": "gnn", "seed": 0, "steps": None}


class Run:
    """A folder under `runs`. It is finished once it holds a generator, and never changes after that."""

    def __init__(self, work: Workdir, name: str) -> None:
        self.name, self.path = name, work.runs / name
        self.generator_file = self.path / "generator.safetensors"
        self.request_file = self.path / "run.json"

    @property
    def finished(self) -> bool:
        return self.generator_file.exists()

    def request(self) -> Header:
        """Everything that decides the result. A setting that the file leaves out was at its default."""
        stored = storage.read_json(self.request_file, "run")
        defaults = run_settings(Config()).items()
        return stored | {"config": {name: table | stored["config"].get(name, {}) for name, table in defaults}}


def run_settings(config: Config) -> Header:
    return {name: table for name, table in asdict(config).items() if name not in ("autoencoder", "resources")}


def all_runs(work: Workdir) -> list[Run]:
    names = [file.parent.name for file in work.runs.glob("[!.]*/run.json")]
    return [Run(work, name) for name in sorted(names, key=lambda name: (len(name), name))]


def open_run(work: Workdir, request: Header, name: str | None, *, restart: bool) -> Run:
    """The run that this request finished or left unfinished, or else a new one."""
    if name is not None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InputError(f"--name {name} must be up to 64 letters, digits, dots, dashes and underscores.")
        run = Run(work, name)
        if run.request_file.exists():
            if not restart and run.request() == request:
                return run
            if run.finished:
                raise InputError(f"The run {name} is finished, and is never replaced. Give another --name.")
            if not restart:
                raise InputError(
                    f"The run {name} was started with other settings or latents. Give another --name, "
                    "or add --restart to discard it."
                )
    else:
        same = [run for run in reversed(all_runs(work)) if run.request() == request]
        if same and not restart:
            return same[0]
        unused = (run for number in count(1) if not (run := Run(work, f"run-{number}")).path.exists())
        run = next((run for run in same if not run.finished), None) or next(unused)
    if run.request_file.exists() and not run.finished:
        shutil.rmtree(run.path)
    storage.write_json(run.request_file, "run", request)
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


def fit_command(work: Workdir, run: Run, changes: Mapping[str, object] | None = None) -> str:
    """The `fit` that has this run's options, but for some `changes`."""
    request, usual = run.request(), Runtime.choose()
    device, dtype = request["runtime"]
    precision = "bf16" if dtype == str(torch.bfloat16) else "fp32"
    options = {
        "conditional": "labels" in request,
        **{name: request[name] for name, default in _DEFAULTS.items() if request[name] != default},
        "time-limit": request["time_limit"] and f"{request['time_limit']:.12g}s",
        "config": _config_file(run, request["config"]),
        "device": None if device == usual.device.type else device,
        "precision": None if (device, dtype) == (usual.device.type, str(usual.dtype)) else precision,
    }
    return work.command("fit" + option_words(options | dict(changes or {})))


def fit_again(work: Workdir) -> str:
    """The `fit` that the user is likely to want next: the last one, if there was one."""
    with suppress(InputError):  # A hint is no reason to fail.
        for run in filter(None, [latest_run(work), *reversed(all_runs(work))]):
            return fit_command(work, run)
    return work.command("fit")


def _config_file(run: Run, settings: Header) -> Path | None:
    """The settings that the run changed, as a file in its folder, since the user's own may be gone."""
    lines = []
    for name, defaults in run_settings(Config()).items():
        if changed := {key: value for key, value in settings[name].items() if value != defaults.get(key)}:
            lines += [f"[{name}]\n", *(f"{key} = {json.dumps(value)}\n" for key, value in changed.items())]
    path = run.path / "config.toml"
    if lines and not path.exists():
        with suppress(OSError):
            storage.write_bytes(path, "".join(lines).encode())
    return path if lines else None
