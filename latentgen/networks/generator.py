"""The one-pass generator."""

import math

import torch
from torch import Tensor, nn

from latentgen.networks.backbones import Architecture

_MAX_DENSE = 2048


class Generator(nn.Module):
    """G(ε) = Σ^½ε + net(Σ^½ε), on normalised latents. Untrained, it samples a Gaussian fit of the data.

    Σ^½ is the symmetric root, which moves each ε the least. It is `dense`, or else diagonal.
    """

    root: Tensor

    def __init__(self, architecture: Architecture, *, dense: bool) -> None:
        super().__init__()
        self.architecture, self.dense = architecture, dense
        size = math.prod(architecture.shape)
        self.register_buffer("root", torch.zeros((size, size) if dense else (size,)))
        self.backbone = architecture.build()

    @classmethod
    def around(cls, architecture: Architecture, latents: Tensor) -> "Generator":
        """An untrained generator for these latents.

        With few examples for each dimension, a dense Σ would be noisy and would record their span.
        """
        flat = latents.flatten(1)
        generator = cls(architecture, dense=flat.shape[1] <= min(_MAX_DENSE, len(flat) // 4))
        if generator.dense:
            values, vectors = torch.linalg.eigh((flat.T @ flat).cpu().double() / len(flat))
            generator.root.copy_(vectors * values.clamp(min=0).sqrt() @ vectors.T)
        else:
            generator.root.copy_(flat.std(0))
        return generator

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        flat = noise.flatten(1)
        start = (flat @ self.root if self.dense else flat * self.root).view(noise.shape).float()
        return start + self.backbone(start, noise.new_zeros(1, 1), labels)
