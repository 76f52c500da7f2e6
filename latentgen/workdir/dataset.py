"""Choosing and loading, from the cache, the latents and classes that training sees."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from latentgen.config import MAX_CLASSES, MIN_CROWD, check_enough
from latentgen.errors import InputError
from latentgen.labels import natural_order
from latentgen.networks.normaliser import Normaliser
from latentgen.progress import Notice, Progress, listing, silent, tally
from latentgen.runtime.device import Runtime
from latentgen.training.data import Examples, Latents, Windows
from latentgen.workdir.cache import Cache
from latentgen.workdir.folder import Workdir
from latentgen.workdir.splits import SPLITS

_MOST_VALIDATION = 20_000
# Below this many distinct images, the luck of the split matters to a class.
_SMALL_CLASS = 50
_TRAINING_SHARE = 0.8


@dataclass(frozen=True)
class Dataset:
    """The examples that a run uses, as the keys of each split.

    `names` gives each key's class, if the generator takes one. `heads` maps each key that has near-copies to
    the one that stands for them all. `left_out` has the number of images in each class that is too small to
    learn.
    """

    cache: Cache
    train: list[bytes]
    validation: list[bytes]
    test: list[bytes]
    heads: dict[bytes, bytes]
    names: dict[bytes, str] | None = None
    left_out: dict[str, int] = field(default_factory=dict)

    @classmethod
    def divided(cls, work: Workdir, *, conditional: bool, all_images: bool = False) -> "Dataset":
        """Gather the splits of every image in use or, if `conditional`, of every one with a label.

        With `all_images`, the test split joins the training split.
        """
        cache = work.ready_cache()
        splits, placement = (
            [cache.selected(split) for split in SPLITS],
            cache.placement(distinct=work.settings().distinct),
        )
        if all_images:
            splits = [sorted(splits[0] + splits[2]), splits[1], []]
        heads, first = {}, dict[int, bytes]()
        for i in np.flatnonzero(np.bincount(placement.family)[placement.family] > 1).tolist():
            heads[placement.keys[i]] = first.setdefault(placement.family[i], placement.keys[i])
        if not conditional:
            return cls(cache, splits[0], splits[1], splits[2], heads)
        names = stored.by_key if (stored := cache.labels()) else {}
        train, validation, test = ([key for key in keys if key in names] for keys in splits)
        return cls(cache, train, validation, test, heads, names)._topped_up()

    @classmethod
    def open(
        cls, work: Workdir, *, conditional: bool, all_images: bool = False, progress: Progress = silent
    ) -> "Dataset":
        """Gather what `fit` learns from, and check that it is enough.

        It leaves out classes so small that the generator would give their few images away.
        """
        dataset = whole = cls.divided(work, conditional=conditional, all_images=all_images)
        everything = [*whole.train, *whole.validation, *whole.test]
        unused = {"without a label": sum(whole.cache.counts().values()) - len(everything)}
        if (names := whole.names) is not None:
            classes = {name for name, heads in whole._members(whole.train).items() if len(heads) >= MIN_CROWD}
            small = Counter(names[key] for key in everything if names[key] not in classes)
            left_out = {name: small[name] for name in sorted(small, key=natural_order)}
            _check_classes(work, classes, left_out)
            dataset = replace(whole.of_classes(classes), left_out=left_out)
            unused[f"in classes of under {MIN_CROWD} distinct images"] = small.total()
            if others := tally(+Counter(unused)):
                which = (
                    f" Those classes could not be learned without copying them: {listing(list(left_out))}."
                )
                progress(Notice(f"Leaving out some images: {others}.{which * bool(left_out)}"))
        counts = {
            "train": dataset.distinct(dataset.train),
            "validation": dataset.distinct(dataset.validation),
        }
        unused["near-copies of others"] = len(dataset.train) + len(dataset.validation) - sum(counts.values())
        others = tally(
            +Counter({"for testing": len(dataset.test), **work.settings().report.get("unused", {}), **unused})
        )
        check_enough(counts, f"The other files are: {others or 'none'}.")
        return dataset

    def of_classes(self, classes: Container[str]) -> "Dataset":
        names = self.names or {}
        splits = {split: [key for key in getattr(self, split) if names[key] in classes] for split in SPLITS}
        return replace(self, **splits)  # type: ignore[arg-type]

    def families(self, keys: Sequence[bytes]) -> Tensor:
        """A family number for each key, which near-copies share."""
        heads = bytearray().join(map(self.heads.get, keys, keys))
        return torch.from_numpy(np.frombuffer(heads, np.int64)[::2].copy())

    def distinct(self, keys: Sequence[bytes]) -> int:
        return len(self.families(keys).unique())

    def _members(self, keys: Sequence[bytes]) -> dict[str, set[bytes]]:
        assert self.names is not None
        members = defaultdict(set)
        for key in keys:
            members[self.names[key]].add(self.heads.get(key, key))
        return members

    def _topped_up(self) -> "Dataset":
        """Move held-out images of each small class to training, until it has its fair share.

        One that is also far smaller than the others takes them all, since those can serve for validation.
        """
        assert self.names is not None
        held_out = [*self.test, *self.validation]
        members = self._members(self.train)
        sizes = {name: len(heads) for name, heads in self._members([*self.train, *held_out]).items()}
        rare = sum(sizes.values()) / max(1, len(sizes)) / 2
        wanted = {
            name: size if size < rare else max(MIN_CROWD, math.floor(_TRAINING_SHARE * size))
            for name, size in sizes.items()
            if MIN_CROWD <= size < _SMALL_CLASS
        }
        moved = set()
        for key in held_out:
            name = self.names[key]
            head = self.heads.get(key, key)
            if len(members[name]) < wanted.get(name, 0) or (name in wanted and head in members[name]):
                members[name].add(head)
                moved.add(key)
        validation, test = (
            [key for key in keys if key not in moved] for keys in (self.validation, self.test)
        )
        return replace(self, train=sorted([*self.train, *moved]), validation=validation, test=test)

    def classes(self) -> dict[str, int]:
        """Each class's number of training images, by name.

        The order follows the images' content, so renaming classes changes nothing else.
        """
        return dict(Counter(self.names[key] for key in self.train)) if self.names else {}

    def labels_digest(self) -> str:
        assert self.names
        names = [self.names[key] for key in (*self.train, *self.validation)]
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]

    @cached_property
    def examples(self) -> int:
        """The number of training latents, with near-copies counted once."""
        return self.distinct(self.train) * self.cache.views

    def room(self, runtime: Runtime, megabytes: int) -> int:
        """How many images' latents fit in `megabytes`, or in the device's default."""
        return max(32, (megabytes << 20 or runtime.latent_bytes) // self.cache.example_bytes)

    def latents(
        self,
        runtime: Runtime,
        megabytes: int = 0,
        *,
        each_dimension: bool = False,
        inherited: Normaliser | None = None,
    ) -> Latents:
        """Load the training and validation latents onto the device, normalised.

        A training set for which there is no `room` is read in turns, a window at a time.
        """
        cache = self.cache
        classes = self.classes()
        fitting = self.room(runtime, megabytes)
        count = -(-len(self.train) // fitting)
        numbers = {name: number for number, name in enumerate(classes)}

        def about(keys: Sequence[bytes]) -> tuple[Tensor | None, Tensor]:
            """The label and the family of each row."""
            labels = torch.tensor([numbers[self.names[key]] for key in keys]) if self.names else None
            each = partial(torch.repeat_interleave, repeats=cache.views)
            return None if labels is None else each(labels).to(runtime.device), each(self.families(keys)).to(
                runtime.device
            )

        def window(number: int) -> list[bytes]:
            """The last one overlaps the one before, so that all are of one size."""
            size = -(-len(self.train) // count)
            return self.train[min(number * size, len(self.train) - size) :][:size]

        def pieces(keys: Sequence[bytes]) -> Iterator[tuple[Tensor, Tensor]]:
            for places, latents in cache.pieces(keys):
                yield (
                    (places[:, None] * cache.views + torch.arange(cache.views)).flatten(),
                    latents.flatten(0, 1),
                )

        def split(keys: Sequence[bytes]) -> Examples:
            return Examples(cache.gather(keys).flatten(0, 1).to(runtime.device), *about(keys))

        train, validation = split(window(0)), split(self.validation[: min(_MOST_VALIDATION, fitting // 8)])
        if (train.latents.amax(0) == train.latents.amin(0)).all():
            raise InputError(f"All the latents in {cache.folder} are equal. Check the autoencoder.")
        data = Latents.normalise(
            train, validation, classes, each_dimension=each_dimension, views=cache.views, inherited=inherited
        )
        data.distinct_share = self.distinct(self.train) / len(self.train)
        if count > 1:
            data.windows = Windows(count, lambda number: (about(window(number)), pieces(window(number))))
        return data


def _check_classes(work: Workdir, classes: set[str], left_out: dict[str, int]) -> None:
    if len(classes) < 2 and left_out:
        raise InputError(
            f"--conditional needs two classes of at least {MIN_CROWD} distinct images each, since a smaller "
            f"one would be copied. These have too few: {listing(list(left_out))}. Add images, or drop it."
        )
    if len(classes) < 2:
        found = f"only one class, {min(classes)}" if classes else "no labels"
        raise InputError(
            f"--conditional needs at least two classes, and {work.path} has {found}. Put each class in its "
            f"own subfolder and run `{work.encode_command({'labels': 'folders'})}`, or run "
            f"`{work.encode_command({'labels': 'FILE.csv'})}`. Or drop --conditional."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Pick another column with "
            f"`{work.encode_command({'labels': 'FILE', 'label-column': 'NAME'})}`."
        )
