"""What query optimizers have in common, and the simplest of them."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from latentgen.cf.distance import ECF, Turns, cf_gap, ecf_pair
from latentgen.cf.labels import LabelPair, LabelQueries
from latentgen.config import CFConfig, MatchConfig
from latentgen.runtime.ranks import SOLO, Ranks


class QueryOptimizer(nn.Module, ABC):
    """Chooses `count` queries in `dimensions`, and measures the CF loss at them.

    Call it with real and generated samples, (n, d) and (m, d), run `backward` on the loss that it
    returns, and then call `step`. Samples should be centred, with a variance of about 1 in each dimension.
    `amplitude` and `phase` weight the two terms of CF-GO-Net eq. 8.

    With `label_queries` it matches the joint CF of sample and class, and each call also takes both sets'
    `labels`. Draw the generated ones independently of the real ones.

    With `ranks`, each process passes its own equal part of both sets and an equally seeded `generator`.
    All then get the loss of the whole batch and keep identical queries, and the mean of their gradients,
    which DistributedDataParallel takes, is that loss's gradient.
    """

    def __init__(
        self,
        dimensions: int,
        count: int,
        *,
        amplitude: float = CFConfig.amplitude,
        phase: float = CFConfig.phase,
        label_queries: LabelQueries | None = None,
        ranks: Ranks = SOLO,
    ) -> None:
        super().__init__()
        self.ranks = ranks
        self.dimensions, self.count, self.label_queries = dimensions, count, label_queries
        self.weights: dict[str, Any] = {"amplitude": amplitude, "phase": phase}

    @abstractmethod
    def forward(
        self,
        real: Tensor,
        fake: Tensor,
        generator: torch.Generator | None = None,
        labels: LabelPair | None = None,
    ) -> Tensor:
        """Return the loss. Any random queries are drawn from `generator`."""

    def step(self) -> None:
        """Learn from the gradient that `backward` left."""

    def gap(self, real: ECF, fake: ECF, *, unbiased: bool = False) -> Tensor:
        return cf_gap(self._pooled(real), self._pooled(fake), unbiased=unbiased, **self.weights)

    def _pooled(self, own: ECF) -> ECF:
        """The gap is no mean over samples, so ranks must average their ECFs, and not their losses."""
        if self.ranks.world == 1:
            return own
        parts = [own.value, own.energy] if isinstance(own.energy, Tensor) else [own.value]
        means = [part.detach().clone() for part in parts]
        self.ranks.average(means)
        value, *energy = (mean + (part - part.detach()) for mean, part in zip(means, parts, strict=True))
        return ECF(value, own.samples * self.ranks.world, *energy)

    def turns(self, labels: LabelPair | None, generator: torch.Generator | None) -> Turns:
        if labels is None:
            return None, None
        if self.label_queries is None:
            raise ValueError("Labels need `label_queries`.")
        angles = self.label_queries(generator)
        return angles[labels[0]], angles[labels[1]]

    def draw(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        return torch.randn(self.count, self.dimensions, generator=generator, device=like.device)


class GaussianQueries(QueryOptimizer):
    """Fresh Gaussian directions at every step, under the unbiased squared gap.

    |φ(t)| falls like exp(-s²/2), where s is the deviation of the phase t·x, so a query at large s sees
    only noise. Each query is therefore scaled to its own fixed s, log-spaced over `deviations`.
    `variances` (d,) are the samples', if they are not all 1.
    """

    radii: Tensor
    variances: Tensor

    def __init__(
        self,
        dimensions: int,
        count: int = CFConfig.queries,
        *,
        deviations: tuple[float, float] = (MatchConfig.least_deviation, MatchConfig.most_deviation),
        variances: Tensor | None = None,
        **options: Any,
    ) -> None:
        super().__init__(dimensions, count, **options)
        least, most = map(math.log10, deviations)
        self.register_buffer("radii", torch.logspace(least, most, count))
        self.register_buffer("variances", torch.ones(dimensions) if variances is None else variances.clone())

    def forward(
        self,
        real: Tensor,
        fake: Tensor,
        generator: torch.Generator | None = None,
        labels: LabelPair | None = None,
    ) -> Tensor:
        return self.gaps(real, fake, self.draw(real, generator), self.turns(labels, generator)).mean()

    def gaps(self, real: Tensor, fake: Tensor, directions: Tensor, turns: Turns) -> Tensor:
        with torch.autocast(directions.device.type, enabled=False):
            spread = (directions.square() @ self.variances).clamp(min=1e-12)
        queries = directions * (self.radii * spread.rsqrt())[:, None]
        return self.gap(*ecf_pair(real, fake, queries, turns), unbiased=True)
