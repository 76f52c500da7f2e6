"""A frozen image classifier, whose hidden layers tell what is in a picture and how sharp it is.

The image view and the built-in autoencoder's loss compare pictures in those layers. It is never stored.
"""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from latentgen.autoencoders import local, timm
from latentgen.autoencoders.downloads import hub_trouble
from latentgen.autoencoders.weights import read_weights
from latentgen.config import ImageConfig
from latentgen.errors import InputError
from latentgen.runtime.device import Runtime, seeded

_OPTION = "[image] network"
#: The strides at which a network must have a layer.
STRIDES = (4, 8, 16, 32)
_PROBE_SIDE = 64


class Unreachable(InputError):
    """The network is not in the model cache, and the Hub will not give it. Training can do without."""


class Perception(nn.Module):
    """Images (N, C, H, W) in [-1, 1] to a timm model's last layer at each stride, as (N, h, w, channels)."""

    centre: Tensor
    spread: Tensor

    def __init__(self, model: Any, runtime: Runtime) -> None:
        super().__init__()
        self.numbers = _layer_numbers(model)
        _fold_batch_norms(model)
        self.model = runtime.place(model.requires_grad_(False)).to(runtime.dtype)
        self.dtype = runtime.dtype
        mean, deviation = (
            torch.tensor(model.pretrained_cfg[name], device=runtime.device).view(-1, 1, 1)
            for name in ("mean", "std")
        )
        self.register_buffer("centre", 2 * mean - 1)
        self.register_buffer("spread", 2 * deviation)

    @classmethod
    def load(cls, config: ImageConfig, runtime: Runtime) -> "Perception":
        """From the file of weights that `config` names, or else from the model cache or the Hub."""
        try:
            with seeded(0):
                model = timm.pretrained_model(config.network, _OPTION, weights=not config.weights)
        except InputError as error:
            if trouble := hub_trouble(error):
                raise Unreachable(f"Cannot download {config.network}. {trouble}") from error
            raise
        if config.weights:
            path = Path(config.weights).expanduser()
            option = "[image] weights"
            local.load_weights(model, _without_classifier(read_weights(path, option), model), path, option)
        return cls(model, runtime)

    def forward(self, images: Tensor, deepest: int = STRIDES[-1]) -> dict[int, Tensor]:
        """The layers by their stride, as far as the `deepest`."""
        numbers = {stride: number for stride, number in self.numbers.items() if stride <= deepest}
        pixels = ((images - self.centre) / self.spread).to(self.dtype, memory_format=torch.channels_last)
        layers = self.model.forward_intermediates(
            pixels, indices=list(numbers.values()), stop_early=True, intermediates_only=True
        )
        return {stride: layer.permute(0, 2, 3, 1) for stride, layer in zip(numbers, layers, strict=True)}


@torch.no_grad()
def _layer_numbers(model: Any) -> dict[int, int]:
    numbers = {}
    with suppress(AttributeError, AssertionError, RuntimeError):  # No hidden layers, or only one size.
        probe = torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE)
        layers = model.forward_intermediates(probe, intermediates_only=True)
        numbers = {_PROBE_SIDE // layer.shape[-1]: number for number, layer in enumerate(layers)}
    if not numbers.keys() >= set(STRIDES):
        raise InputError(
            f"{_OPTION} must be a convolutional network with layers at strides 4, 8, 16 and 32, "
            f"such as {ImageConfig.network}."
        )
    return numbers


def _without_classifier(weights: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    return {
        name: tensor
        for name, tensor in weights.items()
        if not f".{name.rpartition('.')[0]}".endswith(f".{model.pretrained_cfg['classifier']}")
    }


def _fold_batch_norms(model: nn.Module) -> None:
    """In timm's ResNets, a batch norm reads only the convolution that is listed before it."""
    from timm.models import ResNet

    for parent in list(model.modules()) if isinstance(model, ResNet) else ():
        for (name, convolution), (next_name, norm) in pairwise(list(parent.named_children())):
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, nn.utils.fuse_conv_bn_eval(convolution, norm))
                setattr(parent, next_name, nn.Identity())
