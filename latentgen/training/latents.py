"""The normalised latents that a generator learns from, and their classes if it is conditional."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from latentgen.networks.normaliser import Normaliser
from latentgen.runtime import Stream

_LEAST_STEPS_IN_WINDOW = 200
_BLOCK_NUMBERS = 1 << 22


@dataclass(frozen=True)
class Split:
    """`latents` (N, *shape) on the device, and `labels` (N,) or None."""

    latents: Tensor
    labels: Tensor | None = None

    def __len__(self) -> int:
        return len(self.latents)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        return Split(self.latents[rows], None if self.labels is None else self.labels[rows])

    def draw(self, stream: Stream, count: int) -> tuple[Tensor, Tensor | None]:
        """Classes come up by the square root of their size, so rare ones are learned, but not by heart."""
        if self.labels is None:
            return stream.rows(self.latents, count), None
        rows = self._rows(stream, count)
        return self.latents.index_select(0, rows), self.labels[rows]

    def draw_labels(self, stream: Stream, count: int) -> Tensor | None:
        return None if self.labels is None else self.labels[self._rows(stream, count)]

    def _rows(self, stream: Stream, count: int) -> Tensor:
        order, starts, sizes, bounds = self._classes
        chosen = torch.searchsorted(bounds, stream.uniform(count), right=True)
        return order[starts[chosen] + stream.indices(1 << 40, count) % sizes[chosen]]

    @cached_property
    def _classes(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        assert self.labels is not None
        sizes = self.labels.cpu().unique(return_counts=True)[1].to(self.labels.device)
        bounds = sizes.sqrt().cumsum(0)
        return self.labels.argsort(stable=True), sizes.cumsum(0) - sizes, sizes, bounds[:-1] / bounds[-1]


@dataclass(frozen=True)
class Windows:
    """A training set too large for memory, as `count` equal fair samples that take turns.

    `load` gives a window's labels, and its raw latents in pieces, each with the rows that it fills.
    """

    count: int
    load: Callable[[int], tuple[Tensor | None, Iterable[tuple[Tensor, Tensor]]]]


@dataclass
class Latents:
    """`classes` gives each class's size by name, in the order of their numbers."""

    train: Split
    validation: Split
    normaliser: Normaliser
    classes: dict[str, int]
    windows: Windows | None = None
    _shown: int = 0

    @classmethod
    def normalise(
        cls,
        train: Split,
        validation: Split,
        classes: dict[str, int] | None = None,
        *,
        each_dimension: bool = False,
    ) -> "Latents":
        """Works in place, since the latents may fill much of the memory."""
        normaliser = Normaliser(tuple(train.latents.shape[1:])).to(train.latents.device)
        normaliser.fit(train.latents, each_dimension=each_dimension)
        for split in (train, validation):
            for block in split.latents.split(max(1, _BLOCK_NUMBERS // train.latents[0].numel())):
                block.copy_(normaliser(block))
        return cls(train, validation, normaliser, classes or {})

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.latents.shape[1:])

    @property
    def examples(self) -> int:
        return len(self.train) * (self.windows.count if self.windows else 1)

    def at(self, step: int, batch: int) -> Split:
        """The training latents of this step. A window stays for about one pass over it."""
        return self.window(step // max(_LEAST_STEPS_IN_WINDOW, len(self.train) // batch))

    def window(self, number: int) -> Split:
        if self.windows and (number := number % self.windows.count) != self._shown:
            (labels, pieces), held = self.windows.load(number), self.train.latents
            for rows, latents in pieces:
                staged = latents.pin_memory() if held.is_cuda else latents
                held[rows] = self.normaliser(staged.to(held.device, non_blocking=held.is_cuda))
            self.train, self._shown = Split(held, None if labels is None else labels.to(held.device)), number
        return self.train
