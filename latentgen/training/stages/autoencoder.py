"""Training the built-in autoencoder."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.autoencoders import Builtin
from latentgen.config import AutoencoderConfig
from latentgen.images.pixels import to_signed
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.augmentation import distort, grounded, shifted
from latentgen.training.optim.adam import adam
from latentgen.training.optim.muon import Muon
from latentgen.training.perception import Perception
from latentgen.training.plan.autoencoder import AutoencoderPlan
from latentgen.training.stages.contract import Stage

# Below this many images the decoder would learn them by heart, so most of each batch is distorted.
_FEW_IMAGES = 10_000
_SURVEYED = 1024
_ALIGNED = 0.04
_DEEPEST_STRIDE = 8


class AutoencoderStage(Stage):
    """L1 plus squared error, through latents with `noise` added.

    The noise teaches the decoder what lies around each latent, which is where a generator's errors land.
    It is relative to the latents' size, which a small penalty holds near 1.

    With a `perception`, the loss also compares that network's early layers, which tell a sharp edge from a
    blurred one far better than pixels do. Only the weights that require a gradient are trained.

    With a frozen model's `features` (N, H, W, C) of the `pixels`, those are what is encoded.
    """

    name = "autoencoder"
    title = "Training the autoencoder"
    results = ("model",)

    def __init__(
        self,
        model: Builtin,
        pixels: Tensor,
        config: AutoencoderConfig,
        plan: AutoencoderPlan,
        runtime: Runtime,
        *,
        mirror: bool,
        features: Tensor | None = None,
        perception: Perception | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.pixels = pixels
        self.features = features
        # Held in a function, so that its weights stay out of checkpoints.
        self.perceive = perception and partial(perception, deepest=_DEEPEST_STRIDE)
        self.perceptual = config.perceptual
        self.noise = config.noise
        self.batch = plan.batch
        self.mirror = mirror
        self.distorted = round(plan.batch * 0.9 * max(0, 1 - len(pixels) / _FEW_IMAGES))
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizers = [
            Muon([p for p in trained if p.ndim > 1], config.learning_rate, 0, runtime.dtype),
            adam([p for p in trained if p.ndim == 1], config.learning_rate),
        ]

    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        images, latents = self.encoded_batch(stream)
        size = latents.square().mean().sqrt()
        output = self.model.decode(latents + self.noise * size * stream.normal(*latents.shape))
        if self.model.shape.has_alpha:
            output = _forgiving_overshoot(output, images)
        perceived = self.perceptual * self._perceived(output, images, stream) if self.perceive else 0
        # Flat rows, because elementwise kernels crawl when the innermost axis is three channels long.
        output, images = (batch.permute(0, 2, 3, 1).flatten(1).float() for batch in (output, images))
        error = output - images
        return error.abs().mean() + error.square().mean() + 0.01 * size.log().square() + perceived

    def _perceived(self, output: Tensor, images: Tensor, stream: Stream) -> Tensor:
        """Both are shifted alike, or the network's strides would print their grid on the decoder."""
        assert self.perceive
        output, images = shifted(grounded([output, images], stream), stream, _DEEPEST_STRIDE)
        with torch.no_grad():
            targets = self.perceive(images).values()
        pairs = zip(self.perceive(output).values(), targets, strict=True)
        errors = [(ours - theirs).abs().mean() / (theirs.abs().mean() + 1e-6) for ours, theirs in pairs]
        return 0.75 * torch.stack(errors).float().mean()

    def encoded_batch(self, stream: Stream) -> tuple[Tensor, Tensor]:
        chosen = stream.indices(len(self.pixels), self.batch)
        images = to_signed(self.pixels.index_select(0, chosen))
        if self.features is not None:
            features = self.features.index_select(0, chosen).float().permute(0, 3, 1, 2)
            return images, self.model.reduce(features).float()
        if flipped := len(images) if self.mirror else self.distorted:
            images[:flipped:2] = images[:flipped:2].flip(3)
        if self.distorted:
            images[: self.distorted] = distort(images[: self.distorted], stream, tint=0.15).clamp(-1, 1)
        return images, self.model.encode(images).float()


def _forgiving_overshoot(output: Tensor, images: Tensor) -> Tensor:
    """Alpha may pass clear or opaque at no cost, so that it reaches them exactly once it is clamped."""
    alpha = output[:, 3:].float()
    wanted = images[:, 3:]
    beyond = (wanted.abs() > 0.99) & (alpha * wanted > 1)
    return torch.cat([output[:, :3].float(), torch.where(beyond, wanted, alpha)], 1)


def is_aligned(pixels: Tensor) -> bool:
    """Whether uint8 images (N, H, W, C) show one subject in one place, as faces or products do."""
    return alignment(pixels) > _ALIGNED


def alignment(pixels: Tensor) -> float:
    """The share of the energy in the images' edges that they have in common, at 16x16."""
    parts = pixels[:_SURVEYED].split(64)
    small = torch.cat([functional.adaptive_avg_pool2d(to_signed(part).mean(1, True), 16) for part in parts])
    edges = torch.cat([small.diff(dim=2).flatten(1), small.diff(dim=3).flatten(1)], 1)
    return float(1 - edges.var(0).mean() / edges.square().mean().clamp(min=1e-12))
