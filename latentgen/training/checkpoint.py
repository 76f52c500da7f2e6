"""Saving and restoring a training stage, so that it can resume after a stop or go back after diverging."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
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
    """A snapshot of a stage, in the host's memory or as one safetensors file.

    It holds all that the stage needs to go on or, once that is finished, only its results.
    """

    position: Position
    tensors: dict[str, Tensor]

    @cached_property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    @classmethod
    def take(cls, stage: Stage, position: Position) -> "Checkpoint":
        tensors = storage.with_prefix("stage", _state(stage, position))
        for number, optimizer in enumerate([] if position.finished else stage.every_optimizer()):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= storage.with_prefix(f"optimizer{number}.{index}", state)
        return cls(replace(position), {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()})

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
        """Whether it can be restored into this stage.

        It must have every weight, in the right shape. A buffer that it lacks keeps the value that the stage
        gave it.
        """
        held = storage.under_prefix("stage", self.tensors)
        weights = dict(stage.named_parameters())
        return all(
            held[name].shape == tensor.shape if name in held else name not in weights
            for name, tensor in _state(stage, self.position).items()
        )

    def restore(self, stage: Stage) -> Position:
        held = storage.under_prefix("stage", self.tensors)
        stage.load_state_dict(
            {name: held[name] for name in _state(stage, self.position) if name in held}, False
        )
        for number, optimizer in enumerate([] if self.position.finished else stage.every_optimizer()):
            optimizer.state.clear()
            for key, tensor in storage.under_prefix(f"optimizer{number}", self.tensors).items():
                index, name = key.split(".")
                parameter = optimizer.param_groups[0]["params"][int(index)]
                # Fused optimizers need their state in the parameter's own memory layout.
                like = parameter if parameter.shape == tensor.shape else tensor
                optimizer.state[parameter][name] = torch.empty_like(like, device=parameter.device).copy_(
                    tensor
                )
        return replace(self.position)


def _state(stage: Stage, position: Position) -> dict[str, Tensor]:
    whole = stage.state_dict().items()
    return {
        name: tensor for name, tensor in whole if not position.finished or name.split(".")[0] in stage.results
    }
