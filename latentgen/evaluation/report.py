"""`report.html`: one file with no scripts, which loads nothing from anywhere."""

import base64
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import groupby
from pathlib import PureWindowsPath
from typing import Any

import jinja2
import numpy as np

from latentgen.evaluation.charts import Chart, chart
from latentgen.evaluation.comparison import RADII
from latentgen.evaluation.tables import class_table, remarks, score_table
from latentgen.images.sheets import image_bytes


@dataclass(frozen=True)
class Gallery:
    """One entry's `samples`, each with its class. `nearest` has a sample, a training image and its name."""

    name: str
    samples: Sequence[tuple[np.ndarray, str | None]]
    nearest: Sequence[tuple[np.ndarray, np.ndarray, str]]


@dataclass(frozen=True)
class Pictures:
    """Images as uint8 (H, W, C). `reconstructions` pairs real images with their decoded latents."""

    galleries: Sequence[Gallery] = field(default_factory=list)
    reconstructions: Sequence[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)


def render(
    result: Any,
    pictures: Pictures,
    logs: Mapping[str, Sequence[Mapping[str, Any]]],
    gaps: Sequence[tuple[str, list[float]]],
) -> bytes:
    """`logs` has each run's training metrics, and `gaps` each set's CF gap at the `RADII`."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["png"] = _data_url
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    lines = {name: list(zip(RADII, values, strict=True)) for name, values in gaps}
    page = template.render(
        title=", ".join(entry.name for entry in result.entries),
        command=_without_folders(result.next or ""),
        result=result,
        scores=score_table(result),
        remarks=remarks(result),
        classes={entry.name: class_table(entry) for entry in result.entries if entry.classes},
        pictures=pictures,
        curves={name: list(_curves(metrics)) for name, metrics in logs.items()},
        gap=chart("CF gap from the held-out latents", "query radius", lines),
    )
    return page.encode(errors="replace")


def _curves(metrics: Sequence[Mapping[str, Any]]) -> Iterator[Chart]:
    def points(records: Sequence[Mapping[str, Any]], name: str) -> list[tuple[float, float]]:
        return [(record["step"], record[name]) for record in records if np.isfinite(record.get(name, np.nan))]

    for stage, group in groupby(metrics, lambda record: record["stage"]):
        records = list(group)
        losses = {"training": points(records, "loss"), "held out": points(records, "validation_loss")}
        yield chart(f"Loss: {stage}", "step", losses)
    if scored := [
        record["validation_score"]
        for record in metrics
        if np.isfinite(record.get("validation_score", np.nan))
    ]:
        yield chart("Held-out score (lower is better)", "check", {"generator": list(enumerate(scored, 1))})


def _without_folders(command: str) -> str:
    """The report is for passing on, so each absolute path in it keeps only its last part."""

    def private(word: str) -> str:
        prefix = re.match(r"(timm:)?(local-dir:)?", word)[0]  # type: ignore[index]
        path = PureWindowsPath(word.removeprefix(prefix))  # It takes both kinds of slash.
        return f"{prefix}.../{path.name}" if path.anchor or ".." in path.parts else word

    return shlex.join(map(private, shlex.split(command)))


def _data_url(image: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(image_bytes(image, "png", {})).decode()
