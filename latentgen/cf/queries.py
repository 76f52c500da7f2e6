"""What query optimizers have in common, and the simplest of them."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from latentgen.cf.distance import cf_gap, ecf_pair


class QueryOptimizer(nn.Module, ABC):
    """Chooses `count` queries in `dimensions`, and measures the CF loss at them.

    Call it with real and generated samples, (n, d) and (m, d), run `backward` on the loss that it
    returns, and then call `step`. Samples should be centred, with a variance of about 1 in each dimension.
    `amplitude` and `phase` weight the two terms of CF-GO-Net eq. 8.
    """

    def __init__(self, dimensions: int, count: int, *, amplitude: float = 1.0, phase: float = 1.0) -> None:
        super().__init__()
        self.dimensions, self.count = dimensions, count
        self.weights: dict[str, Any] = {"amplitude": amplitude, "phase": phase}

    @abstractmethod
    def forward(self, real: Tensor, fake: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return the loss. Any random queries are drawn from `generator`."""

    def step(self) -> None:
        """Learn from the gradient that `backward` left."""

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
        count: int = 256,
        *,
        deviations: tuple[float, float] = (0.6, 2.0),
        variances: Tensor | None = None,
        amplitude: float = 1.0,
        phase: float = 1.0,
    ) -> None:
        super().__init__(dimensions, count, amplitude=amplitude, phase=phase)
        least, most = map(math.log10, deviations)
        self.register_buffer("radii", torch.logspace(least, most, count))
        self.register_buffer("variances", torch.ones(dimensions) if variances is None else variances.clone())

    def forward(self, real: Tensor, fake: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.gaps(real, fake, self.draw(real, generator)).mean()

    def gaps(self, real: Tensor, fake: Tensor, directions: Tensor) -> Tensor:
        with torch.autocast(directions.device.type, enabled=False):
            spread = (directions.square() @ self.variances).clamp(min=1e-12)
        queries = directions * (self.radii * spread.rsqrt())[:, None]
        return cf_gap(*ecf_pair(real, fake, queries), unbiased=True, **self.weights)
