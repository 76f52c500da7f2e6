"""From the cache to the latents and classes that training sees."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from latentgen.api.workdir import Workdir
from latentgen.cache import Cache
from latentgen.config import MAX_CLASSES, check_enough
from latentgen.errors import InputError
from latentgen.progress import Notice, Progress, silent
from latentgen.runtime import Runtime
from latentgen.training.latents import Latents, Split, Windows

_MOST_VALIDATION = 20_000


@dataclass(frozen=True)
class Dataset:
    """The keys to train and validate on. `names` gives each one's class, if the generator takes one."""

    cache: Cache
    train: list[bytes]
    validation: list[bytes]
    names: dict[bytes, str] | None = None

    @classmethod
    def open(cls, work: Workdir, *, conditional: bool, progress: Progress = silent) -> "Dataset":
        cache = work.ready_cache()
        train, validation, names = cache.selected("train"), cache.selected("validation"), None
        if conditional:
            stored = cache.labels()
            names, total = stored.by_key if stored else {}, len(train)
            train = [key for key in train if key in names]
            _check_classes(work, classes := {names[key] for key in train})
            validation = [key for key in validation if names.get(key) in classes]
            if total > len(train):
                progress(Notice(f"Leaving out {total - len(train):,} training images that have no label."))
        check_enough({"train": len(train), "validation": len(validation)})
        return cls(cache, train, validation, names)

    def classes(self) -> dict[str, int]:
        """Sizes by name. The order follows the images' content, so renaming classes changes nothing else."""
        return dict(Counter(self.names[key] for key in self.train)) if self.names else {}

    def labels_digest(self) -> str:
        assert self.names
        names = [self.names[key] for key in (*self.train, *self.validation)]
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]

    def latents(self, runtime: Runtime, megabytes: int = 0, *, each_dimension: bool = False) -> Latents:
        """What does not fit in `megabytes`, or in the device's default, is read in turns."""
        cache, classes = self.cache, self.classes()
        fitting = max(32, (megabytes << 20 or runtime.latent_bytes) // cache.example_bytes)
        count = -(-len(self.train) // fitting)
        numbers = {name: number for number, name in enumerate(classes)}

        def labels(keys: Sequence[bytes]) -> Tensor | None:
            if not self.names:
                return None
            return torch.tensor([numbers[self.names[key]] for key in keys]).repeat_interleave(cache.views)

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

        def split(keys: Sequence[bytes]) -> Split:
            latents, known = cache.gather(keys).flatten(0, 1).to(runtime.device), labels(keys)
            return Split(latents, None if known is None else known.to(runtime.device))

        train, validation = split(window(0)), split(self.validation[: min(_MOST_VALIDATION, fitting // 8)])
        if (train.latents.amax(0) == train.latents.amin(0)).all():
            raise InputError(f"All the latents in {cache.folder} are equal. Check the autoencoder.")
        data = Latents.normalise(train, validation, classes, each_dimension=each_dimension)
        if count > 1:
            data.windows = Windows(count, lambda number: (labels(window(number)), pieces(window(number))))
        return data


def _check_classes(work: Workdir, classes: set[str]) -> None:
    if len(classes) < 2:
        found = f"only one class, {min(classes)}" if classes else "no labels"
        raise InputError(
            f"--conditional needs at least two classes, and {work.path} has {found}. Put each class in its "
            f"own subfolder and run `{work.encode_command()}`, or run "
            f"`{work.encode_command('--labels FILE.csv')}`. Or drop --conditional."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Pick another column with "
            f"`{work.encode_command('--labels FILE --label-column NAME')}`."
        )
