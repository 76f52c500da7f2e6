"""The two ways to train a generator, as sequences of stages."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from latentgen.autoencoders import Builtin
from latentgen.cf import (
    GaussianQueries,
    KeptQueries,
    LabelQueries,
    NeuralQueries,
    PaperQueries,
    QueryOptimizer,
)
from latentgen.config import Config, Optimizer
from latentgen.networks.backbones import Backbone
from latentgen.networks.execution import Execution
from latentgen.networks.generator import Generator
from latentgen.runtime.device import seeded
from latentgen.training.data import Latents
from latentgen.training.loop import Trainer
from latentgen.training.plan import GeneratorPlan
from latentgen.training.selection import Selection
from latentgen.training.stages.denoiser import FlowStage
from latentgen.training.stages.match import MatchStage
from latentgen.training.stages.warm_start import WarmStartStage
from latentgen.training.views.denoiser import View
from latentgen.training.views.texture import Texture


def tuned(
    trainer: Trainer,
    data: Latents,
    plan: GeneratorPlan,
    config: Config,
    optimizer: Optimizer,
    decoder: Builtin | None = None,
) -> Selection:
    """Learn a denoiser, distil it into one pass, then match CFs of its features and of decoded images."""
    runtime, shares = trainer.runtime, plan.shares(config)
    steps = plan.divide(shares)
    denoiser = train_denoiser(trainer, data, plan, config, steps[0], shares[0] / sum(shares))

    view = View(denoiser, data, config.match.view_time, plan.batch, runtime)
    generator = _generator(trainer, data, plan, config)
    texture = None
    if decoder and plan.decoded and config.match.share:
        texture = Texture(runtime.place(decoder), data, plan.decoded, plan.pool, runtime)
    selection = Selection(generator, data, view, plan.batch, runtime, texture)
    settings = replace(config.warm_start, learning_rate=config.warm_start.learning_rate * plan.boost)
    warm_start = WarmStartStage(generator, denoiser, selection, settings, plan.batch)
    trainer.train(warm_start, steps[1], shares[1] / sum(shares[1:]))

    if config.match.share:
        options = partial(_options, trainer, data, config)
        with seeded(trainer.seed, "queries"):
            queries = [
                runtime.place(_tuned_queries(optimizer, whitening.variances, config, options()))
                for whitening in view.whitenings + ([texture.whitening] if texture else [])
            ]
        rate = config.match.learning_rate * min(1, plan.match_batch / 256) ** 0.5  # Small batches are noisy.
        stage = MatchStage("match", generator, queries, selection, rate, plan.match_batch)
        trainer.train(stage, steps[2])
    return selection


def paper(
    trainer: Trainer, data: Latents, plan: GeneratorPlan, config: Config, optimizer: Optimizer
) -> Selection:
    """Algorithm 1 of CF-GO-Net, or with `ncf` that of CCF-GAN, directly on the standardised latents."""
    generator, runtime = _generator(trainer, data, plan, config), trainer.runtime
    selection = Selection(generator, data, lambda latents, *_: [latents.flatten(1)], plan.batch, runtime)
    with seeded(trainer.seed, "queries"):
        queries = _paper_queries(optimizer, math.prod(data.shape), config, _options(trainer, data, config))
    rate = config.paper.learning_rate
    trainer.train(
        MatchStage("paper", generator, [runtime.place(queries)], selection, rate, plan.batch), plan.steps
    )
    return selection


def train_denoiser(
    trainer: Trainer, data: Latents, plan: GeneratorPlan, config: Config, steps: int, time_share: float
) -> Backbone:
    with seeded(trainer.seed, "denoiser"):
        denoiser = trainer.runtime.place(plan.architecture.build())
    denoiser.execution = Execution(config.resources.parts, config.resources.compile)
    rate, decay = config.denoiser.learning_rate * plan.boost, config.denoiser.weight_decay / plan.boost
    settings = replace(config.denoiser, learning_rate=rate, weight_decay=decay)
    stage = FlowStage(denoiser, data, settings, plan.batch, trainer.runtime, shampoo=plan.shampoo)
    trainer.train(stage, steps, time_share)
    return stage.best


def _generator(trainer: Trainer, data: Latents, plan: GeneratorPlan, config: Config) -> Generator:
    known = data.window(0).thinned(data.views)
    with seeded(trainer.seed, "generator"):
        generator = Generator.around(plan.architecture, known.latents, known.labels, data.views)
    generator.backbone.execution = Execution(config.resources.parts, config.resources.compile)
    return trainer.runtime.place(generator)


def _options(trainer: Trainer, data: Latents, config: Config) -> dict[str, Any]:
    """What every query optimizer takes."""
    cf, classes = config.cf, len(data.classes)
    return {
        "count": cf.queries,
        "amplitude": cf.amplitude,
        "phase": cf.phase,
        "label_queries": LabelQueries(classes, cf.queries, cf.label_reach) if classes else None,
        "ranks": trainer.runtime.ranks,
    }


def _tuned_queries(
    optimizer: Optimizer, variances: Tensor, config: Config, options: dict[str, Any]
) -> QueryOptimizer:
    if optimizer == "ncf":
        return NeuralQueries(len(variances), **vars(config.ncf), **options)
    match = config.match
    options |= {"deviations": (match.least_deviation, match.most_deviation), "variances": variances}
    if optimizer == "gaussian":
        return GaussianQueries(len(variances), **options)
    return KeptQueries(
        len(variances),
        steering=optimizer if match.steer else None,
        neighbours=config.cf.neighbours,
        step_size=match.query_step,
        repulsion=match.repulsion,
        **options,
    )


def _paper_queries(
    optimizer: Optimizer, dimensions: int, config: Config, options: dict[str, Any]
) -> QueryOptimizer:
    if optimizer == "ncf":
        return NeuralQueries(dimensions, **vars(config.ncf), **options)
    return PaperQueries(
        dimensions,
        steering=None if optimizer == "gaussian" else optimizer,
        neighbours=config.cf.neighbours,
        deviation=config.paper.deviation,
        learning_rate=config.paper.query_learning_rate,
        **options,
    )
