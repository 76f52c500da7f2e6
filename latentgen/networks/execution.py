"""How a network is run: whole or in parts, eagerly or compiled. Neither choice changes the gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Job = Callable[..., list[Tensor]]


@dataclass(frozen=True)
class Execution:
    """With `parts`, a batch's activations exist one part at a time and are computed again for the gradient.

    That is gradient accumulation for a loss which, like the CF's, needs the whole batch at once.
    """

    parts: int = 1
    compiled: bool = False

    def run(self, job: Job, network: nn.Module, inputs: Tensor, context: Tensor) -> list[Tensor]:
        if self.compiled:
            job = _compiled(job, inputs.is_cuda)
        if self.parts == 1:
            return job(network, inputs, context)
        parts = zip(inputs.chunk(self.parts), context.expand(len(inputs), -1).chunk(self.parts), strict=True)
        outputs = [checkpoint(job, network, *part, use_reentrant=False) for part in parts]
        return [torch.cat(pieces) for pieces in zip(*outputs, strict=True)]


@cache
def _compiled(job: Job, cuda_graphs: bool) -> Job:
    fast = torch.compile(job, dynamic=False, mode="reduce-overhead" if cuda_graphs else None)
    # A CUDA graph's next replay overwrites its outputs.
    return (lambda *inputs: [output.clone() for output in fast(*inputs)]) if cuda_graphs else fast
