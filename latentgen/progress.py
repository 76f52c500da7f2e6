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
