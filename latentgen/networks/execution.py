"""How a network is run: whole or in parts, eagerly or compiled. Neither choice changes the gradient."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Job = Callable[..., list[Tensor]]
_REPEATED = ContextVar("repeated", default=False)


@dataclass(frozen=True)
class Execution:
    """Runs a network in `parts` to save memory, or `compiled` to save time.

    With `parts`, a batch's activations exist one part at a time and are computed again for the gradient. That
    is gradient accumulation for a loss which, like the CF's, needs the whole batch at once.
    """

    parts: int = 1
    compiled: bool = False

    def run(self, job: Job, network: nn.Module, inputs: Tensor, context: Tensor) -> list[Tensor]:
        if self.compiled and _REPEATED.get():
            job = _compiled(job)
        if self.parts == 1:
            return job(network, inputs, context)
        parts = zip(inputs.chunk(self.parts), context.expand(len(inputs), -1).chunk(self.parts), strict=True)
        outputs = [
            checkpoint(job, network, *part, use_reentrant=False, preserve_rng_state=False) for part in parts
        ]
        return [torch.cat(pieces) for pieces in zip(*outputs, strict=True)]


@contextmanager
def repeated() -> Iterator[None]:
    """Mark the passes inside as those of a training step, which are the only ones to be compiled.

    Others come in many shapes, too seldom to be worth compiling.
    """
    token = _REPEATED.set(True)
    try:
        yield
    finally:
        _REPEATED.reset(token)


@cache
def _compiled(job: Job) -> Job:
    return torch.compile(job, dynamic=False)
