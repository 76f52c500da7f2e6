"""What `eval` needs from a work folder: real images, cached features, and nearest training latents."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentgen import autoencoders, storage
from latentgen.api.encoding.source import stored_images
from latentgen.errors import InputError
from latentgen.evaluation.features import Features
from latentgen.evaluation.scores import nearest
from latentgen.images.pixels import to_bytes
from latentgen.images.reader import Reader
from latentgen.progress import Advance, Progress
from latentgen.runtime.device import Runtime
from latentgen.workdir.cache import Cache
from latentgen.workdir.folder import Workdir

_KIND = "feature table"
_BLOCK = 64


@dataclass(frozen=True)
class Task:
    """For the progress display: features of `total` images, of which `done` came before these."""

    title: str
    total: int
    done: int = 0


@dataclass
class Judging:
    """Turns a work folder's images and latents into features. Without a `decoder`, latents are their own."""

    work: Workdir
    cache: Cache
    decoder: autoencoders.Autoencoder | None
    features: Features | None
    runtime: Runtime
    progress: Progress

    @cached_property
    def imported(self) -> bool:
        return self.work.settings().imported

    def latents(self, keys: Sequence[bytes]) -> Tensor:
        return self.cache.gather(keys)[:, 0]

    def decoded(self, latents: Tensor) -> np.ndarray:
        assert self.decoder
        return to_bytes(autoencoders.decode(self.decoder, latents, self.runtime))

    def images(self, keys: Sequence[bytes]) -> np.ndarray:
        """The real images, or what imported latents decode to."""
        if self.imported:
            return self.decoded(self.latents(keys))
        assert self.decoder
        present = [key for key in dict.fromkeys(keys) if key in self._reader]
        found = dict(zip(*self._reader.read(present, self.decoder.shape), strict=True))
        if len(found) < len(set(keys)):
            raise InputError(
                f"Some images are gone or have changed since `encode`. Run `{self.work.encode_command()}`."
            )
        return np.stack([found[key] for key in keys])

    def name(self, key: bytes) -> str:
        if self.imported:
            return "a decoded latent"
        name, source = self._reader.name(self._reader.indices(key)[0]), self._reader.source.path
        return name.removeprefix(f"{source if source.is_dir() else source.parent}").lstrip("/\\")

    def in_reading_order(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        """An archive is slow to read in any other."""
        whole = not self.imported and all(key in self._reader for key in keys)
        return self._reader.in_reading_order(keys) if whole else keys

    def of_images(self, task: Task, keys: Sequence[bytes]) -> Tensor:
        if self.imported:
            return self.of_latents(task, self.latents(keys))

        def blocks() -> Iterable[np.ndarray]:
            size = len(keys) if self._reader.source.sequential else 16 * _BLOCK  # An archive is read once.
            yield from (self.images(keys[start : start + size]) for start in range(0, len(keys), size))

        return self.of_pixels(task, b"".join(keys), blocks())

    def of_latents(self, task: Task, latents: Tensor) -> Tensor:
        if self.features is None:
            return latents.flatten(1)
        content = (
            latents.contiguous().numpy().tobytes() + f"{self._decoder_version}{self.runtime.dtype}".encode()
        )
        return self.of_pixels(task, content, map(self.decoded, latents.split(_BLOCK)))

    def nearest_training(
        self, latents: Tensor, keys: Sequence[bytes], families: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The distance to the nearest latent of another family among the images `keys`, and its place."""
        views, device, seen = self.cache.views, self.runtime.device, 0

        def pieces() -> Iterable[tuple[Tensor, Tensor]]:
            nonlocal seen
            for places, found in self.cache.pieces(keys):
                yield places.repeat_interleave(views).to(device), found.flatten(0, 1).to(device)
                seen += len(places)
                self.progress(Advance("Looking for copies", seen / len(keys), seen, "latents"))

        distances, places = nearest(
            latents.to(device), pieces(), 1, (families[0].to(device), families[1].to(device))
        )
        return distances[:, 0].cpu(), places[:, 0].cpu()

    def remembered(self, identity: bytes, compute: Callable[[], Tensor]) -> Tensor:
        path = self.work.features / f"{hashlib.sha256(identity).hexdigest()[:32]}.safetensors"
        with suppress(InputError):
            return storage.read_tensors(path, _KIND, verify=True)[1]["rows"]
        rows = compute()
        with suppress(OSError):  # A read-only work folder only costs time.
            storage.write_tensors(path, _KIND, {}, {"rows": rows})
        return rows

    def of_pixels(self, task: Task, content: bytes, blocks: Iterable[np.ndarray]) -> Tensor:
        """The features of uint8 images (N, H, W, C), which are read only if their `content` is new."""
        features = self.features
        assert features

        def compute() -> Tensor:
            rows = []
            done = task.done
            for block in blocks:
                for part in torch.from_numpy(block).split(_BLOCK):
                    rows.append(features(part.to(self.runtime.device).permute(0, 3, 1, 2) / 255))
                    done += len(part)
                    self.progress(Advance(f"Features of {task.title}", done / task.total, done))
            return torch.cat(rows)

        return self.remembered(features.identity.encode() + content, compute)

    @cached_property
    def _decoder_version(self) -> str:
        return self.work.decoder_version()

    @cached_property
    def _reader(self) -> Reader:
        if not (path := Path(self.work.settings().source)).exists():
            raise InputError(
                f"`eval` compares samples with the images in {path}, which is not there. Run "
                "`latentgen encode` on their new place, with the same options."
            )
        return stored_images(self.work, self.progress)
