"""Models that pythae saved (Chadebec et al., 2022), rebuilt from their weights alone.

pythae pickles any network but its default, and opening a pickle runs code. So its published networks are
described here, and a file's tensors show which of them it holds.
"""

import json
import math
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from torch import Tensor, nn

from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.weights import read_weights
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.networks.empty import weightless
from latentgen.storage import Header

WEIGHTS = "model.pt"
_CONFIG = "model_config.json"
_HALVES = ("encoder", "decoder")
# These change the encoder's output before they decode it.
_INDIRECT = ("VQVAE", "SVAE", "PoincareVAE", "VAE_IAF", "VAE_LinNF")
#: Channels, height and width.
Dimensions = tuple[int, int, int]
# The convolutional networks exist for MNIST, CIFAR-10 and CelebA.
_FIXED = ((1, 28, 28), (3, 32, 32), (3, 64, 64))
Layers = list[nn.Module]


class Pythae(Autoencoder):
    """One of pythae's published networks, as an autoencoder.

    `config` has the `latent_size`, and the design of the `encoder` and the `decoder`.
    """

    family = "pythae"
    batch_pixels = 1 << 16

    def __init__(self, shape: ImageShape, config: Header) -> None:
        super().__init__(shape, config)
        sizes = (self.channels, shape.height, shape.width), config["latent_size"]
        self.encoder: nn.Module = nn.Sequential(*_DESIGNS["encoder"][config["encoder"]](*sizes))
        self.decoder = nn.Sequential(*_DESIGNS["decoder"][config["decoder"]](*sizes))

    def _encode(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def _decode(self, latents: Tensor) -> Tensor:
        return self.decoder(latents)

    def drop_encoder(self) -> None:
        self.encoder = nn.Identity()


def is_saved_model(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (WEIGHTS, _CONFIG))


def load(folder: Path, *, grey: bool) -> Pythae:
    """Rebuild the model that pythae saved in `folder`.

    It decodes to `grey` images if asked, even if it was trained in colour.
    """
    own_code = f"Give its code, with --autoencoder FILE.py:FUNCTION --weights {folder / WEIGHTS}."
    try:
        saved = json.loads((folder / _CONFIG).read_bytes())
        kind = saved["name"].removesuffix("Config").rstrip("_")
        channels, height, width = (1, *map(int, saved["input_dim"]))[-3:]
        config: Header = {
            "latent_size": int(saved["latent_dim"]),
            "channels": channels,
            "pixels": [(0, 1)] * 2,
        }
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{folder / _CONFIG} does not describe a model of images. {own_code}") from error
    if kind in _INDIRECT or channels not in (1, 3):
        raise InputError(f"latentgen cannot rebuild pythae's {kind} for {channels} channels. {own_code}")
    weights = read_weights(folder / WEIGHTS, "--autoencoder")
    halves = {
        half: [t for name, t in weights.items() if name.startswith(f"{half}.") and ".log_var." not in name]
        for half in _HALVES
    }
    for half, tensors in halves.items():
        config[half] = _design(folder, half, tensors, (channels, height, width), config["latent_size"])
        if config[half] is None:
            raise InputError(
                f"The {half} in {folder} is not one of pythae's own networks, and latentgen never runs a "
                f"pickle. {own_code}"
            )
    model = Pythae(ImageShape(1 if grey else channels, height, width), config)
    for half, tensors in halves.items():
        part = model.get_submodule(half)
        part.load_state_dict(dict(zip(part.state_dict(), tensors, strict=True)))
    return model.eval().requires_grad_(False)


def _design(folder: Path, half: str, tensors: list[Tensor], image: Dimensions, size: int) -> str | None:
    """Name the design of one `half` whose weights have these tensors' shapes, or give None.

    If there is a pickle, it must also mention that design's class, since shapes leave much unsaid.
    """
    pickle = folder / f"{half}.pkl"
    text = pickle.read_bytes() if pickle.exists() else None
    for name, layers in _DESIGNS[half].items():
        named = text is None or re.search(f"{half.title()}_(V?AE_)?{name}".encode(), text)
        if named and (name == "MLP" or image in _FIXED):
            with weightless():
                needed = nn.Sequential(*layers(image, size)).state_dict().values()
            if [tensor.shape for tensor in needed] == [tensor.shape for tensor in tensors]:
                return name
    return None


class _Residual(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.ReLU(), nn.Conv2d(128, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 128, 1))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _dense_encoder(image: Dimensions, size: int) -> Layers:
    return [nn.Flatten(), nn.Linear(math.prod(image), 512), nn.ReLU(), nn.Linear(512, size)]


def _dense_decoder(image: Dimensions, size: int) -> Layers:
    layers = [nn.Linear(size, 512), nn.ReLU(), nn.Linear(512, math.prod(image))]
    return [*layers, nn.Sigmoid(), nn.Unflatten(1, image)]


def _plain_encoder(image: Dimensions, size: int) -> Layers:
    layers: Layers = []
    for inputs, outputs in pairwise([image[0], 128, 256, 512, 1024]):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return [*layers, nn.Flatten(), nn.Linear(1024 * (image[1] // 16) ** 2, size)]


def _plain_decoder(image: Dimensions, size: int) -> Layers:
    # Each layer's kernel, stride, padding and output padding.
    *inner, last = {
        28: [(3, 2, 1, 0), (3, 2, 1, 1), (3, 2, 1, 1)],
        32: [(4, 2, 1, 0), (4, 2, 1, 1), (4, 1, 2, 0)],
        64: [(5, 2, 2, 0), (5, 2, 1, 0), (5, 2, 2, 1), (5, 1, 1, 0)],
    }[image[1]]
    width = 1024
    layers = _spread(size, width, 4 if image[1] == 28 else 8)
    for window in inner:
        layers += [nn.ConvTranspose2d(width, width // 2, *window), nn.BatchNorm2d(width // 2), nn.ReLU()]
        width //= 2
    return [*layers, nn.ConvTranspose2d(width, image[0], *last), nn.Sigmoid()]


def _residual_encoder(image: Dimensions, size: int) -> Layers:
    strides, side = {28: ([2], 4), 32: ([1], 8), 64: ([2, 2], 4)}[image[1]]
    layers: Layers = [nn.Conv2d(image[0], 64, 4, 2, 1), nn.Conv2d(64, 128, 4, 2, 1)]
    layers += [nn.Conv2d(128, 128, 3, stride, 1) for stride in strides]
    return [*layers, _Residual(), _Residual(), nn.Flatten(), nn.Linear(128 * side**2, size)]


def _residual_decoder(image: Dimensions, size: int) -> Layers:
    up = nn.ConvTranspose2d
    if image[1] == 32:
        layers = [*_spread(size, 128, 8), _Residual(), _Residual()]
        return [*layers, up(128, 64, 4, 2, 1), up(64, 3, 4, 2, 1), nn.Sigmoid()]
    layers = [*_spread(size, 128, 4), up(128, 128, 3, 2, 1), _Residual(), _Residual()]
    if image[1] == 28:
        return [*layers, nn.ReLU(), up(128, 64, 3, 2, 1, 1), nn.ReLU(), up(64, 1, 3, 2, 1, 1), nn.Sigmoid()]
    layers += [up(128, 128, 5, 2, 1), nn.Sigmoid(), up(128, 64, 5, 2, 1, 1)]
    return [*layers, up(64, 3, 4, 2, 1), nn.Sigmoid()]


def _spread(size: int, channels: int, side: int) -> Layers:
    return [nn.Linear(size, channels * side**2), nn.Unflatten(1, (channels, side, side))]


_DESIGNS: dict[str, dict[str, Callable[[Dimensions, int], Layers]]] = {
    "encoder": {"MLP": _dense_encoder, "Conv": _plain_encoder, "ResNet": _residual_encoder},
    "decoder": {"MLP": _dense_decoder, "Conv": _plain_decoder, "ResNet": _residual_decoder},
}
