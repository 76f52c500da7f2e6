"""The training loop: schedule, budgets, metrics, checkpoints and interruption."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from latentgen.config import LONG_JOB_SECONDS
from latentgen.errors import LatentgenError
from latentgen.progress import Advance, Notice, Progress, duration
from latentgen.runtime.device import Runtime
from latentgen.runtime.ranks import RankLost
from latentgen.runtime.signals import deferred_signals
from latentgen.training.checkpoint import Checkpoint, Position
from latentgen.training.stages.contract import Stage
from latentgen.training.step import Step

_CHECKPOINT_SECONDS = 30
# A large network is saved less often, or writing it would take much of the time.
_CHECKPOINT_BYTES_A_SECOND = 5e6
_LOG_LINES = 40
_WARM_UP_STEPS = 30
_MOST_RETREATS = 4
_RETREAT_FACTOR = 0.3


@dataclass
class Trainer:
    """Runs stages one after another, and resumes them from the checkpoints in `folder`.

    With a `time_limit`, counted from `started` and over all attempts, stages ignore their step counts.
    With `graph`, a CUDA device replays each step as one graph.
    """

    runtime: Runtime
    seed: int
    folder: Path
    progress: Progress
    time_limit: float | None = None
    started: float = field(default_factory=time.monotonic)
    graph: bool = True
    on_review: Callable[[Stage, int], None] = lambda stage, step: None
    steps_done: int = 0
    _log_bytes: int = 0

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    def checkpoint_file(self, stage: Stage) -> Path:
        return self.checkpoints / f"{stage.name}.safetensors"

    def train(self, stage: Stage, steps: int, time_share: float = 1.0) -> None:
        """Train for `steps`, or for `time_share` of the time that is left."""
        position = self._resume(stage)
        ranks = self.runtime.ranks
        if not position.finished:
            seconds = None
            if self.time_limit is not None:
                left = self.time_limit - (time.monotonic() - self.started) + position.seconds
                seconds = ranks.most(max(left * time_share, 1e-9))[0]
            ranks.adopt(stage.state_dict().values())
            position = _Attempt(self, stage, position, steps, seconds, time_share).run()
            ranks.adopt(stage.state_dict().values())
        self.steps_done += position.step
        self._log_bytes = position.log_bytes

    def step(self, stage: Stage) -> Step:
        return Step(stage, self.runtime, self.seed, self.progress, graph=self.graph)

    def _resume(self, stage: Stage) -> Position:
        if (path := self.checkpoint_file(stage)).exists():
            if (saved := Checkpoint.read(path)).fits(stage):
                position = saved.restore(stage)
                self.started -= position.seconds
                if not position.finished:
                    self.progress(Notice(f"{stage.title}: resuming at step {position.step:,}."))
                return position
            self.progress(Notice(f"{stage.title} starts again: its checkpoint has other network sizes."))
        return Position(log_bytes=self._log_bytes)


class _Attempt:
    """The training of one stage, from where it stood until it is finished or interrupted."""

    def __init__(
        self, trainer: Trainer, stage: Stage, at: Position, steps: int, seconds: float | None, share: float
    ) -> None:
        self.trainer = trainer
        self.ranks = trainer.runtime.ranks
        self.stage = stage
        self.step = trainer.step(stage)
        self.at = at
        self.steps = steps
        self.seconds = seconds
        self.share = share
        self.begun = time.monotonic() - at.seconds
        self.path = trainer.checkpoint_file(stage)
        self.good = Checkpoint.take(stage, at)
        self.saved = replace(at)
        self.metrics: dict[str, float] = {}

    def run(self) -> Position:
        with deferred_signals() as signals:
            try:
                while not self.at.finished and self._advance(signals):
                    pass
            except RankLost:
                if self.good.position.step > self.saved.step:  # The leader may be the one that is gone.
                    self.good.write(self.path)
                raise
            finally:
                self.step.replay = None  # NCCL cannot shut down while a graph of its calls exists.
                self.trainer.graph &= bool(self.step.recorder)  # CUDA may not survive a second failure.
        if not self.at.finished:  # The signal went to another rank, or the caller's own handler returned.
            raise KeyboardInterrupt
        return self.at

    def _advance(self, signals: list[int]) -> bool:
        """Take a step, and return whether to go on."""
        at = self.at
        stage = self.stage
        before = at.fraction
        # A short warm-up, flat to a third of the stage, then linear decay.
        factor = min((at.step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - before)) * _RETREAT_FACTOR**at.retreats
        loss = self.step(at.step, factor)
        at.step += 1
        at.seconds = self.ranks.most(time.monotonic() - self.begun)[0]
        at.fraction = min(1, at.step / self.steps if self.seconds is None else at.seconds / self.seconds)
        review, log = (int(at.fraction * n) > int(before * n) for n in (stage.reviews, _LOG_LINES))
        # On a long budget, a small set could be memorised before the first of the evenly spaced reviews.
        doubled = at.step >= stage.first_review and at.step.bit_count() == 1
        review |= doubled and 0 < at.fraction * stage.reviews < 0.75
        if (review or log) and self._stays(loss):
            self._record(float(loss), review=review)
        at = self.at
        if at.step == _WARM_UP_STEPS and self.seconds is None:
            self._announce_if_long(at.seconds / at.fraction / self.share)
        self.trainer.progress(
            Advance(stage.title, 1 if at.finished else at.fraction, at.step, "steps", self.metrics)
        )
        stop = self.ranks.most(len(signals))[0]
        due = max(_CHECKPOINT_SECONDS, self.good.nbytes / _CHECKPOINT_BYTES_A_SECOND)
        if at.finished or stop or at.seconds - self.saved.seconds > due:
            self._stays(torch.zeros(()))
            self.ranks.lead(lambda: Checkpoint.take(stage, self.at).write(self.path))
            self.saved = replace(self.at)
        return not stop

    def _stays(self, loss: torch.Tensor) -> bool:
        """Whether the loss and the weights are finite. If they are not, the stage goes back."""
        total = sum(parameter.detach().sum() for parameter in self.stage.parameters()) + loss
        if diverged := self.ranks.most(not math.isfinite(total))[0]:
            self._retreat()
        return not diverged

    def _retreat(self) -> None:
        title, failed = self.stage.title, self.at
        if failed.retreats == _MOST_RETREATS:
            raise LatentgenError(
                f"{title} diverged. Lower its learning_rate with --config, or try --precision fp32."
            )
        self.at = replace(self.good.restore(self.stage), seconds=failed.seconds, retreats=failed.retreats + 1)
        self.step = self.trainer.step(self.stage)
        self.trainer.progress(
            Notice(f"{title} diverged, and goes back to step {self.at.step:,} at a lower learning rate.")
        )

    def _record(self, loss: float, *, review: bool) -> None:
        at, stage = self.at, self.stage
        self.metrics = {"loss": loss} | (stage.review() if review else {})
        at.finished = at.fraction == 1 or bool(self.ranks.most(stage.exhausted)[0])
        at.log_bytes = self.ranks.lead(self._log)
        if review and self.ranks.leader:
            self.trainer.on_review(stage, at.step)
        self.good = Checkpoint.take(stage, at)

    def _log(self) -> int:
        at, path = self.at, self.trainer.folder / "metrics.jsonl"
        record = {"stage": self.stage.name, "step": at.step, "seconds": round(at.seconds, 2), **self.metrics}
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.truncate(min(at.log_bytes, file.tell()))  # Drops the lines of steps that a kill undid.
            file.write(json.dumps(record).encode() + b"\n")
        return path.stat().st_size

    def _announce_if_long(self, seconds: float) -> None:
        if seconds > LONG_JOB_SECONDS:
            # Each stage keeps a checkpoint, and one more is written beside the one that it replaces.
            size = 4 * Checkpoint.take(self.stage, self.at).nbytes
            cost = f"about {duration(seconds)} and {max(1, size / 1e6):,.0f} MB of disk"
            advice = "--time-limit, fewer --steps or a GPU would cut that"
            self.trainer.progress(Notice(f"Training will take {cost}. {advice}."))
