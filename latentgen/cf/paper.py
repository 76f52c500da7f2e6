"""The query optimizer of Yu, Li and Mandic, "CF-GO-Net": Algorithm 1 and section 3.1."""

from typing import Any

import torch
from torch import Tensor

from latentgen.cf.distance import Turns, ecf_pair, safe_root
from latentgen.cf.labels import LabelPair
from latentgen.cf.nodes import NodeNetwork, Steering
from latentgen.cf.queries import QueryOptimizer
from latentgen.config import CFConfig, PaperConfig

_HIDDEN = 128
_LARGEST_CHANGE = 0.5


class PaperQueries(QueryOptimizer):
    """Fresh Gaussian queries, which a network moves to where the ECFs differ most. The loss is eq. 6.

    With `steering` None the queries stay where they were drawn, which is the paper's Gaussian baseline.

    One departure: queries are N(0, deviation² I / d), since at the paper's N(0, I) both ECFs are only
    noise beyond a few dimensions. The paper leaves these open: each node draws `neighbours` edges, the
    network has two layers, and it changes a coordinate by at most 50%.
    """

    def __init__(
        self,
        dimensions: int,
        count: int = CFConfig.queries,
        *,
        steering: Steering | None = "gnn",
        neighbours: int = CFConfig.neighbours,
        deviation: float = PaperConfig.deviation,
        learning_rate: float = PaperConfig.query_learning_rate,
        **options: Any,
    ) -> None:
        super().__init__(dimensions, count, **options)
        self.neighbours, self.scale = min(neighbours, count - 1), deviation / dimensions**0.5
        self.network = NodeNetwork(steering, dimensions + 1, _HIDDEN, dimensions) if steering else None
        if self.network:
            self.optimizer = torch.optim.Adam(self.parameters(), learning_rate, maximize=True, fused=True)

    def forward(
        self,
        real: Tensor,
        fake: Tensor,
        generator: torch.Generator | None = None,
        labels: LabelPair | None = None,
    ) -> Tensor:
        points, turns = self.draw(real, generator), self.turns(labels, generator)
        if self.network:
            frozen = real.detach(), fake.detach(), turns
            # Step 4: each node is a point and its discrepancy, here relative to the mean one.
            losses = self._losses(*frozen, points)
            nodes = torch.cat([points, (losses / losses.mean())[:, None]], 1)
            edges = draw_neighbours(points, self.neighbours, generator) if self.network.graph else None
            # Step 5: the network climbs the loss at the points that it proposes.
            self.optimizer.zero_grad()
            with torch.enable_grad():
                climb = self._losses(*frozen, _changed(points, self.network(nodes, edges))).mean()
            with torch.autocast(points.device.type, enabled=False):
                climb.backward()
            self.ranks.average_gradients(self.parameters())
            self.optimizer.step()
            # Step 6: the generator meets the updated network's points.
            points = _changed(points, self.network(nodes, edges)).detach()
        return self._losses(real, fake, turns, points).mean()

    def _losses(self, real: Tensor, fake: Tensor, turns: Turns, points: Tensor) -> Tensor:
        queries = points * self.scale
        return safe_root(self.gap(*ecf_pair(real, fake, queries, turns)))


def draw_neighbours(points: Tensor, degree: int, generator: torch.Generator | None = None) -> Tensor:
    """Draw `degree` distinct neighbours (k, degree) for each point, with odds inverse to their distance."""
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
    # The first of several exponential clocks rings with odds in proportion to its rate.
    clocks = torch.empty_like(distances).exponential_(generator=generator).add_(1e-20) * distances
    return clocks.topk(degree, largest=False).indices


def _changed(points: Tensor, proposal: Tensor) -> Tensor:
    """Section 3.1: a percentage of each coordinate, not a residual."""
    return points * (1 + _LARGEST_CHANGE * proposal.tanh())
