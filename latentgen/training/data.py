"""The normalised latents that a generator learns from, and their classes if it is conditional."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from latentgen.networks.normaliser import Normaliser
from latentgen.runtime.device import LARGEST_DRAW, Stream

_LEAST_STEPS_IN_WINDOW = 200
_BLOCK_NUMBERS = 1 << 22
_SURVEYED_NUMBERS = 1 << 26
_LEAST_SURVEYED = 256


@dataclass(frozen=True)
class Examples:
    """A set of latents to draw batches from.

    It holds `latents` (N, *shape) on the device, with `labels` (N,) and `families` (N,) if there are any. A
    family is a group of rows that are near-copies or mirror images, and together weigh as much as any other
    example.
    """

    latents: Tensor
    labels: Tensor | None = None
    families: Tensor | None = None

    def __len__(self) -> int:
        return len(self.latents)

    def __getitem__(self, rows: Tensor | slice) -> "Examples":
        labels, families = (
            None if column is None else column[rows] for column in (self.labels, self.families)
        )
        return Examples(self.latents[rows], labels, families)

    def draw(self, stream: Stream, count: int) -> "Examples":
        """Draw a random batch of `count` rows.

        Classes come up by the square root of their size, so rare ones are learned, but not by heart.
        """
        rows = self._rows(stream, count)
        return Examples(
            self.latents.index_select(0, rows), None if self.labels is None else self.labels[rows]
        )

    def spread(self, count: int) -> "Examples":
        """Pick `count` rows with the odds of `draw` but no luck: each comes up about as often as they say."""
        points = ((torch.arange(count, dtype=torch.float64) + 0.5) * (LARGEST_DRAW / count)).long()
        return self[torch.searchsorted(self._bounds, points.to(self.latents.device), right=True)]

    def draw_labels(self, stream: Stream, count: int) -> Tensor | None:
        return None if self.labels is None else self.labels[self._rows(stream, count)]

    def thinned(self, each: int) -> "Examples":
        """A subset for statistics: the first `each` rows of every family, up to as many as they need."""
        head = self[: max(_LEAST_SURVEYED, _SURVEYED_NUMBERS // self.latents[0].numel())]
        if head.families is None:
            return head
        families, order = head.families.cpu().sort(stable=True)
        early = torch.arange(len(head)) - torch.searchsorted(families, families) < each
        return head if early.all() else head[order[early].sort().values]

    def relabel(self, labels: Tensor | None, families: Tensor) -> None:
        """Overwrite the labels and families after the latents were replaced.

        It works in place, since a step that is recorded as a CUDA graph reads these very tensors.
        """
        for column, values in ((self.labels, labels), (self.families, families)):
            if column is not None and values is not None:
                column.copy_(values)
        self._bounds.copy_(self._weigh())

    def _rows(self, stream: Stream, count: int) -> Tensor:
        return torch.searchsorted(self._bounds, stream.integers(count), right=True)

    @cached_property
    def _bounds(self) -> Tensor:
        return self._weigh().to(self.latents.device)

    def _weigh(self) -> Tensor:
        """The range of a random integer, cut into one part for each row in proportion to its odds."""
        odds = torch.ones(len(self), dtype=torch.float64)
        labels = torch.zeros(len(self), dtype=torch.long) if self.labels is None else self.labels.cpu()
        if self.families is not None:
            numbers = self.families.cpu().unique(return_inverse=True)[1] + len(self) * labels
            _, groups, sizes = numbers.unique(return_inverse=True, return_counts=True)
            odds /= sizes[groups]
        totals = odds.div_(labels.bincount(odds).sqrt()[labels]).cumsum_(0)
        return (totals[:-1] * (LARGEST_DRAW / totals[-1])).long()


@dataclass(frozen=True)
class Windows:
    """A training set too large for memory, as `count` windows: equal fair samples that are loaded in turn.

    `load` gives a window's labels and families, and its raw latents in pieces, each with its rows.
    """

    count: int
    load: Callable[[int], tuple[tuple[Tensor | None, Tensor], Iterable[tuple[Tensor, Tensor]]]]


@dataclass
class Latents:
    """All the data of a run: normalised training and validation latents, and their `normaliser`.

    `classes` gives each class's size by name, in the order of their numbers. Each image has `views` rows:
    itself, and perhaps its mirror image. `distinct_share` is the number of families over the number of
    images.
    """

    train: Examples
    validation: Examples
    normaliser: Normaliser
    classes: dict[str, int]
    views: int = 1
    distinct_share: float = 1
    windows: Windows | None = None
    _shown: int = 0

    @classmethod
    def normalise(
        cls,
        train: Examples,
        validation: Examples,
        classes: dict[str, int] | None = None,
        *,
        each_dimension: bool = False,
        views: int = 1,
        inherited: Normaliser | None = None,
    ) -> "Latents":
        """Fit a normaliser to the training latents, and apply it to both splits.

        It works in place, since the latents may fill much of the memory. Networks that are already trained
        need the normaliser that they `inherited`, which is then used instead.
        """
        normaliser = Normaliser(tuple(train.latents.shape[1:])).to(train.latents.device)
        normaliser.fit(train.thinned(views).latents, each_dimension=each_dimension, views=views)
        if inherited:  # A dimension that was constant, and no longer is, must not stay pinned.
            inherited.to(train.latents.device)
            inherited.scale = torch.where(inherited.scale > 0, inherited.scale, normaliser.scale)
            normaliser = inherited
        for split in (train, validation):
            for block in split.latents.split(max(1, _BLOCK_NUMBERS // train.latents[0].numel())):
                block.copy_(normaliser(block))
        return cls(train, validation, normaliser, classes or {}, views)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.latents.shape[1:])

    @property
    def examples(self) -> int:
        return round(len(self.train) * (self.windows.count if self.windows else 1) * self.distinct_share)

    def turn_to(self, step: int, batch: int) -> None:
        """Fill `train` with this step's window, if it has windows. Each stays for about one pass over it."""
        self.window(step // max(_LEAST_STEPS_IN_WINDOW, len(self.train) // batch))

    def window(self, number: int) -> Examples:
        if self.windows and (number := number % self.windows.count) != self._shown:
            (about, pieces), held = self.windows.load(number), self.train.latents
            for rows, latents in pieces:
                staged = latents.pin_memory() if held.is_cuda else latents
                held[rows] = self.normaliser(staged.to(held.device, non_blocking=held.is_cuda))
            self.train.relabel(*about)
            self._shown = number
        return self.train
