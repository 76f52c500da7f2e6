"""What every autoencoder offers, whichever library it came from."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from latentgen.images.pixels import ImageShape
from latentgen.storage import Header


class Autoencoder(nn.Module, ABC):
    """Maps images (N, C, H, W) in [-1, 1] to latents (N, ...) in its own units, and back.

    It is rebuilt as `cls(shape, config)` from plain data, so that a file never names code to run.
    """

    family: ClassVar[str]
    #: Pixels in one batch on a CPU. Wide networks need small batches to stay in the caches.
    batch_pixels: ClassVar[int]

    def __init__(self, shape: ImageShape, config: Header) -> None:
        super().__init__()
        self.shape, self.config = shape, config

    @property
    @abstractmethod
    def latent_shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def encode(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor: ...

    @abstractmethod
    def drop_encoder(self) -> None:
        """Remove the weights that decoding does not need."""

    def batch_size(self) -> int:
        on_cpu = next(self.parameters()).device.type == "cpu"
        pixels = self.batch_pixels * (1 if on_cpu else 8)
        return max(1, min(64 if on_cpu else 256, pixels // (self.shape.height * self.shape.width)))
