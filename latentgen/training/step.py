"""One training step, in a form that CUDA can record once and replay as a single graph.

Whatever differs between steps lives in a tensor that is overwritten in place: the step's number, the
learning rates, and the state of one random generator. `Step.update` is the part that is recorded.
"""

import torch
from torch import Tensor

from latentgen.networks.execution import repeated
from latentgen.progress import Notice, Progress, first_line
from latentgen.runtime.device import Runtime
from latentgen.runtime.graphs import Job, Recorder
from latentgen.runtime.ranks import RankLost
from latentgen.training.stages.contract import Stage

# Optimizers make their state, and libraries choose their kernels, in these first steps.
_REHEARSALS = 3


class Step:
    """Calling it trains `stage` on one batch. After restoring a checkpoint, make a new one.

    The random numbers follow from `seed` and the step's number, so a checkpoint needs no random state.
    """

    def __init__(self, stage: Stage, runtime: Runtime, seed: int, progress: Progress, *, graph: bool) -> None:
        self.stage = stage
        self.runtime = runtime
        self.seed = seed
        self.progress = progress
        self.recorder = Recorder.on(runtime.device) if graph else None
        self.replay: Job | None = None
        self.rehearsed = 0
        self.stream = runtime.stream(seed, sharded=True)
        self.number = torch.zeros((), dtype=torch.long, device=runtime.device)
        self.trained = [p for optimizer in stage.optimizers for p in optimizer.param_groups[0]["params"]]
        for optimizer in stage.optimizers:
            optimizer.param_groups[0]["lr"] = torch.zeros((), device=runtime.device)

    def __call__(self, number: int, rate_factor: float) -> Tensor:
        """Take step `number`, at `rate_factor` times the learning rates.

        Returns the loss, which the next step may overwrite.
        """
        self.stage.prepare(number)
        if self.recorder and not self.replay and self.rehearsed == _REHEARSALS:
            self._record(self.recorder)
        self.number.fill_(number)
        self.stream.reseed(self.seed, self.stage.name, number)
        for optimizer in self.stage.optimizers:
            optimizer.param_groups[0]["lr"].fill_(optimizer.defaults["lr"] * rate_factor)
        if self.replay:
            loss = self.replay()
        elif self.recorder:
            loss = self.recorder.rehearse(self.update)
            self.rehearsed += 1
        else:
            loss = self.update()
        self.stage.tend(number)
        return loss

    def update(self) -> Tensor:
        stage = self.stage
        for parameter in self.trained:
            parameter.grad = None
        with self.runtime.autocast(), repeated():
            loss = stage.loss(self.stream, self.number)
        loss.backward()
        self.runtime.ranks.average_gradients(self.trained)
        if stage.max_gradient_norm:
            foreach = self.runtime.device.type in ("cpu", "cuda")
            torch.nn.utils.clip_grad_norm_(self.trained, stage.max_gradient_norm, foreach=foreach)
        for optimizer in stage.optimizers:
            optimizer.step()
        stage.conclude(self.number)
        return loss.detach()

    def _record(self, recorder: Recorder) -> None:
        """Record `update` as a CUDA graph. If any rank cannot, all of them go on without one."""
        cause = ""
        self._allow_capture(True)
        try:
            self.replay = recorder.record(self.update, self.stream.generator)
        except (RuntimeError, RankLost) as error:
            cause = f" ({first_line(error)})"
        self._allow_capture(False)
        if self.runtime.ranks.most(bool(cause))[0]:
            self.replay = self.recorder = None
            # The attempt leaves gradients that were never computed, and a generator that is still recording.
            self.stage.zero_grad()
            self.stream = self.runtime.stream(self.seed, sharded=True)
            slower = f"its step could not be recorded as a CUDA graph{cause}, so it runs more slowly."
            self.progress(Notice(f"{self.stage.title}: {slower}"))

    def _allow_capture(self, allowed: bool) -> None:
        """Tell the optimizers whether they are being recorded.

        torch's fused optimizers work alike either way, but refuse or warn if this flag disagrees.
        """
        for optimizer in self.stage.every_optimizer():
            optimizer.param_groups[0]["capturable"] = allowed
