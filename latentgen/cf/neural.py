"""The neural CF of Li et al., "Neural Characteristic Function Learning for Conditional Image Generation"."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.cf.distance import ECF, ecf_of_phases, safe_root
from latentgen.cf.labels import LabelPair
from latentgen.cf.queries import QueryOptimizer
from latentgen.config import CFConfig, NeuralConfig

_GAIN = 3.0
_CLASS_WEIGHT = 0.1


class NeuralQueries(QueryOptimizer):
    """A network outputs the `count` phases, and climbs the root mean squared gap. Eq. 5 to 7 and 11 to 12.

    As in its authors' code, the network has spectral norm, its phases are bounded by tanh × π/2, and it
    takes `critic_steps` steps for each of the generator's. These share one batch, unlike Algorithm 1's.

    With a `classifier`, p(y|x) in eq. 11 is predicted, and not the true label. Two heads on the same
    network learn the real and the generated labels. The loss then adds the first head's cross-entropy on
    generated samples, less the second's, which cancels the first's pull towards easy examples.
    """

    def __init__(
        self,
        dimensions: int,
        count: int = CFConfig.queries,
        *,
        width: int = NeuralConfig.width,
        critic_steps: int = NeuralConfig.critic_steps,
        learning_rate: float = NeuralConfig.learning_rate,
        classifier: bool = NeuralConfig.classifier,
        **options: Any,
    ) -> None:
        super().__init__(dimensions, count, **options)
        self.critic_steps = critic_steps
        self.trunk = nn.Sequential(
            _Bounded(dimensions, width), nn.LeakyReLU(0.2), _Bounded(width, width), nn.LeakyReLU(0.2)
        )
        self.phases = _Bounded(width, count)
        classes = len(self.label_queries.codes) if classifier and self.label_queries else 0
        self.heads = nn.ModuleList(nn.Linear(width, classes) for _ in range(2 if classes else 0))
        self.optimizer = torch.optim.Adam(self.parameters(), learning_rate, (0.5, 0.99), fused=True)

    def forward(
        self,
        real: Tensor,
        fake: Tensor,
        generator: torch.Generator | None = None,
        labels: LabelPair | None = None,
    ) -> Tensor:
        angles = self.label_queries(generator) if labels and self.label_queries else None
        for _ in range(self.critic_steps):
            self.optimizer.zero_grad()
            with torch.enable_grad():
                distance, errors = self._measure(torch.cat([real, fake]).detach(), len(real), angles, labels)
                loss = (errors[0] + errors[1] if errors else 0) - distance
            with torch.autocast(real.device.type, enabled=False):
                loss.backward()
            self.ranks.average_gradients(self.parameters())
            self.optimizer.step()
            torch.clear_autocast_cache()  # It holds the weights from before that step.
        self.requires_grad_(False)
        distance, errors = self._measure(torch.cat([real, fake]), len(real), angles, labels)
        self.requires_grad_(True)
        return distance + _CLASS_WEIGHT * (errors[2] - errors[1]) if errors else distance

    def _measure(
        self, both: Tensor, reals: int, angles: Tensor | None, labels: LabelPair | None
    ) -> tuple[Tensor, list[Tensor]]:
        """The distance, and three errors: the first head on real, the second and first on generated."""
        hidden = self.trunk(both)
        phases = (torch.pi / 2 * self.phases(hidden).tanh()).tensor_split([reals])
        errors: list[Tensor] = []
        if angles is None or labels is None:
            sides = [ecf_of_phases(side) for side in phases]
        elif not self.heads:
            sides = [ecf_of_phases(side, angles[label]) for side, label in zip(phases, labels, strict=True)]
        else:
            pooled = (hidden if hidden.ndim == 2 else hidden.mean(1)).tensor_split([reals])
            cases = ((0, 0), (1, 1), (0, 1))
            logits = [self.heads[head](pooled[side]).float() for head, side in cases]
            errors = [
                functional.cross_entropy(x, labels[side]) for x, (_, side) in zip(logits, cases, strict=True)
            ]
            sides = [_weighted(phases[side], logits[side].detach().softmax(1), angles) for side in (0, 1)]
        return safe_root(self.gap(*sides).mean()), errors


def _weighted(phases: Tensor, odds: Tensor, angles: Tensor) -> ECF:
    """Eq. 11: the mean of exp(i f(x)) Σ p(y|x) exp(i t_y·y)."""
    rows = phases.float().view(len(phases), -1, phases.shape[-1])
    cos, sin, real, imaginary = (
        rows.cos().mean(1),
        rows.sin().mean(1),
        odds @ angles.cos(),
        odds @ angles.sin(),
    )
    return ECF.of_terms(torch.stack([cos * real - sin * imaginary, cos * imaginary + sin * real]))


class _Bounded(nn.Linear):
    """A layer whose spectral norm is held at `_GAIN`, by one power iteration for each call."""

    direction: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("direction", functional.normalize(torch.randn(inputs), dim=0))

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            direction = functional.normalize(
                self.weight.detach() @ self.direction @ self.weight.detach(), dim=0
            )
            self.direction.copy_(direction)
            weight = self.weight * (_GAIN / (self.weight @ direction).norm())
        return functional.linear(inputs, weight, self.bias)
