"""Queries that persist between steps and climb towards the worst case."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.cf.labels import LabelPair
from latentgen.cf.nodes import NodeNetwork, Steering
from latentgen.cf.queries import GaussianQueries
from latentgen.config import CFConfig, MatchConfig

_BETAS = (0.8, 0.99)
_HIDDEN = 16


class KeptQueries(GaussianQueries):
    """Each query's direction q moves by `step_size` times a step m, built on Adam's ascent direction u.

    - `steering=None`: m = u.
    - `mlp`: m = 2^a u. A network sets a in (-1, 1) from the query's gap, step length and radius.
    - `gnn`: m = 2^a u + b ū - `repulsion` c² q̄. The graph joins each query to its nearest `neighbours`
      by |cosine|. ū and q̄ are their mean step and direction with signs aligned, c is their mean
      |cosine|, and a graph network sets a and b. Left alone, queries crowd onto the single largest gap.
      The last term spreads them, so that the generator hears of many errors at once.

    The network is trained to raise the gap on the batch after the one that gave u, so it cannot gain
    by fitting a batch's noise. The generator's backward pass serves it and the queries too.

    This departs from CF-GO-Net, whose queries are fresh at each step. In high dimensions fresh queries
    are nearly orthogonal, and their neighbours say nothing of where to move.
    """

    directions: Tensor
    momentum: Tensor
    energy: Tensor
    recent_gaps: Tensor
    steps: Tensor

    def __init__(
        self,
        dimensions: int,
        count: int = CFConfig.queries,
        *,
        steering: Steering | None = "gnn",
        neighbours: int = CFConfig.neighbours,
        step_size: float = MatchConfig.query_step,
        repulsion: float = MatchConfig.repulsion,
        learning_rate: float = 3e-3,
        **options: Any,
    ) -> None:
        super().__init__(dimensions, count, **options)
        self.neighbours, self.step_size, self.repulsion = min(neighbours, count - 1), step_size, repulsion
        self.register_buffer("directions", _unit_entries(torch.randn(count, dimensions)))
        self.register_buffer("momentum", torch.zeros(count, dimensions))
        self.register_buffer("energy", torch.zeros(count, dimensions))
        self.register_buffer("recent_gaps", torch.zeros(count))
        self.register_buffer("steps", torch.zeros(()))
        self.network = None
        if steering:
            inputs, outputs = (5, 2) if steering == "gnn" else (4, 1)
            self.network = NodeNetwork(steering, inputs, _HIDDEN, outputs)
            self.optimizer = torch.optim.Adam(
                self.parameters(), learning_rate, eps=1e-12, maximize=True, fused=True
            )
        self._pending: tuple[Tensor, Tensor] | None = None

    def forward(
        self,
        real: Tensor,
        fake: Tensor,
        generator: torch.Generator | None = None,
        labels: LabelPair | None = None,
    ) -> Tensor:
        moved = torch.add(self.directions, self._move(), alpha=self.step_size).requires_grad_()
        moved.retain_grad()
        gaps = self.gaps(real, fake, moved, self.turns(labels, generator))
        self._pending = moved, gaps.detach()
        return gaps.mean()

    @torch.no_grad()
    def step(self) -> None:
        if self._pending is None or (gradient := self._pending[0].grad) is None:
            raise RuntimeError("Compute the loss and call `backward` on it before `step`.")
        (moved, gaps), self._pending = self._pending, None
        self.ranks.average_gradients([moved, *self.parameters()])
        self.directions.copy_(_unit_entries(moved))
        self.momentum.lerp_(gradient, 1 - _BETAS[0])
        self.energy.lerp_(gradient.square(), 1 - _BETAS[1])
        self.recent_gaps.lerp_(gaps, 1 - _BETAS[0])
        self.steps += 1
        if self.network:
            self.optimizer.step()
            self.optimizer.zero_grad()

    def _move(self) -> Tensor:
        steps = self.steps.clamp(min=1)
        correction = (1 - _BETAS[1] ** steps).sqrt() / (1 - _BETAS[0] ** steps)
        ascent = self.momentum.div(self.energy.sqrt().add_(1e-12)).mul_(correction)
        if not self.network:
            return ascent
        features = [self.recent_gaps, self.recent_gaps.clamp(min=1e-4).log(), ascent.norm(dim=1), self.radii]
        if not self.network.graph:
            return ascent * self.network(_standardised(features)).tanh().exp2()
        cosines = (self.directions @ self.directions.T).to(ascent.dtype).fill_diagonal_(0) / self.dimensions
        closest, nearest = cosines.abs().topk(self.neighbours)
        closeness = closest.mean(1)
        size, share = self.network(_standardised([*features, closeness]), nearest).tanh().chunk(2, 1)
        # t and -t measure the same gap, so a neighbour's messages are turned to face the same way.
        signs = cosines.gather(1, nearest).sign() / self.neighbours
        mean = partial(functional.embedding_bag, nearest, mode="sum")
        push = mean(
            self.directions, per_sample_weights=signs * (-self.repulsion * closeness.square()[:, None])
        )
        return torch.addcmul(push, ascent, size.exp2()).addcmul(mean(ascent, per_sample_weights=signs), share)


def _unit_entries(directions: Tensor) -> Tensor:
    return directions * directions.square().mean(1, keepdim=True).clamp(min=1e-12).rsqrt()


def _standardised(features: list[Tensor]) -> Tensor:
    """Columns (k, features) at zero mean and unit variance, so that the scale of the gaps is no matter."""
    table = torch.stack(features)
    return functional.layer_norm(table, table.shape[1:], eps=1e-12).T
