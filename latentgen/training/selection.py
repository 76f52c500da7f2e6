"""Keeping the best generator seen so far, among those that do not copy the training set."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from latentgen.evaluation.scores import Copying, energy_distance, nearest_distance
from latentgen.networks.generator import Generator
from latentgen.runtime import Runtime, Stream
from latentgen.training.latents import Latents

_ORIGINS = ("gaussian", "warm-start", "match", "paper")
_SCORE_BATCHES = 8
_COPY_CHECKS = 1024
# The score's noise. Within it a later generator wins, since more training is the better bet.
_SLACK = 0.15


class Selection(nn.Module):
    """Scores candidates by their energy distance from the validation latents, in `features`.

    Every candidate meets the same noise. One that copies loses to any that does not, and two that copy
    are ranked by how much.
    """

    #: The kept generator's score, novelty, copy rate and origin, then the least score of any like it.
    record: Tensor

    def __init__(
        self,
        generator: Generator,
        data: Latents,
        features: Callable[[Tensor, Stream], list[Tensor]],
        batch: int,
        runtime: Runtime,
    ) -> None:
        super().__init__()
        self.data, self.features, self.batch, self.runtime = data, features, batch, runtime
        self.best = copy.deepcopy(generator).requires_grad_(False)
        self.register_buffer("record", torch.tensor([math.inf, 0.0, 1.0, 0.0, math.inf], dtype=torch.float64))
        count = _SCORE_BATCHES * batch
        self.reference = self._tables(
            data.validation[torch.arange(count) % len(data.validation)], "reference"
        )
        # A small validation split cannot place the 1st percentile, so training latents also stand in
        # as unseen ones, each against all the others.
        self.unseen = torch.cat(
            [
                nearest_distance(data.validation[:_COPY_CHECKS], data.train),
                nearest_distance(data.train[:_COPY_CHECKS], data.train, rank=2),
            ]
        )
        # Two standard errors of their median. Novelty must clear its limit by this much.
        self.doubt = (
            float(2.5 * self.unseen.std() / self.unseen.median().clamp(min=1e-30)) / len(self.unseen) ** 0.5
        )
        self.consider(generator, "gaussian")

    @property
    def score(self) -> float:
        return float(self.record[0])

    @property
    def copying(self) -> Copying:
        return Copying(float(self.record[1]), float(self.record[2]))

    @property
    def origin(self) -> str:
        """The name of the stage that gave `best`, or `gaussian` for the untrained generator."""
        return _ORIGINS[int(self.record[3])]

    @torch.no_grad()
    def consider(self, generator: Generator, origin: str) -> dict[str, float]:
        stream = self.runtime.stream(0, "selection")
        with self.runtime.autocast():
            batches = [generator(stream.normal(self.batch, *self.data.shape)) for _ in range(_SCORE_BATCHES)]
        samples = torch.cat(batches)
        pairs = zip(self._tables(samples, "samples"), self.reference, strict=True)
        score = sum(energy_distance(*pair) for pair in pairs)
        copying = Copying.measure(nearest_distance(samples[:_COPY_CHECKS], self.data.train), self.unseen)
        theirs, ours = self._violation(copying), self._violation(self.copying)
        least = float(self.record[4]) if theirs == ours else math.inf
        if math.isfinite(score) and theirs <= ours and score <= least + _SLACK * abs(least):
            self.best.load_state_dict(generator.state_dict())
            record = [score, copying.novelty, copying.copy_rate, _ORIGINS.index(origin), min(least, score)]
            self.record.copy_(torch.tensor(record, dtype=torch.float64))
        return {"validation_score": score, "novelty": copying.novelty, "copy_rate": copying.copy_rate}

    def _violation(self, copying: Copying) -> float:
        return replace(copying, novelty=copying.novelty / (1 + self.doubt)).violation(
            math.prod(self.data.shape)
        )

    @torch.no_grad()
    def _tables(self, latents: Tensor, name: str) -> list[Tensor]:
        stream = self.runtime.stream(0, "selection", name)
        with self.runtime.autocast():
            batches = [self.features(batch, stream) for batch in latents.split(self.batch)]
        joined = [torch.cat(tables).float() for tables in zip(*batches, strict=True)]
        return [rows[:: max(1, len(rows) // 4096)] for rows in joined]
