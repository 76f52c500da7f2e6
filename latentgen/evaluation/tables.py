"""An evaluation's scores as rows of text, for the terminal and for the report."""

import math
from collections.abc import Callable
from typing import Any


def number(value: float) -> str:
    """A distance, to two decimals where papers give that many."""
    size = abs(value)
    return f"{value:,.0f}" if size >= 100 else f"{value:.2f}" if size >= 1 else f"{value:.3g}"


_ROWS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "fd": ("FD", number),
    "fd_interval": ("FD without bias", lambda ends: " to ".join(map(number, ends))),
    "kernel_distance": ("Kernel distance", "{:.3f}".format),
    "precision": ("Precision", "{:.2f}".format),
    "recall": ("Recall", "{:.2f}".format),
    "density": ("Density", "{:.2f}".format),
    "coverage": ("Coverage", "{:.2f}".format),
    "novelty": ("Novelty", "{:.2f}".format),
    "copy_rate": ("Copy rate", "{:.1%}".format),
}


def score_table(result: Any) -> list[list[str]]:
    """A column for each entry and each yardstick. What could not be measured is left blank."""
    alone = len(result.entries) == 1 and result.run
    columns = [("Generator" if alone else entry.name, entry) for entry in result.entries]
    columns += [
        ("Mixture", result.mixture),
        ("Reconstructions", result.reconstructions),
        ("Real", result.real),
    ]
    shown = [(title, scores) for title, scores in columns if scores]
    distance = "FD" if result.fid is None else "FID"
    rows = (
        [title.replace("FD", distance), *(_cell(name, getattr(scores, name)) for _, scores in shown)]
        for name, (title, _) in _ROWS.items()
    )
    return [["", *(title for title, _ in shown)], *(row for row in rows if any(row[1:]))]


def class_table(entry: Any) -> list[list[str]]:
    """Empty where there are no classes."""
    names = [name for name in _ROWS if any(name in scores for scores in entry.classes.values())]
    rows = [
        [label, f"{scores['held_out']:,}", *(_cell(name, scores.get(name)) for name in names)]
        for label, scores in entry.classes.items()
    ]
    return [["Class", "Held out", *(_ROWS[name][0] for name in names)], *rows] if rows else []


def remarks(result: Any) -> list[str]:
    """Sentences that go with the table of scores."""
    if result.split == "all":
        return [
            "These scores are not held out: as in papers, the real images include the training set.",
            "The verdict rests on a small comparison with held-out images, which plain `eval` shows in full.",
        ]
    several = len(result.entries) > 1
    return [f"{entry.name}: " * several + remark for entry in result.entries for remark in _remarks(entry)]


def _remarks(entry: Any) -> list[str]:
    said = []
    if not entry.held_out:
        said.append("These scores are not held out: the run trained on the test images too (--all-images).")
    if found := entry.classification:
        said.append(
            f"Class agreement: {found.agreement:.1%} of samples, and {found.real:.1%} of real test images."
        )
        said.append(
            f"A classifier's test accuracy: {found.real:.1%} if it learns from real images, "
            f"{found.generated:.1%} from as many samples, and {found.both:.1%} from both."
        )
    return said


def _cell(name: str, value: Any) -> str:
    missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if missing else _ROWS[name][1](value)
