"""Recording a job's CUDA kernels once, so that one call launches them all again."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

Job = Callable[[], Tensor]


class Recorder:
    """Records a job as a CUDA graph, which replays its kernels without the cost of launching each.

    A recorded job must read and write the same tensors every time, and never wait for the device.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.side = torch.cuda.Stream(device)

    @classmethod
    def on(cls, device: torch.device) -> "Recorder | None":
        return cls(device) if device.type == "cuda" else None

    def rehearse(self, job: Job) -> Tensor:
        """Run the job where it will be recorded, so that libraries set up their work space beforehand."""
        with self._aside():
            return job()

    def record(self, job: Job, generator: torch.Generator) -> Job:
        """Record the job without running it, and return a function that replays it.

        Each replay draws from `generator` as it is seeded by then.
        """
        graph = torch.cuda.CUDAGraph()
        with self._aside():
            # Older versions of torch need this. Newer ones find the generator themselves, and warn.
            if hasattr(graph, "register_generator_state"):
                with warnings.catch_warnings(action="ignore"):
                    graph.register_generator_state(generator)
            # Other threads, such as NCCL's watchdog, may go on using CUDA.
            with torch.cuda.graph(graph, stream=self.side, capture_error_mode="thread_local"):
                result = job()
        before = torch.cuda.Event()

        def replay() -> Tensor:
            # The host stays one replay ahead. Any further, and its clock would not show the device's time.
            before.synchronize()
            with torch.cuda.device(self.device):
                before.record()
                graph.replay()
            return result

        return replay

    @contextmanager
    def _aside(self) -> Iterator[None]:
        usual = torch.cuda.current_stream(self.device)
        self.side.wait_stream(usual)
        with torch.cuda.device(self.device), torch.cuda.stream(self.side):
            yield
        usual.wait_stream(self.side)
