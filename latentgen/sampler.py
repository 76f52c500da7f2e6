"""Noise to latents to images. Previews, `sample` and `export` all go through this one class."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentgen import autoencoders, storage
from latentgen.config import check_positive
from latentgen.errors import InputError, LatentgenError
from latentgen.networks.backbones import Architecture
from latentgen.networks.generator import Generator, Normaliser
from latentgen.runtime import Runtime
from latentgen.storage import Header

KIND = "sampler"
_BLOCK = 64


class Sampler:
    """A trained generator, its normaliser and, unless it makes only latents, a decoder.

    Image i of a seed has its own noise, and is always computed at the same place in a batch of the same
    size. It is therefore the same however many are asked for.
    """

    def __init__(
        self,
        generator: Generator,
        normaliser: Normaliser,
        decoder: autoencoders.Autoencoder | None,
        runtime: Runtime,
        training: Header,
    ) -> None:
        self.generator, self.normaliser = runtime.place(generator), normaliser.to(runtime.device)
        self.decoder = decoder and runtime.place(decoder)
        self.runtime, self.training = runtime, training

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self.generator.architecture.shape

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Return `n` images as float32 (n, C, H, W) in [0, 1], on the CPU."""
        return torch.cat([batch.cpu() for batch in self.image_batches(n, seed)])

    def latents(self, n: int, seed: int = 0) -> Tensor:
        """Return `n` latents in the autoencoder's own units, on the CPU."""
        return torch.cat([batch.cpu() for batch in self.latent_batches(n, seed)])

    def latent_batches(self, n: int, seed: int = 0) -> Iterator[Tensor]:
        check_positive("-n", n)
        for start in range(0, n, _BLOCK):
            yield self._generate(seed, start, _BLOCK)[: n - start]

    def image_batches(self, n: int, seed: int = 0) -> Iterator[Tensor]:
        check_positive("-n", n)
        size = self._decoder().batch_size()
        block = size * max(1, _BLOCK // size)
        for first in range(0, n, block):
            latents = self._generate(seed, first, block)
            for start in range(first, min(first + block, n), size):
                yield self.decode(latents[start - first :][:size])[: n - start]

    def decode(self, latents: Tensor) -> Tensor:
        """Latents in the autoencoder's own units to images in [0, 1]."""
        return autoencoders.decode(self._decoder(), latents, self.runtime)

    def to_bytes(self, *, decoder: bool = True) -> bytes:
        tensors = storage.with_prefix("generator", self.generator.state_dict())
        tensors |= storage.with_prefix("normaliser", self.normaliser.state_dict())
        header = {
            "generator": {**asdict(self.generator.architecture), "dense": self.generator.dense},
            "decoder": None,
            "training": self.training,
        }
        if decoder and self.decoder:
            header["decoder"] = autoencoders.describe(self.decoder)
            tensors |= storage.with_prefix("decoder", self.decoder.stored())
        return storage.pack_tensors(KIND, header, tensors)

    @classmethod
    def from_file(
        cls, path: Path, runtime: Runtime, decoder: autoencoders.Autoencoder | None = None
    ) -> "Sampler":
        """Open a sampler. `decoder` serves if the file has none."""
        header, tensors = storage.read_tensors(path, KIND)
        try:
            generator, normaliser = _rebuild(header["generator"], tensors)
            if header["decoder"]:
                weights = storage.under_prefix("decoder", tensors)
                decoder = autoencoders.rebuild(header["decoder"], weights, encoder=False)
            training = dict(header["training"])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The weights in {path} do not match its header. Export it again.") from error
        return cls(generator, normaliser, decoder, runtime, training)

    @torch.no_grad()
    def _generate(self, seed: int, start: int, count: int) -> Tensor:
        streams = (np.random.default_rng([seed % 2**64, index]) for index in range(start, start + count))
        noise = np.stack([stream.standard_normal(self.latent_shape, np.float32) for stream in streams])
        # One pass is cheap, so it stays in float32 and its latents agree across devices.
        latents = self.normaliser.restore(self.generator(torch.from_numpy(noise).to(self.runtime.device)))
        if not latents.isfinite().all():
            raise LatentgenError("The generator gave NaN or infinite latents. Run `latentgen fit --restart`.")
        return latents

    def _decoder(self) -> autoencoders.Autoencoder:
        if self.decoder is None:
            raise InputError(
                "This sampler has no decoder, because its latents were imported without --autoencoder. "
                "Run `latentgen sample --latents`."
            )
        return self.decoder


def _rebuild(description: Header, tensors: Mapping[str, Tensor]) -> tuple[Generator, Normaliser]:
    sizes = {**description, "shape": tuple(description["shape"])}
    dense = sizes.pop("dense")
    if sizes["blocks"] > len(tensors):
        raise ValueError("more blocks than tensors")
    with torch.device("meta"):  # Nothing is allocated until the weights are known to fit.
        generator, normaliser = Generator(Architecture(**sizes), dense=dense), Normaliser(sizes["shape"])
    for name, module in (("generator", generator), ("normaliser", normaliser)):
        weights = {key: tensor.clone() for key, tensor in storage.under_prefix(name, tensors).items()}
        module.load_state_dict(weights, assign=True)
    return generator.requires_grad_(False), normaliser
