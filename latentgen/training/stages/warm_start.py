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
from latentgen.training.selection import Selection
from latentgen.training.stages.contract import Stage, adam
from latentgen.training.stages.denoiser import solve

_POOL_BATCHES, _POOL_NUMBERS = 64, 1 << 23
_BLENDS = (0.9, 0.75, 0.5)


class WarmStartStage(Stage):
    """Regress the generator, which starts from the denoiser's weights, on the denoiser's solutions.

    Every `reuse` steps a new batch of pairs replaces the oldest in a pool, so memory is fixed and a
    longer stage sees more pairs.
    """

    name, title, reviews = "warm-start", "Warm-starting the generator", 2
    max_gradient_norm = 0.5
    pool: Tensor
    labels: Tensor | None

    def __init__(
        self,
        generator: Generator,
        denoiser: Backbone,
        selection: Selection,
        config: WarmStartConfig,
        batch: int,
    ) -> None:
        super().__init__()
        self.generator, self.denoiser, self.selection = generator, denoiser, selection
        self.config, self.batch = config, batch
        generator.backbone.load_state_dict(denoiser.state_dict())
        generator.backbone.scale_output(0)
        shape = generator.architecture.shape
        self.slots = max(config.reuse, min(_POOL_BATCHES, _POOL_NUMBERS // (batch * math.prod(shape))))
        self.register_buffer("pool", torch.zeros(self.slots * batch, 2, *shape, device=generator.root.device))
        labels = torch.zeros(len(self.pool), dtype=torch.long, device=self.pool.device)
        self.register_buffer("labels", labels if generator.architecture.classes else None)
        self.optimizers = [adam(generator.parameters(), config.learning_rate)]

    def loss(self, stream: Stream, step: int) -> Tensor:
        (newest, age), own = divmod(step, self.config.reuse), stream.ranks.share(self.batch)
        if age == 0:
            noise = stream.normal(own, *self.pool.shape[2:])
            labels = self.selection.data.train.draw_labels(stream, own)
            pairs = torch.stack([noise, solve(self.denoiser, noise, self.config.solver_steps, labels)], 1)
            for pool, fresh in ((self.pool, pairs), (self.labels, labels)):
                if pool is not None and fresh is not None:  # Every rank holds the whole pool.
                    slot = pool.narrow(0, newest % self.slots * self.batch, self.batch)
                    slot.copy_(stream.ranks.concatenate(fresh)[: self.batch])
        rows = stream.indices(min(newest + 1, self.slots) * self.batch, own)
        noise, target = self.pool.index_select(0, rows).unbind(1)
        labels = None if self.labels is None else self.labels[rows]
        return functional.mse_loss(self.generator(noise, labels), target)

    def review(self) -> dict[str, float]:
        scores = self.selection.consider(self.generator, self.name)
        # If it came too near the training set, a blend with the Gaussian still beats the Gaussian alone.
        for share in _BLENDS:
            if self.selection.origin != self.name:
                blend = copy.deepcopy(self.generator)
                blend.backbone.scale_output(share)
                self.selection.consider(blend, self.name)
        return scores
