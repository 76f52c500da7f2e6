"""Backbones: the kinds of network that the denoiser and the generator are both built on.

docs/extending.md shows how to add a kind.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from latentgen.networks.backbones.contract import Architecture, Backbone, Cost, is_grid
from latentgen.networks.backbones.hybrid import Hybrid
from latentgen.networks.backbones.mlp import MLP
from latentgen.networks.backbones.unet import UNet

__all__ = ["KINDS", "MLP", "Architecture", "Backbone", "Cost", "Hybrid", "UNet", "from_header", "is_grid"]

#: Where several take a shape, the last of them is the default.
KINDS: dict[str, type[Architecture]] = {kind.kind: kind for kind in (MLP, Hybrid, UNet)}


def from_header(header: Mapping[str, Any]) -> Architecture:
    """Read an architecture from a file's header, as the inverse of `Architecture.header`.

    No constant may be missing, since defaults can change.
    """
    kind = KINDS[header["kind"]]
    if header.keys() != {"kind", *(field.name for field in fields(kind))}:
        raise ValueError(f"other constants than those of a {kind.kind}")
    sizes = {name: value for name, value in header.items() if name != "kind"}
    sizes["shape"] = tuple(header["shape"])
    counts = (value for name, value in sizes.items() if name not in ("shape", "frequency_step"))
    if any(type(count) is not int or count < 0 for count in counts) or bool(sizes["local_width"]) == (
        kind is MLP
    ):
        raise ValueError("an impossible size")
    return kind(**sizes)
