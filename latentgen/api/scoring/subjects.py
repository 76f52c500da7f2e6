"""What `eval` can score: a run's generator, or images that any other tool made."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentgen import autoencoders
from latentgen.api.encoding.source import open_samples
from latentgen.api.scoring.inputs import Judging, Task
from latentgen.config import MIN_SCORED
from latentgen.errors import InputError
from latentgen.images.pixels import to_signed
from latentgen.images.style import survey
from latentgen.progress import Advance, Notice
from latentgen.sampling.sampler import Sampler
from latentgen.workdir.runs import Run

_BLOCK = 64
_CHUNK_BLOCKS = 32
_CHUNK_BYTES = 1 << 26

#: The class of each sample in turn, or None to follow the classes' sizes.
Asked = Sequence[str] | None


def chunk_size(judging: Judging) -> int:
    """How many images' features are computed and cached together. Their pixels and latents fit in memory."""
    each = max(judging.cache.example_bytes, judging.decoder.shape.numbers if judging.decoder else 0)
    return _BLOCK * min(max(1, _CHUNK_BYTES // each // _BLOCK), _CHUNK_BLOCKS)


class Subject(ABC):
    """A source of samples, whose column has this `name`. It has at most `available` of them."""

    name: str
    available: int | None = None
    run: Run | None = None
    classes: Sequence[str] = ()

    @abstractmethod
    def features(self, count: int, asked: Asked) -> Iterator[Tensor]:
        """Those of its first samples, a chunk at a time."""

    @abstractmethod
    def latents(self, count: int, asked: Asked) -> Tensor | None:
        """For the search for copies. A source to which they come cheaply may give more than `count`."""

    @abstractmethod
    def pictures(self, count: int, asked: Asked) -> list[tuple[np.ndarray, str | None]]:
        """The first samples as uint8 (H, W, C), each with its class."""


class Generated(Subject):
    """Every run gets the same noise from a `seed`."""

    #: Looking for copies needs no decoding, so a small held-out set need not mean few samples.
    PROBES = 2000
    run: Run

    def __init__(self, judging: Judging, run: Run, seed: int) -> None:
        self.judging = judging
        self.name = run.name
        self.run = run
        self.seed = seed
        self.sampler = Sampler.from_file(run.generator_file, judging.runtime)
        self.classes = list(self.sampler.classes)

    def features(self, count: int, asked: Asked) -> Iterator[Tensor]:
        batches = self._batches(count, asked)
        size = chunk_size(self.judging)
        for done in range(0, count, size):
            latents = torch.cat(list(islice(batches, size // _BLOCK)))
            yield self.judging.of_latents(Task(f"{self.name}'s samples", count, done), latents)

    def latents(self, count: int, asked: Asked) -> Tensor:
        return torch.cat(list(self._batches(max(count, self.PROBES), asked)))

    def pictures(self, count: int, asked: Asked) -> list[tuple[np.ndarray, str | None]]:
        draws = self.sampler.draws(self.seed, asked if self.classes else None)
        images = self.judging.decoded(torch.cat(list(self._batches(count, asked))))
        return [(image, draws.name(index)) for index, image in enumerate(images)]

    def _batches(self, count: int, asked: Asked) -> Iterator[Tensor]:
        draws = self.sampler.draws(self.seed, asked if self.classes else None)
        return (batch.cpu() for batch in self.sampler.latent_batches(count, draws))


class Supplied(Subject):
    """Images in any source that `encode` reads, brought to the real images' size in the same way.

    They come in a fixed random order, and one that is there twice counts twice.
    """

    available: int

    def __init__(self, judging: Judging, path: Path, name: str) -> None:
        if judging.decoder is None:
            raise InputError(f"--images needs real images to compare with, and {judging.work.path} has none.")
        self.judging = judging
        self.name = name
        self.path = path
        self.shape = judging.decoder.shape
        self.reader = open_samples(path, judging.work, judging.progress)
        self.keys = [key for key in self.reader.keys for _ in self.reader.indices(key)]
        random.Random(0).shuffle(self.keys)
        self.available = len(self.keys)
        self._check_readable()
        if self.available < MIN_SCORED:
            raise InputError(f"--images {path} has {self.available} images, and `eval` needs {MIN_SCORED}.")
        self._notice_changes()

    def features(self, count: int, asked: Asked) -> Iterator[Tensor]:
        keys = self.keys[:count]
        size = chunk_size(self.judging)
        if count > size:
            keys = list(self.reader.in_reading_order(keys))
        for done in range(0, count, size):
            chunk = keys[done : done + size]
            content = self._identity(chunk)
            yield self.judging.of_pixels(Task(self.name, count, done), content, map(self._read, [chunk]))

    def latents(self, count: int, asked: Asked) -> Tensor | None:
        """None where the work folder has no encoder."""
        judging = self.judging
        if not judging.work.has_encoder():
            return None
        assert judging.decoder
        whole = judging.decoder
        if whole.family != autoencoders.Local.family:
            whole = judging.runtime.place(judging.work.autoencoder(encoder=True))

        def encode() -> Tensor:
            parts = []
            size = chunk_size(judging)
            for start in range(0, count, size):
                for pixels in torch.from_numpy(self._read(self.keys[:count][start : start + size])).split(
                    _BLOCK
                ):
                    parts.append(autoencoders.encode(whole, to_signed(pixels), judging.runtime).cpu())
                    done = sum(map(len, parts))
                    judging.progress(Advance(f"Encoding {self.name}", done / count, done))
            return torch.cat(parts)

        return judging.remembered(b"latents" + self._identity(self.keys[:count]), encode)

    def pictures(self, count: int, asked: Asked) -> list[tuple[np.ndarray, str | None]]:
        return [(image, None) for image in self._read(self.keys[:count])]

    def _identity(self, keys: Sequence[bytes]) -> bytes:
        return f"supplied {self.reader.reading}".encode() + b"".join(keys)

    def _read(self, keys: Sequence[bytes]) -> np.ndarray:
        found = dict(zip(*self.reader.read(list(dict.fromkeys(keys)), self.shape), strict=True))
        self._check_readable()
        return np.stack([found[key] for key in keys])

    def _notice_changes(self) -> None:
        """Say where these images differ in kind from the real ones, since that alone moves the scores."""
        reader = self.reader
        changes = []
        if others := set(reader.sizes(reader.keys)) - {self.shape.size}:
            changes.append("have other sizes, such as {}x{}".format(*max(others)))
        if self.shape.has_alpha and not survey(reader, reader.keys).clear:
            changes.append("have no transparency, so their ground counts against them")
        if self.shape.channels == 1 and not reader.all_grey(reader.keys[:_BLOCK]):
            changes.append("are in colour")
        if changes:
            scored = f"They are scored as the real ones are, at {self.shape}."
            self.judging.progress(Notice(f"The images in {self.path} {' and '.join(changes)}. {scored}"))

    def _check_readable(self) -> None:
        """Leaving a tool's broken samples out would flatter it."""
        for skipped in self.reader.skipped.values():
            raise InputError(
                f"--images {self.path}: cannot read {skipped.path}: {skipped.reason}. Remove it."
            )
