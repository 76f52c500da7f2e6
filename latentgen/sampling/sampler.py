"""Noise to latents to images. Previews, `sample` and `export` all go through this one class."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentgen import autoencoders, storage
from latentgen.config import check_positive
from latentgen.errors import InputError, LatentgenError
from latentgen.images.levels import Reading
from latentgen.labels import natural_order
from latentgen.networks.backbones import format_1, from_header
from latentgen.networks.empty import within_weights
from latentgen.networks.generator import Generator
from latentgen.networks.normaliser import Normaliser
from latentgen.progress import silent
from latentgen.runtime.device import Runtime
from latentgen.sampling.draws import FRAMES, Classes, Draws
from latentgen.sampling.likeness import Like, Likeness
from latentgen.sampling.location import file_in
from latentgen.storage import Header

KIND = "sampler"
_BLOCK = 64


class Sampler:
    """A trained generator, its normaliser and, unless it makes only latents, a decoder.

    Image i of a seed has its own noise, and is always computed at the same place in a batch of the same
    size. It is therefore the same however many are asked for. `classes` gives the size of each class that
    a conditional generator knows.
    """

    #: A generator from a file of format 1 is written back as it was, so that its hash and its export hold.
    _format_1: Header | None = None

    def __init__(
        self,
        generator: Generator,
        normaliser: Normaliser,
        decoder: autoencoders.Autoencoder | None,
        runtime: Runtime,
        training: Header,
        classes: Mapping[str, int] | None = None,
    ) -> None:
        self.generator, self.normaliser = runtime.place(generator), normaliser.to(runtime.device)
        self.decoder = decoder and runtime.place(decoder)
        self.runtime, self.training, self.classes = runtime, training, dict(classes or {})
        #: How to read a picture that is to be varied. A work folder knows its set's scale of brightness.
        self.reading = Reading()
        #: Gives the whole autoencoder, where a work folder has it.
        self.load_encoder: Callable[[], autoencoders.Autoencoder | None] = lambda: None

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self.generator.architecture.shape

    def sample(
        self,
        n: int,
        seed: int = 0,
        *,
        classes: Classes = None,
        truncation: float = 1.0,
        like: Like = None,
        strength: float | None = None,
        interpolate: bool = False,
    ) -> Tensor:
        """Return `n` images as float32 (n, C, H, W) in [0, 1], on the CPU. They take `classes` in turn.

        `like` makes them variations of a picture, or of the sample with that number. With `interpolate`,
        they are a path through several of those, or else through random images.
        """
        likeness = Likeness.of(like, strength, n if interpolate else None)
        draws = self.draws(seed, classes, truncation, FRAMES if interpolate and not likeness else None)
        batches = self.image_batches(n, likeness.draws(self, draws, silent) if likeness else draws)
        return torch.cat([batch.cpu() for _, batch in batches])

    def latents(self, n: int, seed: int = 0, *, classes: Classes = None, truncation: float = 1.0) -> Tensor:
        """Return `n` latents in the autoencoder's own units, on the CPU."""
        batches = self.latent_batches(n, self.draws(seed, classes, truncation))
        return torch.cat([batch.cpu() for batch in batches])

    def sort_classes(self) -> "Sampler":
        """Number the classes in sorted order, as users see them. Each class's images stay as they are."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.classes = {name: self.classes[name] for name in sorted(numbers, key=natural_order)}
        self.generator.renumber([numbers[name] for name in self.classes])
        return self

    def draws(
        self, seed: int = 0, classes: Classes = None, truncation: float = 1.0, frames: int | None = None
    ) -> Draws:
        return Draws(self.latent_shape, self.classes, seed, classes, truncation, frames)

    def latent_batches(self, n: int, draws: Draws) -> Iterator[Tensor]:
        check_positive("-n", n)
        for start in range(0, n, _BLOCK):
            yield self._generate(draws, start, _BLOCK)[: n - start]

    def image_batches(self, n: int, draws: Draws) -> Iterator[tuple[int, Tensor]]:
        """This rank's batches, each with the index of its first image."""
        check_positive("-n", n)
        ranks = self.runtime.ranks
        size = ranks.least(self.required_decoder().batch_size())  # Ranks take turns, in batches of one size.
        block, first, latents = size * max(1, _BLOCK // size), -1, torch.empty(0)
        for start in range(ranks.rank * size, n, ranks.world * size):
            if first != start - start % block:
                latents = self._generate(draws, first := start - start % block, block)
            yield start, self.decode(latents[start - first :][:size])[: n - start]

    def decode(self, latents: Tensor) -> Tensor:
        """Latents in the autoencoder's own units to images in [0, 1]."""
        return autoencoders.decode(self.required_decoder(), latents, self.runtime)

    def required_decoder(self) -> autoencoders.Autoencoder:
        if self.decoder is None:
            raise InputError(
                "This sampler has no decoder, because its latents were imported without --autoencoder. "
                "Run `latentgen sample --latents`."
            )
        return self.decoder

    def to_bytes(self, *, decoder: bool = True, half: bool = False) -> bytes:
        """`half` stores weight matrices as float16, wherever they fit its range."""
        return storage.pack_tensors(KIND, *self._stored(decoder=decoder, half=half))

    def identity(self) -> str:
        """A hash of the generator, by which its contact sheets are known."""
        data = storage.pack_tensors(KIND, *self._stored(decoder=False, half=False), summed=False)
        return hashlib.sha256(data).hexdigest()[:16]

    def _stored(self, *, decoder: bool, half: bool) -> tuple[Header, dict[str, Tensor]]:
        tensors = storage.with_prefix("generator", self.generator.state_dict())
        header: Header = {"decoder": None, "training": self.training}
        if self._format_1:
            header |= {"generator": self._format_1, "format": 1}
        else:
            header["generator"] = {**self.generator.architecture.header(), "dense": self.generator.dense}
        if self.classes:
            header["classes"] = list(self.classes.items())
        if decoder and self.decoder:
            header["decoder"] = autoencoders.describe(self.decoder)
            tensors |= storage.with_prefix("decoder", self.decoder.stored())
        if half:
            tensors = {name: _halved(tensor) for name, tensor in tensors.items()}
        tensors |= storage.with_prefix("normaliser", self.normaliser.state_dict())
        return header, tensors

    @classmethod
    def from_file(
        cls, path: Path, runtime: Runtime, decoder: autoencoders.Autoencoder | None = None
    ) -> "Sampler":
        """Open a sampler. `decoder` serves if the file has none."""
        header, tensors = storage.read_tensors(path := file_in(path), KIND, verify=True)
        try:
            classes = dict(header.get("classes", ()))
            if not all(
                isinstance(name, str) and type(n) is int and 0 < n < 2**40 for name, n in classes.items()
            ):
                raise ValueError("a class without a name or a size")
            with within_weights(len(tensors)):
                generator, normaliser = _rebuild(header["generator"], len(classes), tensors)
            if header["decoder"]:
                weights = storage.under_prefix("decoder", tensors)
                decoder = autoencoders.rebuild(header["decoder"], weights, encoder=False)
                autoencoders.check_decodes(decoder, generator.architecture.shape)
            training = dict(header["training"])
        except InputError:
            raise
        except Exception as error:  # A wrong size can fail anywhere in a network's constructor.
            raise InputError(f"The weights in {path} do not match its header. Export it again.") from error
        sampler = cls(generator, normaliser, decoder, runtime, training, classes)
        sampler._format_1 = None if "kind" in header["generator"] else header["generator"]
        return sampler

    def _generate(self, draws: Draws, start: int, count: int) -> Tensor:
        return self.generate(*draws.block(start, count), draws.offsets(start, count))

    @torch.no_grad()
    def generate(
        self, noise: np.ndarray, labels: np.ndarray | None, offsets: np.ndarray | None = None
    ) -> Tensor:
        """Latents in the autoencoder's own units, on the device, from what `Draws` gives."""
        device = self.runtime.device
        inputs = (None if part is None else torch.from_numpy(part).to(device) for part in (noise, labels))
        # One pass is cheap, so it stays in float32 and its latents agree across devices.
        latents = self.generator(*inputs)
        if offsets is not None:
            latents += torch.from_numpy(offsets).to(device)
        latents = self.normaliser.restore(latents)
        if not latents.isfinite().all():
            raise LatentgenError("The generator gave NaN or infinite latents. Run `latentgen fit --restart`.")
        return latents


def _halved(tensor: Tensor) -> Tensor:
    fits = (
        tensor.is_floating_point() and tensor.ndim > 1 and tensor.numel() and 1e-3 < tensor.abs().max() < 6e4
    )
    return tensor.half() if fits else tensor


def _rebuild(
    description: Header, classes: int, tensors: Mapping[str, Tensor]
) -> tuple[Generator, Normaliser]:
    sizes = dict(description)
    dense = sizes.pop("dense")
    architecture = from_header(sizes) if "kind" in sizes else format_1.from_sizes(**sizes, classes=classes)
    if architecture.shape != tensors["normaliser.centre"].shape or architecture.classes != classes:
        raise ValueError("another shape than the normaliser's, or other classes than are named")
    if not architecture.takes(architecture.shape):
        raise ValueError("a network that does not take this shape")
    generator = Generator(architecture, dense=dense)
    normaliser = Normaliser(architecture.shape, tails="normaliser.tails" in tensors)
    for name, module in (("generator", generator), ("normaliser", normaliser)):
        stored = storage.under_prefix(name, tensors).items()
        module.load_state_dict({key: t.to(torch.float32, copy=True) for key, t in stored}, assign=True)
    return generator.requires_grad_(False), normaliser
