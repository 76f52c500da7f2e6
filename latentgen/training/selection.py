"""Keeping the best generator seen so far, among those that do not copy the training set."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentgen.evaluation.scores import Copying, energy_distance
from latentgen.networks.generator import Generator
from latentgen.runtime.device import Runtime
from latentgen.training.copies import CopyCheck
from latentgen.training.data import Examples, Latents
from latentgen.training.views import View

_ORIGINS = ("gaussian", "warm-start", "match", "paper", "parent")
_SCORE_BATCHES = 8
_SCORE_ROWS = 2048
# The score's noise. Within it a later generator wins, since more training is the better bet.
_SLACK = 0.15


class Selection(nn.Module):
    """Scores candidates by their energy distance from validation and training latents, summed over `views`.

    On a small set, the denoiser's features tell the two splits apart by more than they tell good samples
    from bad. Validation alone would then favour any generator that had not learned the data's features.

    Every candidate meets the same noise and classes. One that copies loses to any that does not, and two
    that copy are ranked by how much.
    """

    #: The kept generator's score, novelty, copy rate and origin, then the least score of any like it.
    record: Tensor

    def __init__(
        self, generator: Generator, data: Latents, views: Sequence[View], batch: int, runtime: Runtime
    ) -> None:
        super().__init__()
        self.data = data
        self.views = views
        self.batch = batch
        self.runtime = runtime
        self.best = copy.deepcopy(generator).requires_grad_(False)
        self.register_buffer("record", torch.tensor([math.inf, 0.0, 1.0, 0.0, math.inf], dtype=torch.float64))
        self.count = min(_SCORE_BATCHES * batch, max(batch, _SCORE_ROWS))
        splits = [split[torch.arange(self.count) % len(split)] for split in (data.validation, data.window(0))]
        self.labels = splits[0].labels
        self.references = [self._tables(split, "reference") for split in splits]
        self.copies = CopyCheck(data)
        self.real_variance = float(splits[1].latents.flatten(1).var(0).sum())
        self.gaussian_score = math.nan
        self.gaussian_score = self.consider(generator, "gaussian")["validation_score"]

    @property
    def score(self) -> float:
        return float(self.record[0])

    @property
    def copying(self) -> Copying:
        return Copying(float(self.record[1]), float(self.record[2]))

    @property
    def origin(self) -> str:
        """The name of the stage that gave `best`, or `gaussian` or `parent` for where training began."""
        return _ORIGINS[int(self.record[3])]

    @torch.no_grad()
    def consider(self, generator: Generator, origin: str) -> dict[str, float]:
        """Keep it if it is the best so far, and return its figures. A `spread` of 1 is the real latents'."""
        samples = self.draw(generator, self.count, self.labels)
        tables = self._tables(Examples(samples, self.labels), "samples")
        pairs = (pair for reference in self.references for pair in zip(tables, reference, strict=True))
        score = sum(energy_distance(*pair) for pair in pairs) / len(self.references)
        copying = self.copies.measure(samples, lambda labels: self.draw(generator, len(labels), labels))
        theirs, ours = self.copies.violation(copying), self.copies.violation(self.copying)
        least = float(self.record[4]) if theirs == ours else math.inf
        if math.isfinite(score) and theirs <= ours and score <= least + _SLACK * abs(least):
            self.best.load_state_dict(generator.state_dict())
            record = [score, copying.novelty, copying.copy_rate, _ORIGINS.index(origin), min(least, score)]
            self.record.copy_(torch.tensor(record, dtype=torch.float64))
        spread = (float(samples.flatten(1).float().var(0).sum()) / max(self.real_variance, 1e-30)) ** 0.5
        return {
            "validation_score": score,
            "gaussian_score": self.gaussian_score,
            "spread": spread,
            **vars(copying),
        }

    @torch.no_grad()
    def draw(self, generator: Generator, count: int, labels: Tensor | None) -> Tensor:
        noise = Examples(self.runtime.stream(0, "selection").normal(count, *self.data.shape), labels)
        with self.runtime.autocast():
            return torch.cat([generator(part.latents, part.labels) for part in _batches(noise, self.batch)])

    @torch.no_grad()
    def _tables(self, split: Examples, name: str) -> list[Tensor]:
        stream = self.runtime.stream(0, "selection", name)
        joined = []
        for view in self.views:
            with self.runtime.autocast():
                batches = [view.tables(part, stream) for part in _batches(split[: view.scored], view.latents)]
            for parts in zip(*batches, strict=True):
                rows = torch.cat(parts).flatten(0, -2)
                stride = len(rows) // min(_SCORE_ROWS, 2 * view.scored) | 1  # Odd, to meet every position.
                joined.append(rows[::stride].to(torch.float32, copy=True))
        return joined


def _batches(examples: Examples, size: int) -> list[Examples]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]
