"""Rebuilding the architectures of files in format 1, whose headers left most constants out.

The values here never change.
"""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from latentgen.networks.backbones.contract import Architecture, Shape
from latentgen.networks.backbones.hybrid import Hybrid
from latentgen.networks.backbones.mlp import MLP

_CONTEXT: dict[str, Any] = {"frequencies": 16, "frequency_step": 1.5, "class_features": 64}


def from_sizes(shape: Shape, width: int, blocks: int, local_width: int, classes: int) -> Architecture:
    common = {"shape": tuple(shape), "width": width, "blocks": blocks, "classes": classes, **_CONTEXT}
    if not local_width:
        return MLP(**common)
    patch = math.ceil(max(shape[1:]) / 16)
    stride = math.ceil(max(shape[1:]) / patch / 4)
    return Hybrid(
        **common, local_width=local_width, patch=patch, stride=stride, coarse_channels=32, local_blocks=2
    )


def from_weights(weights: Mapping[str, Tensor], shape: Shape, classes: int) -> Architecture:
    """Work out the architecture from its weights' shapes, for a checkpoint, which states no sizes."""
    first = len(weights["body.first.weight"])
    blocks = sum(name.endswith("expand.weight") for name in weights)
    if "body.whole.first.weight" in weights:
        return from_sizes(shape, len(weights["body.whole.first.weight"]), blocks, first, classes)
    return from_sizes(shape, first, blocks, 0, classes)
