"""A view of the edges and grain of the image that a latent decodes to."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.networks.whitening import Whitening
from latentgen.runtime.device import Stream
from latentgen.training.data import Examples
from latentgen.training.views.contract import Offer, Situation, Sources, Table, View
from latentgen.training.views.whitening import whitening

_SCALES = (1, 2, 4)
_FILTERS = 64
_PATCH = 4
_SURVEYED_PIXELS = 1 << 19
_PATCHES = 16_384
_RIDGE = 0.005
_DECODED = 32
# In a short vector the denoiser's features miss little, and a large decoder leaves too few CF steps.
_LEAST_SIZE = 64
_MOST_DECODING = 1 << 26


class TextureView(View):
    """How strongly a decoded image excites a bank of small filters, at three scales, whitened.

    An error too small to show in a latent can still smear every edge of its image. The filters are
    whitened patches of the decoded training set, so they need no download and no training.

    `pool` holds the features of some training latents, which are decoded only once.
    """

    name = "texture"
    # Texture repairs what a short warm start leaves, but not what the denoiser never learned.
    emphasis = (1.3, 0.65, 0.9)
    scored = 512

    def __init__(self, sources: Sources, latents: int) -> None:
        super().__init__(sources, latents)
        assert sources.decoder
        runtime = sources.runtime
        self.decoder = runtime.place(sources.decoder)
        self.normaliser = sources.data.normaliser
        stream = runtime.stream(0, "texture")
        train = sources.data.window(0)
        pooled = min(max(2000, sources.steps * latents // 32), 50_000)  # A small part of the stage's work.
        real = train[stream.uniform(len(train)).argsort()[:pooled]]
        surveyed = real.latents[: max(latents, _SURVEYED_PIXELS // math.prod(self.decoder.shape.size))]
        with torch.no_grad():
            with runtime.autocast():
                images = torch.cat([self._decode(part) for part in surveyed.split(latents)]).float()
            self.banks = [_bank(level, stream) for level in _pyramid(images)]
            runtime.ranks.adopt(tensor for bank in self.banks for tensor in bank)
            with runtime.autocast():
                rows = torch.cat([self._responses(part) for part in real.latents.split(latents)])
        self.whiten = whitening(rows, _RIDGE, sources.data.examples, runtime, torch.float32)
        self.variances = [self.whiten.variances]
        self.pool = Examples(self.whiten(rows), real.labels)

    @classmethod
    def offer(cls, situation: Situation) -> Offer | None:
        sizes = situation.architecture
        long_vector = not sizes.local_width and math.prod(sizes.shape) >= _LEAST_SIZE
        cheap = 0 < situation.decoding <= _MOST_DECODING * situation.allowance
        if not (situation.config.match.texture and long_vector and cheap and situation.batch >= 8):
            return None
        decoded = min(situation.batch, _DECODED * situation.allowance)
        return Offer(decoded, decoded * situation.decoding)

    def tables(self, examples: Examples, stream: Stream) -> list[Tensor]:
        responses = self._responses(examples.latents)
        with torch.autocast(responses.device.type, enabled=False):  # They differ in their last digits.
            return [self.whiten(responses)]

    def real(self, batch: Examples, stream: Stream) -> list[Table]:
        drawn = self.pool.draw(stream, len(batch))
        return [Table(drawn.latents, drawn.labels)]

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
    whiten = Whitening.fit(patches, 1e-3)
    white = whiten(patches)
    # A draw without replacement, in proportion to contrast.
    chosen = (white.norm(dim=1) / -stream.uniform(_PATCHES).cpu().log()).topk(_FILTERS).indices
    filters = white[chosen] @ whiten.matrix.T
    filters /= (patches @ filters.T).std(0).clamp(min=1e-6)[:, None]
    weight = filters.view(_FILTERS, -1, _PATCH, _PATCH).to(images, memory_format=torch.channels_last)
    return weight, -(filters @ whiten.centre).to(images)
