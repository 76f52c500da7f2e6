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

_CHECKPOINT_SECONDS = 30
_LOG_LINES = 40
_WARM_UP_STEPS = 30
_MOST_RETREATS, _RETREAT_FACTOR = 4, 0.3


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

    def checkpoint_file(self, stage: Stage) -> Path:
        return self.checkpoints / f"{stage.name}.safetensors"

    def train(self, stage: Stage, steps: int, time_share: float = 1.0) -> None:
        """Train for `steps`, or for `time_share` of the time that is left."""
        position, ranks = self._resume(stage), self.runtime.ranks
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

    def step(self, stage: Stage, step: int, rates: list[float]) -> torch.Tensor:
        """One update. Nothing in it waits for the device."""
        with self.runtime.autocast():
            loss = stage.loss(self.runtime.stream(self.seed, stage.name, step, sharded=True), step)
        loss.backward()
        trained = [p for optimizer in stage.optimizers for p in optimizer.param_groups[0]["params"]]
        self.runtime.ranks.average_gradients(trained)
        if stage.max_gradient_norm:
            foreach = self.runtime.device.type in ("cpu", "cuda")
            torch.nn.utils.clip_grad_norm_(trained, stage.max_gradient_norm, foreach=foreach)
        for optimizer, rate in zip(stage.optimizers, rates, strict=True):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        stage.after_step(step)
        return loss.detach()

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
    """One stage, from where it stood until it is finished or interrupted."""

    def __init__(
        self, trainer: Trainer, stage: Stage, at: Position, steps: int, seconds: float | None, share: float
    ) -> None:
        self.trainer, self.stage, self.at, self.ranks = trainer, stage, at, trainer.runtime.ranks
        self.steps, self.seconds, self.share = steps, seconds, share
        self.rates = [optimizer.param_groups[0]["lr"] for optimizer in stage.optimizers]
        self.begun, self.path = time.monotonic() - at.seconds, trainer.checkpoint_file(stage)
        self.good, self.saved = Checkpoint.take(stage, at), replace(at)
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
        if not self.at.finished:  # The signal went to another rank, or the caller's own handler returned.
            raise KeyboardInterrupt
        return self.at

    def _advance(self, signals: list[int]) -> bool:
        """Take a step, and return whether to go on."""
        at, stage, before = self.at, self.stage, self.at.fraction
        # A short warm-up, flat to a third of the stage, then linear decay.
        factor = min((at.step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - before)) * _RETREAT_FACTOR**at.retreats
        loss = self.trainer.step(stage, at.step, [rate * factor for rate in self.rates])
        at.step += 1
        at.seconds = self.ranks.most(time.monotonic() - self.begun)[0]
        at.fraction = min(1, at.step / self.steps if self.seconds is None else at.seconds / self.seconds)
        review, log = (int(at.fraction * n) > int(before * n) for n in (stage.reviews, _LOG_LINES))
        if (review or log) and self._stays(loss):
            self._record(float(loss), review=review)
        at = self.at
        if at.step == _WARM_UP_STEPS and self.seconds is None:
            self._announce_if_long(at.seconds / at.fraction / self.share)
        self.trainer.progress(
            Advance(stage.title, 1 if at.finished else at.fraction, at.step, "steps", self.metrics)
        )
        stop = self.ranks.most(len(signals))[0]
        if at.finished or stop or at.seconds - self.saved.seconds > _CHECKPOINT_SECONDS:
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
            megabytes = 4 * sum(
                tensor.nbytes for tensor in Checkpoint.take(self.stage, self.at).tensors.values()
            )
            cost = f"about {duration(seconds)} and {max(1, megabytes / 1e6):,.0f} MB of disk"
            advice = "--time-limit, fewer --steps or a GPU would cut that"
            self.trainer.progress(Notice(f"Training will take {cost}. {advice}."))
