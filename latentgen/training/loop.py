"""The training loop: schedule, budgets, metrics, checkpoints and interruption."""

import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from latentgen.config import LONG_JOB_SECONDS
from latentgen.errors import LatentgenError
from latentgen.progress import Advance, Notice, Progress
from latentgen.runtime import Runtime
from latentgen.training import checkpoint
from latentgen.training.checkpoint import Position
from latentgen.training.stage import Stage

_CHECKPOINT_SECONDS = 30
_LOG_LINES = 40
_WARM_UP_STEPS = 30


@dataclass
class Trainer:
    """Runs stages one after another, and resumes them from the checkpoints in `folder`.

    With a `time_limit`, counted from `started` and over all attempts, stages ignore their step counts.
    """

    runtime: Runtime
    seed: int
    folder: Path
    progress: Progress
    time_limit: float | None = None
    started: float = field(default_factory=time.monotonic)
    on_review: Callable[[Stage, int], None] = lambda stage, step: None
    steps_done: int = 0
    _log_bytes: int = 0

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    def train(self, stage: Stage, steps: int, time_share: float = 1.0) -> None:
        """Train for `steps`, or for `time_share` of the time that is left."""
        path = self.checkpoints / f"{stage.name}.safetensors"
        position = Position(log_bytes=self._log_bytes)
        if path.exists():
            position = checkpoint.restore(path, stage)
            self.started -= position.seconds
            if not position.finished:
                self.progress(Notice(f"{stage.title}: resuming at step {position.step:,}."))
        if not position.finished:
            seconds = None
            if self.time_limit is not None:
                left = self.time_limit - (time.monotonic() - self.started) + position.seconds
                seconds = max(left * time_share, 1e-9)
            self._run(stage, position, path, steps, seconds, time_share)
        self.steps_done += position.step
        self._log_bytes = position.log_bytes

    def _run(
        self, stage: Stage, at: Position, path: Path, steps: int, seconds: float | None, time_share: float
    ) -> None:
        rates = [optimizer.param_groups[0]["lr"] for optimizer in stage.optimizers]
        begun, saved = time.monotonic() - at.seconds, at.seconds
        metrics: dict[str, float] = {}
        with _deferred_signals() as signals:
            while not at.finished:
                # A short warm-up, flat to a third of the stage, then linear decay.
                factor = min((at.step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - at.fraction))
                loss = self.step(stage, at.step, [rate * factor for rate in rates])
                at.step, at.seconds, before = at.step + 1, time.monotonic() - begun, at.fraction
                at.fraction = min(1, at.step / steps if seconds is None else at.seconds / seconds)
                review = int(at.fraction * stage.reviews) > int(before * stage.reviews)
                if review or int(at.fraction * _LOG_LINES) > int(before * _LOG_LINES):
                    metrics = {"loss": _finite(stage, loss)} | (stage.review() if review else {})
                    self._log(stage, at, metrics)
                    if review:
                        self.on_review(stage, at.step)
                if at.step == _WARM_UP_STEPS and seconds is None:
                    self._announce_if_long(at.seconds / at.fraction / time_share)
                at.finished = at.fraction == 1 or stage.exhausted
                self.progress(
                    Advance(stage.title, 1 if at.finished else at.fraction, at.step, "steps", metrics)
                )
                if at.finished or signals or at.seconds - saved > _CHECKPOINT_SECONDS:
                    _finite(stage, sum(parameter.detach().sum() for parameter in stage.parameters()) + loss)
                    checkpoint.save(path, stage, at)
                    saved = at.seconds
                    if signals:
                        break
        if not at.finished:  # The caller's own signal handler returned, and the stage is incomplete.
            raise KeyboardInterrupt

    def step(self, stage: Stage, step: int, rates: list[float]) -> torch.Tensor:
        """One update. Nothing in it waits for the device."""
        with self.runtime.autocast():
            loss = stage.loss(self.runtime.stream(self.seed, stage.name, step), step)
        loss.backward()
        if stage.max_gradient_norm:
            trained = (p for optimizer in stage.optimizers for p in optimizer.param_groups[0]["params"])
            torch.nn.utils.clip_grad_norm_(
                trained, stage.max_gradient_norm, foreach=self.runtime.device.type != "mps"
            )
        for optimizer, rate in zip(stage.optimizers, rates, strict=True):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        stage.after_step(step)
        return loss.detach()

    def _announce_if_long(self, seconds: float) -> None:
        if seconds > LONG_JOB_SECONDS:
            advice = "--time-limit, fewer --steps or a GPU would cut that"
            self.progress(Notice(f"Training will take about {seconds / 3600:.1f} more hours. {advice}."))

    def _log(self, stage: Stage, at: Position, metrics: dict[str, float]) -> None:
        record = {"stage": stage.name, "step": at.step, "seconds": round(at.seconds, 2), **metrics}
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "metrics.jsonl").open("ab") as file:
            file.truncate(min(at.log_bytes, file.tell()))  # Drops the lines of steps that a kill undid.
            file.write(json.dumps(record).encode() + b"\n")
        at.log_bytes = Path(file.name).stat().st_size


def _finite(stage: Stage, value: torch.Tensor) -> float:
    if not math.isfinite(number := float(value)):
        raise LatentgenError(
            f"{stage.title} diverged. Lower its learning_rate with --config, or try --precision fp32."
        )
    return number


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, and deliver the first on leaving, once the work is saved."""
    received: list[int] = []
    wanted = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        number: signal.signal(number, lambda number, frame: received.append(number))
        for number in wanted
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
