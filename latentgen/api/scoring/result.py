"""What `eval` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from latentgen.config import Reference
from latentgen.evaluation.classifier import Classification
from latentgen.evaluation.comparison import Scores

Limit = Literal["autoencoder", "time", "data", "recipe"]


@dataclass(frozen=True)
class Entry(Scores):
    """The scores of one run, or of one set of `images`, whose column has this `name`.

    `fid` repeats `fd` where the features are Inception's. `classes` has what can be measured for each class.
    `held_out` is False if the run trained on images that it is compared with. `next` is the command that
    would lift the `limit` on its quality, if one would.
    """

    name: str
    run: str | None
    images: Path | None
    fid: float | None
    classes: dict[str, dict[str, Any]]
    classification: Classification | None
    held_out: bool
    beats_mixture: bool
    limit: Limit | None
    verdict: str
    next: str | None


@dataclass(frozen=True)
class Evaluated(Entry):
    """The entry with the lowest FD, and all the `entries` in the order that they were asked for.

    `protocol` says how they were measured: `count` samples against `reference_count` real ones from the
    `split`. With the test split, three other sets of that size are scored beside them.
    """

    entries: list[Entry]
    protocol: str
    features: str
    reference: str
    split: Reference
    count: int
    reference_count: int
    mixture: Scores | None
    reconstructions: Scores | None
    real: Scores | None
    report: Path
    missed: list[str]
