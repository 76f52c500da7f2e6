"""The geometry of the report's line charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Series = Mapping[str, Sequence[tuple[float, float]]]
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 305, 10, 150


@dataclass(frozen=True)
class Chart:
    """`lines` holds each series' points, and the ticks their places and texts, in a 320 by 190 drawing."""

    title: str
    x_title: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(title: str, x_title: str, series: Series) -> Chart:
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    across, up = _Axis(min(xs), max(xs), _LEFT, _RIGHT), _Axis(min(ys), max(ys), _BOTTOM, _TOP)
    lines = {name: [(across(x), up(y)) for x, y in points] for name, points in series.items() if points}
    return Chart(title, x_title, lines, across.ticks(), up.ticks())


@dataclass(frozen=True)
class _Axis:
    least: float
    most: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.least) / (self.most - self.least) if self.most > self.least else 0.5
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        values = dict.fromkeys((self.least, (self.least + self.most) / 2, self.most))
        return [(self(value), f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") for value in values]
