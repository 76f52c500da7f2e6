"""The layers that the built-in autoencoder and the stand-in decoder are made of."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.networks.patches import unfold_patches


class Residual(nn.Module):
    """A block of two convolutions that is added to its input.

    It starts as the identity, which keeps training stable without normalisation.
    """

    def __init__(self, width: int, second_kernel: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, second_kernel, padding=second_kernel // 2)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(functional.silu(self.first(functional.silu(features))))


class Upsample(nn.Module):
    """Enlarges a grid, by a convolution that gives each position `factor` new ones a side."""

    def __init__(self, inputs: int, outputs: int, factor: int, kernel: int) -> None:
        super().__init__()
        self.factor = factor
        self.conv = nn.Conv2d(inputs, outputs * factor**2, kernel, padding=kernel // 2)

    @torch.no_grad()
    def smoothen(self) -> None:
        """Make the new positions start out equal. Unequal ones leave a checkerboard that is slow to fade."""
        for parameter in self.conv.parameters():
            copies = parameter.unflatten(0, (self.factor**2, -1))
            copies[1:] = copies[:1]

    def forward(self, features: Tensor) -> Tensor:
        return unfold_patches(self.conv(features).permute(0, 2, 3, 1), self.factor).permute(0, 3, 1, 2)


def smoothen_all(network: nn.Module) -> None:
    """Prepare a new network's `Upsample` layers for training."""
    for layer in network.modules():
        if isinstance(layer, Upsample):
            layer.smoothen()
