"""The one-pass generator."""

import math

import torch
from torch import Tensor, nn

from latentgen.config import MIN_CROWD
from latentgen.networks.backbones import Architecture

_MAX_DENSE = 2048
# A small class's mean is uncertain, and is drawn towards 0 as if by this many more examples.
_PRIOR_EXAMPLES = 2


class Generator(nn.Module):
    """Turns noise ε into normalised latents in one pass: G(ε) = Σ^½ε + net(Σ^½ε).

    Σ is the latents' covariance, so an untrained generator samples a Gaussian fit of the data. Σ^½ is the
    symmetric root, which moves each ε the least. It is `dense`, or else diagonal. With classes, Σ is the
    covariance within them, and the class's mean is added to Σ^½ε.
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
    def around(
        cls, architecture: Architecture, latents: Tensor, labels: Tensor | None = None, views: int = 1
    ) -> "Generator":
        """Make an untrained generator with the covariance and class means of these latents.

        Each image has `views` rows: itself, and perhaps its mirror image. The statistics are exported, so
        none may give an image away. The longest latents are therefore shortened to a length that several
        reach, and a class with only a few examples here has no mean. With few examples for each dimension, Σ
        is diagonal, since a dense one would record their span.
        """
        flat, crowd = latents.flatten(1), min(MIN_CROWD * views, len(latents))
        lengths = flat.norm(dim=1, keepdim=True)
        flat = flat * (lengths.topk(crowd, 0).values[-1] / lengths.clamp(min=1e-30)).clamp(max=1)
        generator = cls(architecture, dense=flat.shape[1] <= min(_MAX_DENSE, len(flat) // 4))
        if generator.means is not None and labels is not None:
            flat, labels = flat.cpu(), labels.cpu()
            sizes = labels.bincount(minlength=architecture.classes)[:, None]
            generator.means.index_add_(0, labels, flat).div_(sizes + _PRIOR_EXAMPLES).mul_(sizes >= crowd)
            flat -= generator.means[labels]
        if generator.dense:
            values, vectors = torch.linalg.eigh((flat.T @ flat).cpu().double() / len(flat))
            generator.root.copy_(vectors * values.clamp(min=0).sqrt() @ vectors.T)
        else:
            generator.root.copy_(flat.std(0))
        return generator

    @torch.no_grad()
    def renumber(self, order: list[int]) -> None:
        """Reorder the classes, so that the one that had the number `order[i]` becomes class i."""
        if self.means is not None and self.backbone.classes is not None:
            for table in (self.means, self.backbone.classes.weight):
                table.copy_(table[order])

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        flat = noise.flatten(1)
        start = (flat @ self.root if self.dense else flat * self.root).view(noise.shape).float()
        if self.means is not None and labels is not None:
            start = start + (self.means[labels] if labels.ndim == 1 else labels @ self.means).view(
                noise.shape
            )
        return start + self.backbone(start, noise.new_zeros(1, 1), labels)
