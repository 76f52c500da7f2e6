"""Progress on stderr: live bars in a terminal, and occasional plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from latentgen.progress import Advance, Notice, Progress, silent

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_FRAMES = 0.25


def printable(text: str) -> str:
    """Escape control characters, so that a file's name cannot drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def show(text: str, *, error: bool = False) -> None:
    """Print a line. A reader that has gone away, as `head` does, is no reason to stop or to fail."""
    stream = sys.stderr if error else sys.stdout
    try:
        print(
            text.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream, flush=True
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def dimensions(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


@contextmanager
def progress_display(*, quiet: bool) -> Iterator[Progress]:
    if quiet:
        yield silent
    elif not sys.stderr.isatty():
        yield _Lines()
    else:
        bars = _Bars()
        with bars.live:
            yield bars


class _Lines:
    """Shows each task every `interval` seconds and at its end."""

    interval: float = _SECONDS_BETWEEN_LINES

    def __init__(self) -> None:
        self.first: Advance | None = None
        self.began = self.shown = 0.0
        self.ended = False

    def __call__(self, event: Advance | Notice) -> None:
        if isinstance(event, Notice):
            self.say(printable(event.text))
            return
        now = time.monotonic()
        if self.first is None or self.first.task != event.task:
            self.first, self.began, self.shown, self.ended = event, now, now, False
        if self.ended or (event.fraction < 1 and now - self.shown < self.interval):
            return
        self.shown, self.ended = now, event.fraction >= 1
        parts, elapsed = [f"{event.count:,} {event.unit}"], now - self.began
        if elapsed > 0 and event.fraction > self.first.fraction:
            left = elapsed * (1 - event.fraction) / (event.fraction - self.first.fraction)
            parts.append(f"{(event.count - self.first.count) / elapsed:,.1f}/s")
            parts.append(f"in {_clock(elapsed)}" if self.ended else f"{_clock(left)} left")
        if "loss" in event.metrics:
            parts.append(f"loss {event.metrics['loss']:.3g}")
        self.show(event, ", ".join(parts))

    def say(self, text: str) -> None:
        show(text, error=True)

    def show(self, event: Advance, details: str) -> None:
        self.say(f"{event.task}: {int(100 * event.fraction)}%, {details}")


class _Bars(_Lines):
    interval = _SECONDS_BETWEEN_FRAMES

    def __init__(self) -> None:
        from rich import console, progress

        super().__init__()
        columns = (
            "{task.description}",
            progress.BarColumn(16),
            "{task.percentage:3.0f}%",
            "{task.fields[details]}",
        )
        self.live = progress.Progress(*columns, console=console.Console(stderr=True), auto_refresh=False)
        self.tasks: dict[str, progress.TaskID] = {}

    def say(self, text: str) -> None:
        self.live.console.print(text, markup=False, highlight=False, emoji=False)

    def show(self, event: Advance, details: str) -> None:
        if event.task not in self.tasks:
            self.tasks[event.task] = self.live.add_task(event.task, total=1, details=details)
        self.live.update(self.tasks[event.task], completed=event.fraction, details=details, refresh=True)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
