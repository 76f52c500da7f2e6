"""What the library tells its caller while it works. It prints nothing itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Advance:
    """`task` has done `count` of its `unit`, which is `fraction` of the whole."""

    task: str
    fraction: float
    count: int
    unit: str = "images"
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Notice:
    """Something that a person should read."""

    text: str


Progress = Callable[[Advance | Notice], None]


def silent(event: Advance | Notice) -> None:
    """Ignore every event."""


def duration(seconds: float) -> str:
    """A rough time, for forecasts."""
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


def listing(items: list[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def tally(counts: Mapping[str, int]) -> str:
    """As in "60 of type .txt, 2 hidden"."""
    return listing([f"{count:,} {what}" for what, count in sorted(counts.items(), key=lambda item: -item[1])])


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
