"""Stage 1: a flow-matching denoiser. It teaches the generator and lends it features, and is not exported.

Time runs from noise at 0 to data at 1. Lipman et al., "Flow Matching for Generative Modeling".
"""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.networks.backbones import Backbone
from latentgen.runtime.device import Runtime, Stream
from latentgen.training.data import Examples, Latents
from latentgen.training.optim.average import average_into
from latentgen.training.optim.choice import planned_optimizers
from latentgen.training.plan.stage import StagePlan
from latentgen.training.stages.contract import Stage

_REVIEW_BATCHES = 8
_PATIENCE = 3
# The held-out loss may rise this far above its least before the weights count as overfitted.
_SLACK = 1.01


class DenoiserStage(Stage):
    """Regress the velocity x - ε at (1 - t) ε + t x, with logit-normal t.

    `best` holds the last averaged weights that had not overfitted. A denoiser that went on to memorise
    a small set would pass those images to the generator.
    """

    name = "denoiser"
    title = "Learning the latents"
    reviews = 20
    first_review = 32
    max_gradient_norm = 0.5
    results = ("best",)

    least_loss: Tensor
    last_loss: Tensor
    strikes: Tensor

    def __init__(self, denoiser: Backbone, data: Latents, plan: StagePlan, runtime: Runtime) -> None:
        super().__init__()
        self.data = data
        self.batch = plan.batch
        self.runtime = runtime
        self.denoiser = denoiser
        self.average = copy.deepcopy(denoiser).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.register_buffer("least_loss", torch.tensor(torch.inf))
        self.register_buffer("last_loss", torch.tensor(torch.inf))
        self.register_buffer("strikes", torch.tensor(0))
        self.optimizers = planned_optimizers(denoiser, plan, runtime.dtype)

    def prepare(self, step: int) -> None:
        self.data.turn_to(step, self.batch)

    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        return _flow_loss(self.denoiser, self.data.train.draw(stream, stream.ranks.share(self.batch)), stream)

    def conclude(self, step: Tensor) -> None:
        average_into(self.average, self.denoiser, step, 0.995)

    def review(self) -> dict[str, float]:
        stream = self.runtime.stream(0, "denoiser review")
        with torch.no_grad(), self.runtime.autocast():
            batches = (self.data.validation.draw(stream, self.batch) for _ in range(_REVIEW_BATCHES))
            loss = torch.stack([_flow_loss(self.average, batch, stream) for batch in batches]).mean().cpu()
        rising = loss >= self.last_loss
        self.last_loss.copy_(loss)
        self.least_loss.copy_(torch.fmin(self.least_loss, loss))
        if loss <= self.least_loss * _SLACK:
            self.best.load_state_dict(self.average.state_dict())
            self.strikes.zero_()
        else:  # Trained weights first get worse under a fresh learning rate, but they then recover.
            self.strikes.add_(1).mul_(rising)
        self.exhausted = bool(self.strikes >= _PATIENCE)
        return {"validation_loss": float(loss)}


def solve(denoiser: Backbone, noise: Tensor, steps: int, labels: Tensor | None = None) -> Tensor:
    """Carry noise to latents in 2 x `steps` passes."""
    latents = noise
    for step in range(steps):
        latents = advance(denoiser, latents, noise.new_full((1, 1), step / steps), steps, labels)
    return latents


@torch.no_grad()
def advance(denoiser: Backbone, latents: Tensor, time: Tensor, steps: int, labels: Tensor | None) -> Tensor:
    """One of `steps` steps of the midpoint rule, from `time` (N, 1) or (1, 1)."""
    middle = latents.add(denoiser(latents, time, labels), alpha=0.5 / steps)
    return latents.add(denoiser(middle, time + 0.5 / steps, labels), alpha=1 / steps)


def _flow_loss(denoiser: Backbone, batch: Examples, stream: Stream) -> Tensor:
    latents = batch.latents
    noise = stream.normal(*latents.shape)
    time = stream.normal(len(latents), 1).sigmoid()
    mixed = noise.lerp(latents, time.view(-1, *[1] * (latents.ndim - 1)))
    return functional.mse_loss(denoiser(mixed, time, batch.labels), latents - noise)
