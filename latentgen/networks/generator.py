"""The one-pass generator, and the normaliser between its latents and the autoencoder's."""

import math

import torch
from torch import Tensor, nn

from latentgen.networks.backbones import Architecture

_MAX_DENSE = 2048


class Normaliser(nn.Module):
    """Centres latents and scales them. A constant dimension has scale 0, and so is restored exactly."""

    centre: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def fit(self, latents: Tensor, *, each_dimension: bool) -> None:
        """One scale for all dimensions keeps the latents' geometry; `each_dimension` standardises them."""
        deviation, centre = torch.std_mean(latents, 0)
        varies = latents.amax(0) > latents.amin(0)
        self.centre.copy_(torch.where(varies, centre, latents[0]))
        self.scale.copy_(varies * (deviation if each_dimension else deviation[varies].square().mean().sqrt()))

    def forward(self, latents: Tensor) -> Tensor:
        return (latents - self.centre).mul_(torch.where(self.scale > 0, 1 / self.scale, 0))

    def restore(self, latents: Tensor) -> Tensor:
        return torch.addcmul(self.centre, latents, self.scale)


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

    def forward(self, noise: Tensor) -> Tensor:
        flat = noise.flatten(1)
        start = (flat @ self.root if self.dense else flat * self.root).view(noise.shape).float()
        return start + self.backbone(start, noise.new_zeros(1, 1))
