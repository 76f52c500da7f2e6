"""Checking, during training, whether a generator copies its training set."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from latentgen.config import MIN_CROWD
from latentgen.evaluation.scores import Copying, nearest_distance
from latentgen.training.data import Examples, Latents

# Both samples and unseen latents meet the same fair part of a larger training set.
_CHECKED, _SEARCHED = 1024, 100_000
# The median of fewer distances than this is so uncertain that only a wide miss counts.
_STEADY = 16


class CopyCheck:
    """Measures copying, by whether samples lie nearer to training latents than unseen real latents do.

    It checks over all classes, and again over the rare ones alone. A rare class is the first to be learned by
    heart, and is too small a share to move the whole's figures.
    """

    def __init__(self, data: Latents) -> None:
        self.data, train = data, data.window(0)[:_SEARCHED].thinned(1)
        self.unseen = self._unseen(train, data.validation)
        # Two standard errors of their median. Novelty must clear its limit by this much.
        spread = self.unseen.std() / self.unseen.median().clamp(min=1e-30)
        self.doubt = 2.5 * float(spread) / len(self.unseen) ** 0.5
        self.rare: tuple[Tensor, Tensor] | None = None
        if train.labels is not None and data.validation.labels is not None:
            sizes = torch.tensor(list(data.classes.values()), device=train.labels.device)
            is_rare = sizes < sizes.float().mean() / 3
            if len(rows := is_rare[train.labels].nonzero()[:_CHECKED, 0]) >= MIN_CROWD:
                unseen = self._unseen(train[rows], data.validation[is_rare[data.validation.labels]])
                self.rare = train.labels[rows[torch.arange(_CHECKED) % len(rows)]], unseen

    def measure(self, samples: Tensor, draw: Callable[[Tensor], Tensor]) -> Copying:
        """Measure the novelty and copy rate of `samples`, or of the rare classes if theirs are worse.

        `draw` makes samples for given labels.
        """
        train = self.data.window(0).latents[:_SEARCHED]
        found = [Copying.measure(nearest_distance(samples[:_CHECKED], train), self.unseen)]
        if self.rare:
            labels, unseen = self.rare
            rare = Copying.measure(nearest_distance(draw(labels), train), unseen)
            # The 1st percentile of n distances is itself uncertain by a few in n.
            novelty = rare.novelty * max(1, _STEADY / len(unseen)) ** 0.2
            found.append(Copying(novelty, max(0.0, rare.copy_rate - 3 / len(unseen))))
        return max(found, key=self.violation)

    def violation(self, copying: Copying) -> float:
        cautious = replace(copying, novelty=copying.novelty / (1 + self.doubt))
        return cautious.violation(math.prod(self.data.shape))

    def _unseen(self, seen: Examples, held_out: Examples) -> Tensor:
        """The distances from unseen latents to their nearest training latents, which samples are held to.

        A small validation split cannot place the 1st percentile, so training latents also stand in as unseen
        ones. Each is measured only outside its own family of near-copies, which would otherwise set the bar.
        """
        train, distances = self.data.train[:_SEARCHED], []
        for split, rank in ((held_out, 1), (seen, 2)):
            if len(split) and train.families is not None:
                split = split.thinned(1)[:_CHECKED]
                assert split.families is not None
                distances.append(
                    nearest_distance(split.latents, train.latents, 1, (split.families, train.families))
                )
            else:
                distances.append(nearest_distance(split.latents[:_CHECKED], train.latents, rank))
        return torch.cat(distances)
