"""What every autoencoder offers, whichever library it came from."""

from abc import ABC, abstractmethod
from itertools import chain
from typing import ClassVar

import torch
from torch import Tensor, nn

from latentgen.config import Range
from latentgen.images.pixels import ImageShape
from latentgen.runtime.device import batch_scale
from latentgen.storage import Header

SIGNED: Range = (-1, 1)


class Autoencoder(nn.Module, ABC):
    """Maps images (N, C, H, W) in [-1, 1] to latents (N, ...) in its own units, and back.

    It is rebuilt as `cls(shape, config)` from plain data, so that a file never names code to run.
    Besides each family's own keys, `config` may hold the model's `channels`, the `pixels` ranges that it
    takes and gives, and `float32` if reduced precision spoils it.
    """

    family: ClassVar[str]
    #: Pixels in one batch on a CPU. Wide networks need small batches to stay in the caches.
    batch_pixels: ClassVar[int]
    channels_last = True

    def __init__(self, shape: ImageShape, config: Header) -> None:
        super().__init__()
        self.shape, self.config = shape, config
        self._batches: dict[torch.device, int] = {}

    def encode(self, images: Tensor) -> Tensor:
        if (taken := self.pixel_ranges[0]) != SIGNED:
            images = (images + 1) * ((taken[1] - taken[0]) / 2) + taken[0]
        return self._encode(images.expand(-1, self.channels, -1, -1))

    def decode(self, latents: Tensor) -> Tensor:
        images = self._decode(latents)
        if (given := self.pixel_ranges[1]) != SIGNED:
            images = (images.float() - given[0]) * (2 / (given[1] - given[0])) - 1
        return images.mean(1, keepdim=True) if self.shape.channels < images.shape[1] else images

    @property
    def channels(self) -> int:
        """How many channels the model takes, which may be 3 even for grey images."""
        return self.config.get("channels", self.shape.channels)

    @property
    def pixel_ranges(self) -> tuple[Range, Range]:
        taken, given = self.config.get("pixels", (SIGNED, SIGNED))
        return tuple(taken), tuple(given)

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    @abstractmethod
    def _encode(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def _decode(self, latents: Tensor) -> Tensor: ...

    def drop_encoder(self) -> None:
        """Remove the weights that decoding does not need."""

    def stored(self) -> dict[str, Tensor]:
        """The tensors that a file has to keep."""
        return dict(self.named_parameters(remove_duplicate=False)) | dict(
            self.named_buffers(remove_duplicate=False)
        )

    def batch_size(self) -> int:
        """How many images to run at once. It is fixed at first use on a device, until `shrink_batch`."""
        if self.device not in self._batches:
            scale, pixels = batch_scale(self.device), self.shape.height * self.shape.width
            self._batches[self.device] = max(1, int(scale * min(64, self.batch_pixels / pixels)))
        return self._batches[self.device]

    def shrink_batch(self) -> None:
        self._batches[self.device] = max(1, self.batch_size() // 2)
