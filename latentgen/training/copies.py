"""Whether a generator hands back its training set."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from latentgen.evaluation.scores import Copying, nearest_distance
from latentgen.training.latents import Latents, Split

# Both samples and unseen latents meet the same fair part of a larger training set.
_CHECKED, _SEARCHED = 1024, 100_000
_LEAST_RARE = 16


class CopyCheck:
    """Compares samples with unseen latents, over all classes and again over the rare ones alone.

    A rare class is the first to be learned by heart, and is too small a share to move the whole's figures.
    """

    def __init__(self, data: Latents) -> None:
        self.data, train = data, data.window(0)[:_SEARCHED]
        self.unseen = self._unseen(train, data.validation)
        # Two standard errors of their median. Novelty must clear its limit by this much.
        spread = self.unseen.std() / self.unseen.median().clamp(min=1e-30)
        self.doubt = 2.5 * float(spread) / len(self.unseen) ** 0.5
        self.rare: tuple[Tensor, Tensor] | None = None
        if train.labels is not None and data.validation.labels is not None:
            sizes = torch.tensor(list(data.classes.values()), device=train.labels.device)
            is_rare = sizes < sizes.float().mean() / 3
            if len(rows := is_rare[train.labels].nonzero()[:_CHECKED, 0]) >= _LEAST_RARE:
                unseen = self._unseen(train[rows], data.validation[is_rare[data.validation.labels]])
                self.rare = train.labels[rows[torch.arange(_CHECKED) % len(rows)]], unseen

    def measure(self, samples: Tensor, draw: Callable[[Tensor], Tensor]) -> Copying:
        """The figures of `samples`, or those of what `draw` makes of rare labels if they are worse."""
        train = self.data.window(0).latents[:_SEARCHED]
        found = [Copying.measure(nearest_distance(samples[:_CHECKED], train), self.unseen)]
        if self.rare:
            labels, unseen = self.rare
            rare = Copying.measure(nearest_distance(draw(labels), train), unseen)
            # The 1st percentile of n distances is itself uncertain by a few in n.
            found.append(replace(rare, copy_rate=max(0.0, rare.copy_rate - 3 / len(unseen))))
        return max(found, key=self.violation)

    def violation(self, copying: Copying) -> float:
        cautious = replace(copying, novelty=copying.novelty / (1 + self.doubt))
        return cautious.violation(math.prod(self.data.shape))

    def _unseen(self, seen: Split, held_out: Split) -> Tensor:
        """A small validation split cannot place the 1st percentile, so training latents also stand in
        as unseen ones, each against all the others."""
        train = self.data.train.latents[:_SEARCHED]
        others = nearest_distance(seen.latents[:_CHECKED], train, rank=2)
        return torch.cat([nearest_distance(held_out.latents[:_CHECKED], train), others])
