"""Stage 2: the generator learns to do in one pass what the denoiser does in many."""

import copy
import math

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.config import WarmStartConfig
from latentgen.networks.backbones import Backbone
from latentgen.networks.generator import Generator
from latentgen.runtime.device import Stream
from latentgen.training.optim.choice import planned_optimizers
from latentgen.training.plan.stage import StagePlan
from latentgen.training.selection import Selection
from latentgen.training.stages.contract import Stage
from latentgen.training.stages.denoiser import advance, solve

_POOL_BATCHES = 64
_POOL_NUMBERS = 1 << 23
_BLENDS = (0.9, 0.75, 0.5)


class WarmStartStage(Stage):
    """Regress the generator on pairs of noise and the latent that the denoiser carries it to.

    The pairs come off a conveyor. `moving` holds one group of them for each of the solver's steps, the
    furthest first. Every training step advances them all, moves the finished group into `pool` in place of
    the oldest, and starts a new one. So all steps do the same work, and a longer stage sees more pairs.
    """

    name = "warm-start"
    title = "Warm-starting the generator"
    reviews = 2
    max_gradient_norm = 0.5
    results = ("generator", "selection")

    #: Pairs (n, 2, *shape), each with its labels (n,) if there are classes.
    pool: Tensor
    labels: Tensor | None
    moving: Tensor
    moving_labels: Tensor | None
    times: Tensor

    def __init__(
        self,
        generator: Generator,
        denoiser: Backbone,
        selection: Selection,
        config: WarmStartConfig,
        plan: StagePlan,
        stream: Stream,
    ) -> None:
        super().__init__()
        self.generator = generator
        self.denoiser = denoiser
        self.selection = selection
        self.batch = batch = plan.batch
        self.solver_steps = config.solver_steps
        self.group = -(-batch // config.reuse)
        self.optimizers = planned_optimizers(generator, plan, selection.runtime.dtype)
        shape = generator.architecture.shape
        slots = max(config.reuse, min(_POOL_BATCHES, _POOL_NUMBERS // (batch * math.prod(shape))))
        with selection.runtime.autocast():
            self._fill_pool(slots, stream)
            self._fill_conveyor(stream)

    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        self._convey(stream, step)
        filled = ((step + 1) * self.group).clamp(self.batch, len(self.pool))
        rows = stream.integers(stream.ranks.share(self.batch)) % filled
        noise, target = self.pool.index_select(0, rows).unbind(1)
        labels = None if self.labels is None else self.labels[rows]
        return functional.mse_loss(self.generator(noise, labels), target)

    def review(self) -> dict[str, float]:
        scores = self.selection.consider(self.generator, self.name)
        # If it came too near the training set, a blend with the Gaussian still beats the Gaussian alone.
        for share in _BLENDS:
            if self.selection.origin == "gaussian":
                blend = copy.deepcopy(self.generator)
                blend.backbone.scale_output(share)
                self.selection.consider(blend, self.name)
        return scores

    def _draw(self, stream: Stream, count: int) -> tuple[Tensor, Tensor | None]:
        data = self.selection.data
        return stream.normal(count, *data.shape), data.train.draw_labels(stream, count)

    def _fill_pool(self, slots: int, stream: Stream) -> None:
        """One batch of pairs serves until the conveyor has brought as many."""
        noise, labels = self._draw(stream, self.batch)
        pairs = torch.stack([noise, solve(self.denoiser, noise, self.solver_steps, labels)], 1)
        self.register_buffer("pool", torch.cat([pairs] * slots))
        self.register_buffer("labels", None if labels is None else labels.repeat(slots))

    def _fill_conveyor(self, stream: Stream) -> None:
        noise, labels = self._draw(stream, self.group * self.solver_steps)
        done = torch.arange(self.solver_steps, device=noise.device).flip(0).repeat_interleave(self.group)
        self.register_buffer("times", done[:, None] / self.solver_steps, persistent=False)
        latents = noise.clone()
        for step in range(self.solver_steps - 1):
            ahead = slice(len(noise) - (step + 1) * self.group)
            time = noise.new_full((1, 1), step / self.solver_steps)
            known = None if labels is None else labels[ahead]
            latents[ahead] = advance(self.denoiser, latents[ahead], time, self.solver_steps, known)
        self.register_buffer("moving", torch.stack([noise, latents], 1))
        self.register_buffer("moving_labels", labels)

    @torch.no_grad()
    def _convey(self, stream: Stream, step: Tensor) -> None:
        """Each rank advances a share of the pairs, and holds them all."""
        ranks = stream.ranks
        count = len(self.moving)
        own = (torch.arange(ranks.share(count), device=step.device) + ranks.rank * ranks.share(count)) % count
        known = None if self.moving_labels is None else self.moving_labels[own]
        moved = advance(self.denoiser, self.moving[own, 1], self.times[own], self.solver_steps, known)
        self.moving[:, 1] = ranks.concatenate(moved)[:count]
        noise, labels = self._draw(stream.whole(), self.group)
        places = (step * self.group + torch.arange(self.group, device=step.device)) % len(self.pool)
        fresh = torch.stack([noise, noise], 1)
        for pool, moving, new in ((self.pool, self.moving, fresh), (self.labels, self.moving_labels, labels)):
            if pool is not None and moving is not None and new is not None:
                pool.index_copy_(0, places, moving[: self.group])
                moving.copy_(torch.cat([moving[self.group :], new]))
