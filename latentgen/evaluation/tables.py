"""An evaluation's scores as rows of text, for the terminal and for the report."""

from collections.abc import Callable
from typing import Any


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


_ROWS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "fd": ("FD", _number),
    "fd_interval": ("FD without bias", lambda ends: " to ".join(map(_number, ends))),
    "kernel_distance": ("Kernel distance", "{:.3f}".format),
    "precision": ("Precision", "{:.2f}".format),
    "recall": ("Recall", "{:.2f}".format),
    "density": ("Density", "{:.2f}".format),
    "coverage": ("Coverage", "{:.2f}".format),
    "novelty": ("Novelty", "{:.2f}".format),
    "copy_rate": ("Copy rate", "{:.1%}".format),
}


def score_table(result: Any) -> list[list[str]]:
    columns = {
        "Generator": result,
        "Mixture": result.mixture,
        "Reconstructions": result.reconstructions,
        "Real": result.real,
    }
    shown = {title: scores for title, scores in columns.items() if scores}
    distance = "FD" if result.fid is None else "FID"
    rows = (
        [title.replace("FD", distance), *(text(getattr(scores, name)) for scores in shown.values())]
        for name, (title, text) in _ROWS.items()
    )
    return [["", *shown], *rows]


def class_table(result: Any) -> list[list[str]]:
    """Empty where there are no classes."""
    names = [name for name in _ROWS if any(name in scores for scores in result.classes.values())]
    rows = [
        [label, f"{scores['held_out']:,}", *(_ROWS[n][1](scores[n]) if n in scores else "" for n in names)]
        for label, scores in result.classes.items()
    ]
    return [["Class", "Held out", *(_ROWS[name][0] for name in names)], *rows] if rows else []


def remarks(result: Any) -> list[str]:
    """Sentences that go with the table of scores."""
    said = []
    if not result.held_out:
        said.append("These scores are not held out: the run trained on the test images too (--all-images).")
    if found := result.classification:
        said.append(
            f"Class agreement: {found.agreement:.1%} of samples, and {found.real:.1%} of real test images."
        )
        said.append(
            f"A classifier's test accuracy: {found.real:.1%} if it learns from real images, "
            f"{found.generated:.1%} from as many samples, and {found.both:.1%} from both."
        )
    return said
