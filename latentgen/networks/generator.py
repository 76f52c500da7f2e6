"""The one-pass generator."""

import math

import torch
from torch import Tensor, nn

from latentgen.networks.backbones import Architecture

_MAX_DENSE, _SURVEYED_NUMBERS = 2048, 1 << 26
# A mean is drawn towards 0 by this many examples, so that a class of one does not record that one.
_PRIOR_EXAMPLES = 2


class Generator(nn.Module):
    """G(ε) = Σ^½ε + net(Σ^½ε), on normalised latents. Untrained, it samples a Gaussian fit of the data.

    Σ^½ is the symmetric root, which moves each ε the least. It is `dense`, or else diagonal. With
    classes, Σ is the covariance within them, and the class's mean is added to Σ^½ε.
    """

    root: Tensor
    means: Tensor | None

    def __init__(self, architecture: Architecture, *, dense: bool) -> None:
        super().__init__()
        self.architecture, self.dense = architecture, dense
        size = math.prod(architecture.shape)
        self.register_buffer("root", torch.zeros((size, size) if dense else (size,)))
        self.register_buffer(
            "means", torch.zeros(architecture.classes, size) if architecture.classes else None
        )
        self.backbone = architecture.build()

    @classmethod
    def around(cls, architecture: Architecture, latents: Tensor, labels: Tensor | None = None) -> "Generator":
        """An untrained generator for these latents.

        With few examples for each dimension, a dense Σ would be noisy and would record their span.
        """
        flat = latents.flatten(1)
        generator = cls(architecture, dense=flat.shape[1] <= min(_MAX_DENSE, len(flat) // 4))
        if generator.means is not None and labels is not None:
            flat, labels = (rows[: _SURVEYED_NUMBERS // flat.shape[1]].cpu() for rows in (flat, labels))
            sizes = labels.bincount(minlength=architecture.classes)
            generator.means.index_add_(0, labels, flat).div_(sizes[:, None] + _PRIOR_EXAMPLES)
            flat = flat - generator.means[labels]
        if generator.dense:
            values, vectors = torch.linalg.eigh((flat.T @ flat).cpu().double() / len(flat))
            generator.root.copy_(vectors * values.clamp(min=0).sqrt() @ vectors.T)
        else:
            generator.root.copy_(flat.std(0))
        return generator

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        flat = noise.flatten(1)
        start = (flat @ self.root if self.dense else flat * self.root).view(noise.shape).float()
        if self.means is not None and labels is not None:
            start = start + (self.means[labels] if labels.ndim == 1 else labels @ self.means).view(
                noise.shape
            )
        return start + self.backbone(start, noise.new_zeros(1, 1), labels)
