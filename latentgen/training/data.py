"""The normalised latents that a generator learns from, and their classes if it is conditional."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from latentgen.networks.normaliser import Normaliser
from latentgen.runtime.device import Stream

_LEAST_STEPS_IN_WINDOW = 200
_BLOCK_NUMBERS, _SURVEYED_NUMBERS, _LEAST_SURVEYED = 1 << 22, 1 << 26, 256
_LARGEST_DRAW = (1 << 31) - 1  # MPS draws 32-bit integers.


@dataclass(frozen=True)
class Examples:
    """`latents` (N, *shape) on the device, with `labels` (N,) and `families` (N,) if there are any.

    The rows of one family are near-copies or mirror images, and together weigh as much as any other example.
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

    def draw(self, stream: Stream, count: int) -> tuple[Tensor, Tensor | None]:
        """Classes come up by the square root of their size, so rare ones are learned, but not by heart."""
        rows = self._rows(stream, count)
        return self.latents.index_select(0, rows), None if self.labels is None else self.labels[rows]

    def draw_labels(self, stream: Stream, count: int) -> Tensor | None:
        return None if self.labels is None else self.labels[self._rows(stream, count)]

    def thinned(self, each: int) -> "Examples":
        """The first `each` rows of every family, as many as statistics need."""
        head = self[: max(_LEAST_SURVEYED, _SURVEYED_NUMBERS // self.latents[0].numel())]
        if head.families is None or (groups := _Groups.of(head.families)).sizes.max() <= each:
            return head
        ranks = torch.arange(len(head), device=groups.order.device) - groups.starts.repeat_interleave(
            groups.sizes
        )
        return head[groups.order[ranks < each].sort().values]

    def _rows(self, stream: Stream, count: int) -> Tensor:
        families, classes = self._examples
        if classes is None:
            examples = stream.indices(len(families.sizes) if families else len(self), count)
        else:
            groups, bounds = classes
            examples = groups.draw(stream, torch.searchsorted(bounds, stream.uniform(count), right=True))
        return families.draw(stream, examples) if families else examples

    @cached_property
    def _examples(self) -> tuple["_Groups | None", tuple["_Groups", Tensor] | None]:
        """The rows by family, unless all are of one size, and those examples by class, with classes' odds."""
        families, labels = None, self.labels
        if self.families is not None:
            numbers = self.families.cpu().unique(return_inverse=True)[1].to(self.families.device)
            groups = _Groups.of(numbers if labels is None else numbers + len(self) * labels)
            if groups.sizes.min() < groups.sizes.max():
                families, labels = groups, None if labels is None else labels[groups.order[groups.starts]]
        if labels is None:
            return families, None
        bounds = (classes := _Groups.of(labels)).sizes.sqrt().cumsum(0)
        return families, (classes, bounds[:-1] / bounds[-1])


@dataclass(frozen=True)
class _Groups:
    """Places that share a value: group g has `sizes[g]` of them, from `starts[g]` on in `order`."""

    order: Tensor
    starts: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "_Groups":
        sizes = values.cpu().unique(return_counts=True)[1].to(values.device)
        return cls(values.cpu().argsort(stable=True).to(values.device), sizes.cumsum(0) - sizes, sizes)

    def draw(self, stream: Stream, groups: Tensor) -> Tensor:
        """A random member of each of these `groups`."""
        return self.order[
            self.starts[groups] + stream.indices(_LARGEST_DRAW, len(groups)) % self.sizes[groups]
        ]


@dataclass(frozen=True)
class Windows:
    """A training set too large for memory, as `count` equal fair samples that take turns.

    `load` gives a window's labels and families, and its raw latents in pieces, each with its rows.
    """

    count: int
    load: Callable[[int], tuple[tuple[Tensor | None, Tensor], Iterable[tuple[Tensor, Tensor]]]]


@dataclass
class Latents:
    """`classes` gives each class's size by name, in the order of their numbers.

    Each image has `views` rows. `distinct_share` is the number of families over the number of images.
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
    ) -> "Latents":
        """Works in place, since the latents may fill much of the memory."""
        normaliser = Normaliser(tuple(train.latents.shape[1:])).to(train.latents.device)
        normaliser.fit(train.thinned(views).latents, each_dimension=each_dimension, views=views)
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

    def at(self, step: int, batch: int) -> Examples:
        """The training latents of this step. A window stays for about one pass over it."""
        return self.window(step // max(_LEAST_STEPS_IN_WINDOW, len(self.train) // batch))

    def window(self, number: int) -> Examples:
        if self.windows and (number := number % self.windows.count) != self._shown:
            (about, pieces), held = self.windows.load(number), self.train.latents
            for rows, latents in pieces:
                staged = latents.pin_memory() if held.is_cuda else latents
                held[rows] = self.normaliser(staged.to(held.device, non_blocking=held.is_cuda))
            self.train, self._shown = Examples(held, *about), number
        return self.train
