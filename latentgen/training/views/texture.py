"""A second view for the CF loss: the edges and grain of the image that a latent decodes to."""

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.autoencoders import Builtin
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.data import Examples, Latents
from latentgen.training.views.denoiser import Whitening

_SCALES, _FILTERS, _PATCH = (1, 2, 4), 64, 4
_SURVEYED_PIXELS, _PATCHES = 1 << 19, 16_384
_RIDGE = 0.005


class Texture:
    """How strongly a decoded image excites a bank of small filters, at three scales, whitened.

    An error too small to show in a latent can still smear every edge of its image. The filters are
    whitened patches of the decoded training set, so they need no download and no training.

    Each step decodes `batch` latents. `real` holds the features of `pool` training latents, decoded once.
    """

    def __init__(self, decoder: Builtin, data: Latents, batch: int, pool: int, runtime: Runtime) -> None:
        self.decoder, self.batch, self.normaliser = decoder, batch, data.normaliser
        stream, train, shape = runtime.stream(0, "texture"), data.window(0), decoder.shape
        real = train[stream.uniform(len(train)).argsort()[:pool]]
        with torch.no_grad():
            with runtime.autocast():
                surveyed = real.latents[: max(self.batch, _SURVEYED_PIXELS // (shape.height * shape.width))]
                images = torch.cat([self._decode(part) for part in surveyed.split(self.batch)]).float()
            self.banks = [_bank(level, stream) for level in _pyramid(images)]
            runtime.ranks.adopt(tensor for bank in self.banks for tensor in bank)
            with runtime.autocast():
                rows = torch.cat([self._responses(part) for part in real.latents.split(self.batch)])
        self.whitening = Whitening.fit(rows, _RIDGE, data.examples, runtime, torch.float32)
        self.real = Examples(self.whitening(rows), real.labels)

    def __call__(self, latents: Tensor) -> Tensor:
        responses = self._responses(latents)
        with torch.autocast(latents.device.type, enabled=False):  # The responses differ in their last digits.
            return self.whitening(responses)

    def _decode(self, latents: Tensor) -> Tensor:
        return self.decoder.decode(self.normaliser.restore(latents)).clamp(-1, 1)

    def _responses(self, latents: Tensor) -> Tensor:
        columns = []
        for level, bank in zip(_pyramid(self._decode(latents)), self.banks, strict=True):
            size = functional.conv2d(level, *bank, stride=2).float().abs()
            columns += [size.mean((2, 3)).add(0.02).sqrt(), 0.3 * size.square().mean((2, 3)).add(0.01).log()]
        return torch.cat(columns, 1)


def _pyramid(images: Tensor) -> list[Tensor]:
    scales = (scale for scale in _SCALES if min(images.shape[2:]) >= scale * _PATCH)
    return [functional.avg_pool2d(images, scale) if scale > 1 else images for scale in scales]


def _bank(images: Tensor, stream: Stream) -> tuple[Tensor, Tensor]:
    """A convolution's weight and bias. Filters find patches that stand out, and respond with variance 1."""
    every = functional.unfold(images, _PATCH, stride=2).transpose(1, 2).flatten(0, 1)
    patches = stream.rows(every, _PATCHES).cpu().double()
    centre = patches.mean(0)
    values, vectors = torch.linalg.eigh(patches.T.cov())
    whitener = vectors * (values.clamp(min=0) + 1e-3 * values.mean() + 1e-12).rsqrt()
    white = (patches - centre) @ whitener
    # A draw without replacement, in proportion to contrast.
    chosen = (white.norm(dim=1) / -stream.uniform(_PATCHES).cpu().log()).topk(_FILTERS).indices
    filters = white[chosen] @ whitener.T
    filters /= (patches @ filters.T).std(0).clamp(min=1e-6)[:, None]
    weight = filters.view(_FILTERS, -1, _PATCH, _PATCH).to(images, memory_format=torch.channels_last)
    return weight, -(filters @ centre).to(images)
