"""The scaling rule: how large a network and a batch a budget pays for.

Work is the device's capacity times the budget's length, so that 1 is a default run on a CPU with bf16. Half
of any further work goes into parameters, a fifth into the batch and the rest into steps, on a log scale.
A small set caps the parameters, and only a budget longer than the usual one lifts that cap, more slowly.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

from latentgen.config import NetworkConfig
from latentgen.errors import InputError
from latentgen.networks.backbones import KINDS, Architecture, is_grid
from latentgen.training.plan.devices import Device

_PARAMETERS = 800_000
_MOST_PARAMETERS = 100_000_000
_PARAMETER_POWER = 0.5
_BATCH_POWER = 0.2
_LIFTING_POWER = 0.3
_RUNGS = range(1, 40)
# A vector longer than this needs a wider network to pass through, up to twice as wide.
_LONG_VECTOR = 170


@dataclass(frozen=True)
class _Shape:
    """Constants for one family of latents. `appetite` is a factor on the budget's parameters."""

    appetite: float
    least_parameters: float
    parameters_per_example: float
    batch: int


def size_network(
    shape: tuple[int, ...], examples: int, classes: int, device: Device, length: float, config: NetworkConfig
) -> Architecture:
    """`length` is the budget over the usual one. Sizes that `config` states replace the rule's."""
    family = _family(shape)
    paid = _PARAMETERS * family.appetite * (device.capacity * length) ** _PARAMETER_POWER
    lift = max(1, length) ** _LIFTING_POWER
    taught = family.parameters_per_example * examples * lift
    kind = _kind(shape, config.backbone)
    least = max(family.least_parameters, kind.rung(shape, 1).parameters()) * lift
    chosen = _nearest(kind, shape, min(max(min(paid, taught), least), _MOST_PARAMETERS))
    local_width = chosen.local_width and (config.local_width or chosen.local_width)
    width = config.width or chosen.width
    return replace(
        chosen, width=width, blocks=config.blocks or chosen.blocks, local_width=local_width, classes=classes
    )


def size_batch(architecture: Architecture, device: Device, length: float) -> int:
    """A power of two, whose activations fit the device."""
    grown = _family(architecture.shape).batch * max(1, device.capacity * length) ** _BATCH_POWER
    fitting = device.memory / (architecture.cost().activations * device.number_bytes)
    doublings = min(int(math.log2(max(grown, device.least_batch))), int(math.log2(fitting)))
    return 2 ** max(doublings, 4)


def _family(shape: tuple[int, ...]) -> _Shape:
    size = math.prod(shape)
    if is_grid(shape):
        return _Shape(1.25, 400_000, 400, 64 if math.prod(shape[1:]) <= 64 else 32)
    return _Shape(min(max(1, size / _LONG_VECTOR), 2) ** 2, 0, 210, 512 if size <= 2048 else 128)


def _kind(shape: tuple[int, ...], name: str) -> type[Architecture]:
    possible = [known for known, kind in KINDS.items() if kind.takes(shape)]
    if name == "auto":
        return KINDS[possible[-1]]
    if name not in possible:
        raise InputError(
            f'[network] backbone = "{name}" cannot learn latents of shape {shape}. '
            f"Use one of: auto, {', '.join(possible)}."
        )
    return KINDS[name]


def _nearest(kind: type[Architecture], shape: tuple[int, ...], parameters: float) -> Architecture:
    above = bisect_left(_RUNGS, parameters, key=lambda number: kind.rung(shape, number).parameters())
    near = (kind.rung(shape, number) for number in _RUNGS[max(0, above - 1) : above + 1])
    return min(near, key=lambda rung: abs(math.log(rung.parameters() / parameters)))
