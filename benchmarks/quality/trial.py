"""What every contender is given, and what it returns."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from latentgen.config import Config
from latentgen.progress import Progress, silent
from latentgen.runtime.device import Runtime
from latentgen.training.data import Latents
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir


@dataclass(frozen=True)
class Trial:
    """`seconds` is the training budget, or None for latentgen's default. `labels` makes it conditional.

    `stages` keeps the checkpoints that runs which differ only in their last stage can share.
    """

    work: Workdir
    runtime: Runtime
    config: Config
    seconds: float | None
    seed: int
    samples: int
    labels: list[str] | None = None
    steps: int | None = None
    progress: Progress = silent
    stages: dict[str, bytes] = field(default_factory=dict)

    def data(self, runtime: Runtime) -> tuple[Latents, Tensor | None]:
        """The training latents, and the numbers of the `labels`."""
        data = Dataset.open(self.work, conditional=bool(self.labels)).latents(runtime)
        numbers = self.labels and [list(data.classes).index(name) for name in self.labels]
        return data, torch.tensor(numbers, device=runtime.device) if numbers else None


@dataclass(frozen=True)
class Entry:
    """Latents in the autoencoder's own units."""

    latents: Tensor
    seconds: float
    passes: int = 1
