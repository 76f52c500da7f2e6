"""One stage's part of a plan."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class StagePlan:
    """`share` is its part of the run's time, `rate` its peak learning rate. `step_seconds` is a guess."""

    share: float
    batch: int
    rate: float
    step_seconds: float
    steps: int = 0
    weight_decay: float = 0.0
    optimizer: Literal["adam", "shampoo", "muon"] = "adam"

    @property
    def seconds(self) -> float:
        return self.steps * self.step_seconds
