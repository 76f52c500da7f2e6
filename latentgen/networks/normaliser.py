"""Scaling the autoencoder's latents into the units that the generator works in, and back."""

import torch
from torch import Tensor, nn

from latentgen.config import MIN_CROWD

_SURVEYED = 1 << 22
# A dimension has heavy tails if they reach this many times as far as 98% of its values do.
_HEAVY = 4
_QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)
_LEAST_SHARE = 0.2


class Normaliser(nn.Module):
    """Centres latents and scales them. A constant dimension has scale 0, and so is restored exactly.

    `tails` (2, *shape), where there are heavy ones, holds the distance from the centre past which values
    are squeezed logarithmically, and the farthest that a restored value may go.
    """

    centre: Tensor
    scale: Tensor
    tails: Tensor | None

    def __init__(self, shape: tuple[int, ...], *, tails: bool = False) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("tails", torch.ones(2, *shape) if tails else None)

    def fit(self, latents: Tensor, *, each_dimension: bool, views: int = 1) -> None:
        """Set the centre, the scale and any tails from training latents.

        One scale for all dimensions keeps the latents' geometry; `each_dimension` standardises them instead.
        A dimension far narrower than the rest would drown in the generator's errors, and is widened. The
        tails' limit comes from a distance that several images reach, each with its `views` rows, and never
        from one outlier.
        """
        least, most = latents.aminmax(dim=0)
        varies = most > least
        ranked = latents[: max(256, _SURVEYED // latents[0].numel())].sort(0).values
        low, lower, median, upper, high = (ranked[round(share * (len(ranked) - 1))] for share in _QUANTILES)
        bulk, reach = torch.maximum(high - median, median - low), torch.maximum(most - median, median - least)
        heavy = (reach > _HEAVY * bulk) & (bulk > 0)
        knee = torch.maximum((upper - lower) / 2, bulk / 32)
        self.centre.copy_(torch.where(heavy | ~varies, median, latents.mean(0)))
        if heavy.any():
            reach = torch.maximum(bulk, _shared_reach(latents, median, MIN_CROWD * views))
            self.tails = torch.stack([torch.where(heavy, knee, 4 * reach + 1), 4 * reach + 1e-30])
        deviation = (latents if self.tails is None else self._squeezed(latents)).std(0)
        shared = deviation[varies].square().mean().sqrt()
        self.scale.copy_(varies * (deviation if each_dimension else shared.minimum(deviation / _LEAST_SHARE)))

    def forward(self, latents: Tensor) -> Tensor:
        return self._squeezed(latents).mul_(torch.where(self.scale > 0, 1 / self.scale, 0))

    def restore(self, latents: Tensor) -> Tensor:
        if self.tails is None:
            return torch.addcmul(self.centre, latents, self.scale)
        (knee, limit), offsets = self.tails, latents * self.scale
        far = (knee * (offsets.abs() / knee - 1).exp()).minimum(limit) * offsets.sign()
        return self.centre + torch.where(offsets.abs() > knee, far, offsets)

    def _squeezed(self, latents: Tensor) -> Tensor:
        offsets = latents - self.centre
        if self.tails is not None:
            knee = self.tails[0]
            for block in offsets.split(1024):
                near = knee * (1 + (block.abs() / knee).log()) * block.sign()
                block.copy_(torch.where(block.abs() > knee, near, block))
        return offsets


def _shared_reach(latents: Tensor, centre: Tensor, count: int) -> Tensor:
    """In each dimension, the distance from the centre that `count` latents reach."""
    farthest = latents[:0]
    for block in latents.split(max(count, _SURVEYED // latents[0].numel())):
        both = torch.cat([farthest, (block - centre).abs()])
        farthest = both.topk(min(count, len(both)), 0).values
    return farthest[-1]
