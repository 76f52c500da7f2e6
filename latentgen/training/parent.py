"""Starting from networks that are already trained, whose classes may differ from the new run's."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from latentgen.networks.backbones import Backbone
from latentgen.networks.generator import Generator
from latentgen.training.data import Latents


@dataclass(frozen=True)
class Parent:
    """The trained networks that a run continues from: a generator, and its denoiser if that was kept.

    Each lists the classes in its own order.
    """

    generator: Generator
    classes: Sequence[str]
    denoiser: Backbone | None = None
    denoiser_classes: Sequence[str] = ()

    def hand_down_denoiser(self, child: Backbone, data: Latents) -> None:
        """Start the new run's denoiser, `child`, from the parent's.

        Without a denoiser, the generator's weights are the nearest thing, since they began as one.
        """
        if self.denoiser:
            _hand_down(self.denoiser, self.denoiser_classes, child, list(data.classes))
        else:
            _hand_down(self.generator.backbone, self.classes, child, list(data.classes))
            child.scale_output(0)

    @torch.no_grad()
    def generator_like(self, gaussian: Generator, data: Latents) -> Generator:
        """Make the new run's starting generator, which gives the parent's samples for the classes it knew.

        It has the classes of `gaussian`, the new run's untrained generator.
        """
        child = copy.deepcopy(gaussian)
        names = list(data.classes)
        _hand_down(self.generator.backbone, self.classes, child.backbone, names)
        child.dense = self.generator.dense
        child.root = self.generator.root.clone()
        if child.means is not None and self.generator.means is None:
            child.means.zero_()  # The parent's covariance already spans the classes.
        elif child.means is not None and self.generator.means is not None:
            _copy_known(self.generator.means, self.classes, child.means, names)
        return child


@torch.no_grad()
def _hand_down(parent: Backbone, theirs: Sequence[str], child: Backbone, ours: Sequence[str]) -> None:
    """Copy a backbone's weights into another, matching `theirs` and `ours` classes by name.

    If only one network has classes, the layers that read the context gain or lose the class's columns.
    """
    weights = parent.state_dict()
    meanings = weights.pop("classes.weight", None)
    own = child.state_dict()
    clock = 2 * child.architecture.frequencies
    for name, tensor in weights.items():
        if own[name].shape == tensor.shape:
            own[name].copy_(tensor)
        else:
            own[name].zero_()[:, :clock] = tensor[:, :clock]
    if meanings is not None and child.classes is not None:
        _copy_known(meanings, theirs, child.classes.weight, ours)
    elif meanings is not None:
        for name, tensor in weights.items():
            if own[name].shape != tensor.shape:
                own[name.removesuffix("weight") + "bias"] += tensor[:, clock:] @ meanings.mean(0)


def _copy_known(source: Tensor, theirs: Sequence[str], target: Tensor, ours: Sequence[str]) -> None:
    """Copy the rows of the classes that both tables have."""
    numbers = {name: number for number, name in enumerate(theirs)}
    known = [number for number, name in enumerate(ours) if name in numbers]
    target[known] = source[[numbers[ours[number]] for number in known]]
