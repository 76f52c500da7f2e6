"""A stage's whole state as one safetensors file."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from latentgen import storage
from latentgen.errors import InputError
from latentgen.training.stage import Stage

_KIND = "checkpoint"


@dataclass
class Position:
    """How far a stage has come. `log_bytes` is the length of the metrics file at that point."""

    step: int = 0
    fraction: float = 0.0
    seconds: float = 0.0
    log_bytes: int = 0
    finished: bool = False


def save(path: Path, stage: Stage, position: Position) -> None:
    tensors = storage.with_prefix("stage", stage.state_dict())
    for prefix, optimizer in _optimizers(stage):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= storage.with_prefix(f"{prefix}.{index}", state)
    storage.write_tensors(path, _KIND, asdict(position), tensors)


def restore(path: Path, stage: Stage) -> Position:
    try:
        header, tensors = storage.read_tensors(path, _KIND)
        stage.load_state_dict(storage.under_prefix("stage", tensors))
    except (InputError, RuntimeError) as error:
        raise InputError(f"Cannot resume from {path}. Delete it, and that stage starts again.") from error
    for prefix, optimizer in _optimizers(stage):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        states: dict[int, dict[str, Tensor]] = {}
        for key, tensor in storage.under_prefix(prefix, tensors).items():
            index, name = key.split(".")
            like = parameters[int(index)]
            # Fused optimizers need their state in the parameter's own memory layout.
            fresh = torch.empty_like(like if like.shape == tensor.shape else tensor)
            states.setdefault(int(index), {})[name] = fresh.copy_(tensor)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
    return Position(**header)


def _optimizers(stage: Stage) -> Iterator[tuple[str, torch.optim.Optimizer]]:
    """The stage's optimizers, and those that its query optimizers keep for themselves."""
    own = [module.optimizer for module in stage.modules() if hasattr(module, "optimizer")]
    for number, optimizer in enumerate([*stage.optimizers, *own]):
        assert isinstance(optimizer, torch.optim.Optimizer)
        yield f"optimizer{number}", optimizer
