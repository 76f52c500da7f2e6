"""A stage's whole state, in memory or as one safetensors file."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from latentgen import storage
from latentgen.errors import InputError
from latentgen.training.stages.contract import Stage

_KIND = "checkpoint"


@dataclass
class Position:
    """How far a stage has come. `log_bytes` is the length of the metrics file at that point.

    `retreats` counts the times that it diverged and went back.
    """

    step: int = 0
    fraction: float = 0.0
    seconds: float = 0.0
    log_bytes: int = 0
    finished: bool = False
    retreats: int = 0


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    tensors: dict[str, Tensor]

    @classmethod
    def take(cls, stage: Stage, position: Position) -> "Checkpoint":
        tensors = storage.with_prefix("stage", stage.state_dict())
        for prefix, optimizer in _optimizers(stage):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= storage.with_prefix(f"{prefix}.{index}", state)
        return cls(replace(position), {name: tensor.clone() for name, tensor in tensors.items()})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            header, tensors = storage.read_tensors(path, _KIND, verify=True)
            return cls(Position(**header), tensors)
        except (InputError, TypeError) as error:
            raise InputError(
                f"The checkpoint {path} is damaged. Delete it, and only that stage starts again."
            ) from error

    def write(self, path: Path) -> None:
        storage.write_tensors(path, _KIND, asdict(self.position), self.tensors)

    def fits(self, stage: Stage) -> bool:
        held, needed = storage.under_prefix("stage", self.tensors), stage.state_dict()
        return held.keys() == needed.keys() and all(held[name].shape == needed[name].shape for name in held)

    def restore(self, stage: Stage) -> Position:
        stage.load_state_dict(storage.under_prefix("stage", self.tensors))
        saved = {own: storage.under_prefix(prefix, self.tensors) for prefix, own in _optimizers(stage)}
        # Another set of optimizers divided the parameters otherwise, so only the weights carry over.
        complete = all(saved.values())
        for optimizer, held in saved.items():
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            states: dict[int, dict[str, Tensor]] = {}
            for key, tensor in held.items() if complete else ():
                index, name = key.split(".")
                like = parameters[int(index)]
                # Fused optimizers need their state in the parameter's own memory layout.
                fresh = torch.empty_like(like if like.shape == tensor.shape else tensor)
                states.setdefault(int(index), {})[name] = fresh.copy_(tensor)
            optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
        return replace(self.position)


def _optimizers(stage: Stage) -> Iterator[tuple[str, torch.optim.Optimizer]]:
    """The stage's optimizers, and those that its query optimizers keep for themselves."""
    own = [module.optimizer for module in stage.modules() if hasattr(module, "optimizer")]
    for number, optimizer in enumerate([*stage.optimizers, *own]):
        assert isinstance(optimizer, torch.optim.Optimizer)
        yield f"optimizer{number}", optimizer
