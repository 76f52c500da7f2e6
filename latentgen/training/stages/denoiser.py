"""Stage 1: a flow-matching denoiser. It teaches the generator and lends it features, and is not exported.

Time runs from noise at 0 to data at 1. Lipman et al., "Flow Matching for Generative Modeling".
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.config import DenoiserConfig
from latentgen.networks.backbones import Backbone
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.data import Latents
from latentgen.training.optim.shampoo import Shampoo
from latentgen.training.stages.contract import Stage, adam, average_into

_REVIEW_BATCHES = 8
_PATIENCE = 3
# The held-out loss may rise this far above its least before the weights count as overfitted.
_SLACK = 1.01


class FlowStage(Stage):
    """Regress the velocity x - ε at (1 - t) ε + t x, with logit-normal t.

    `best` holds the last averaged weights that had not overfitted. A denoiser that went on to memorise
    a small set would pass those images to the generator.
    """

    name, title, reviews = "denoiser", "Learning the latents", 20
    max_gradient_norm = 0.5
    least_loss: Tensor
    strikes: Tensor

    def __init__(
        self,
        denoiser: Backbone,
        data: Latents,
        config: DenoiserConfig,
        batch: int,
        runtime: Runtime,
        *,
        shampoo: bool,
    ) -> None:
        super().__init__()
        self.data, self.batch, self.runtime = data, batch, runtime
        self.denoiser = denoiser
        self.average = copy.deepcopy(denoiser).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.register_buffer("least_loss", torch.tensor(torch.inf))
        self.register_buffer("strikes", torch.tensor(0))
        rate, decay = config.learning_rate, config.weight_decay
        layers = [layer for layer in denoiser.modules() if isinstance(layer, nn.Linear)]
        matrices = [layer.weight for layer in layers if shampoo and Shampoo.suits(layer.weight)]
        rest = [p for p in denoiser.parameters() if not any(p is matrix for matrix in matrices)]
        self.optimizers = [adam(rest, rate, weight_decay=decay)]
        if matrices:
            self.optimizers.append(Shampoo(matrices, rate, decay, runtime.dtype))

    def loss(self, stream: Stream, step: int) -> Tensor:
        batch = self.data.at(step, self.batch).draw(stream, stream.ranks.share(self.batch))
        return _flow_loss(self.denoiser, *batch, stream)

    def after_step(self, step: int) -> None:
        average_into(self.average, self.denoiser, step, 0.995)

    def review(self) -> dict[str, float]:
        stream = self.runtime.stream(0, "denoiser review")
        with torch.no_grad(), self.runtime.autocast():
            batches = (self.data.validation.draw(stream, self.batch) for _ in range(_REVIEW_BATCHES))
            loss = torch.stack([_flow_loss(self.average, *batch, stream) for batch in batches]).mean().cpu()
        self.least_loss.copy_(torch.fmin(self.least_loss, loss))
        if loss <= self.least_loss * _SLACK:
            self.best.load_state_dict(self.average.state_dict())
            self.strikes.zero_()
        else:
            self.strikes += 1
        self.exhausted = bool(self.strikes >= _PATIENCE)
        return {"validation_loss": float(loss)}


@torch.no_grad()
def solve(denoiser: Backbone, noise: Tensor, steps: int, labels: Tensor | None = None) -> Tensor:
    """Carry noise to latents with the midpoint rule, in 2 x `steps` passes."""
    latents = noise
    for step in range(steps):
        time = noise.new_full((1, 1), step / steps)
        middle = latents.add(denoiser(latents, time, labels), alpha=0.5 / steps)
        latents = latents.add(denoiser(middle, time + 0.5 / steps, labels), alpha=1 / steps)
    return latents


def _flow_loss(denoiser: Backbone, latents: Tensor, labels: Tensor | None, stream: Stream) -> Tensor:
    noise, time = stream.normal(*latents.shape), stream.normal(len(latents), 1).sigmoid()
    mixed = noise.lerp(latents, time.view(-1, *[1] * (latents.ndim - 1)))
    return functional.mse_loss(denoiser(mixed, time, labels), latents - noise)
