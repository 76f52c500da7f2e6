"""Communication between ranks: the processes that share a job under `torchrun`.

With one process, nothing here communicates.
"""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from latentgen.errors import LatentgenError

T = TypeVar("T")
_STEP_TIMEOUT, _LEADER_TIMEOUT = timedelta(minutes=30), timedelta(days=30)


class RankLost(LatentgenError):
    """Another process has ended or cannot be reached."""


@dataclass(frozen=True)
class Ranks:
    """This process's place in a job, and its means of exchanging values with the others.

    It is number `rank` of `world` processes, and rank 0 is the leader. Every rank must make the same calls in
    the same order.
    """

    rank: int = 0
    world: int = 1

    @classmethod
    def join(cls) -> "Ranks":
        """Join the job that `torchrun` started, if there is one."""
        if not distributed.is_initialized():
            if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
                return cls()
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            distributed.init_process_group(backend, timeout=_STEP_TIMEOUT)
            atexit.register(_leave)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leader(self) -> bool:
        return self.rank == 0

    def share(self, batch: int) -> int:
        """Each rank's part of a batch, which is rounded up to a multiple of the ranks."""
        return -(-batch // self.world)

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over the ranks, in one message."""
        if self.world > 1 and (parts := list(tensors)):
            flat = torch.cat([part.detach().flatten() for part in parts])
            with _connected():
                distributed.all_reduce(flat)
            means = flat.div_(self.world).split([part.numel() for part in parts])
            for part, mean in zip(parts, means, strict=True):
                part.detach().copy_(mean.view(part.shape))

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        self.average(parameter.grad for parameter in parameters if parameter.grad is not None)

    def adopt(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite tensors with the leader's, since devices can round differently."""
        for tensor in tensors if self.world > 1 else ():
            dense = tensor.detach().contiguous()
            with _connected():
                distributed.broadcast(dense, 0)
            tensor.detach().copy_(dense)

    def concatenate(self, tensor: Tensor) -> Tensor:
        if self.world == 1:
            return tensor
        parts = [tensor.new_empty(tensor.shape) for _ in range(self.world)]
        with _connected():
            distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    def most(self, *numbers: float) -> list[float]:
        """The largest of each number on any rank. This stays on the host."""
        if self.world == 1:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.float64)
        with _connected():
            distributed.all_reduce(values, distributed.ReduceOp.MAX, _host_group())
        return values.tolist()

    def least(self, size: int) -> int:
        """The smallest `size` on any rank, which every rank therefore has room for."""
        return -int(self.most(-size)[0])

    def each(self, job: Callable[[], T]) -> list[T]:
        """Run `job` on every rank, and return all their results.

        If it raises a LatentgenError or an OSError on one, it fails on all with that error.
        """
        if self.world == 1:
            return [job()]
        outcome: tuple[T | None, Exception | None]
        try:
            outcome = job(), None
        except (LatentgenError, OSError) as error:
            outcome = None, error
        outcomes: list[Any] = [None] * self.world
        with _connected():
            distributed.all_gather_object(outcomes, outcome, _host_group())
        if failure := next((error for _, error in outcomes if error), None):
            raise failure
        return [result for result, _ in outcomes]

    def lead(self, job: Callable[[], T]) -> T:
        """Run `job` on the leader alone, while the others wait for its result."""
        return self.each(job if self.leader else lambda: None)[0]  # type: ignore[return-value]


SOLO = Ranks()


@cache
def _host_group() -> Any:
    """The group for messages between CPUs. Ranks may wait in it while the leader trains an autoencoder."""
    return distributed.new_group(backend="gloo", timeout=_LEADER_TIMEOUT)


def _leave() -> None:
    """Shut communication down at exit, since gloo's threads abort the process if they outlive Python."""
    _host_group.cache_clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLost(
            "Another process of this job was lost. Run the same command, on any number of ranks, to continue."
        ) from error
