"""The `fit` commands that messages suggest, with the options of the runs that came before."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch

from latentgen import storage
from latentgen.config import Config
from latentgen.errors import InputError
from latentgen.runtime.device import Runtime
from latentgen.storage import Header
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir, option_words
from latentgen.workdir.runs import DEFAULTS, Run, all_runs, latest_run, run_settings


def fit_command(work: Workdir, run: Run) -> str:
    """The `fit` that has this run's options and starts from nothing."""
    return work.command("fit" + option_words(_options(run)))


def fit_from(work: Workdir, run: Run, changes: Mapping[str, object] | None = None) -> str:
    """The `fit` that continues a finished run, which hands its settings down."""
    return work.command(
        "fit" + option_words({"from": run.name, **(changes or {}), **_machine(run.request())})
    )


def fit_again(work: Workdir) -> str:
    """The `fit` that the user is likely to want next: the last one, or its sequel if images were added.

    A run that learned from images which are now gone is not continued, since it would keep what they taught.
    """
    with suppress(InputError):  # A hint is no reason to fail.
        for run in filter(None, [latest_run(work), *reversed(all_runs(work))]):
            request = run.request()
            if request["latents"] == work.cache().digest():
                return _repeat(work, run)
            learned = run.learned() if run.finished else None
            if learned and not learned.missing_from(
                Dataset.divided(
                    work, conditional="labels" in request, all_images="all_images" in request
                ).train
            ):
                return fit_from(work, run)
            return fit_command(work, run)
    return work.command("fit")


def _repeat(work: Workdir, run: Run) -> str:
    """The command that made this very run. Beside --from, even a default has to be spelled out."""
    request = run.request()
    if "from" not in request:
        return fit_command(work, run)
    stated = {key: request[key] for key in DEFAULTS} | {"no-conditional": "labels" not in request}
    return work.command("fit" + option_words({"from": request["from"]["name"], **_options(run), **stated}))


def _options(run: Run) -> dict[str, object]:
    request = run.request()
    return {
        "conditional": "labels" in request,
        "all-images": "all_images" in request,
        **{name: request[name] for name, default in DEFAULTS.items() if request[name] != default},
        "time-limit": request["time_limit"] and f"{request['time_limit']:.12g}s",
        "config": _config_file(run, request["config"], whole="from" in request),
        **_machine(request),
    }


def _machine(request: Header) -> dict[str, object]:
    usual = Runtime.choose()
    device, dtype = request["runtime"]
    precision = "bf16" if dtype == str(torch.bfloat16) else "fp32"
    return {
        "device": None if device == usual.device.type else device,
        "precision": None if (device, dtype) == (usual.device.type, str(usual.dtype)) else precision,
    }


def _config_file(run: Run, settings: Header, *, whole: bool) -> Path | None:
    """The settings that the run changed, as a file in its folder, since the user's own may be gone.

    A run that continued another needs the `whole` of them, to override what it would inherit.
    """
    lines = []
    for name, defaults in run_settings(Config()).items():
        if changed := {
            key: value for key, value in settings[name].items() if whole or value != defaults.get(key)
        }:
            lines += [f"[{name}]\n", *(f"{key} = {json.dumps(value)}\n" for key, value in changed.items())]
    path = run.path / "config.toml"
    if lines and not path.exists():
        with suppress(OSError):
            storage.write_bytes(path, "".join(lines).encode())
    return path if lines else None
