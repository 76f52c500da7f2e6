"""The two ways to train a generator, as sequences of stages."""

import math
from typing import Any

from torch import Tensor

from latentgen.cf import GaussianQueries, KeptQueries, PaperQueries, QueryOptimizer
from latentgen.config import Config, Optimizer
from latentgen.networks.backbones import Backbone
from latentgen.networks.generator import Generator
from latentgen.runtime import seeded
from latentgen.training.flow import FlowStage
from latentgen.training.latents import Latents
from latentgen.training.loop import Trainer
from latentgen.training.match import MatchStage
from latentgen.training.plan import GeneratorPlan
from latentgen.training.selection import Selection
from latentgen.training.view import View
from latentgen.training.warm_start import WarmStartStage


def tuned(
    trainer: Trainer, data: Latents, plan: GeneratorPlan, config: Config, optimizer: Optimizer
) -> Selection:
    """Learn a denoiser, distil it into one pass, then match CFs in its features."""
    runtime = trainer.runtime
    shares = config.denoiser.share, config.warm_start.share, config.match.share
    steps = plan.divide(shares)
    denoiser = train_denoiser(trainer, data, plan, config, steps[0], shares[0] / sum(shares))

    view = View(denoiser, data.train, config.match.view_time, plan.batch, runtime)
    generator = _generator(trainer, data, plan)
    selection = Selection(generator, data, view, plan.batch, runtime)
    warm_start = WarmStartStage(generator, denoiser, selection, config.warm_start, plan.batch)
    trainer.train(warm_start, steps[1], shares[1] / sum(shares[1:]))

    if config.match.share:
        with seeded(trainer.seed, "queries"):
            queries = [runtime.place(_queries(optimizer, variances, config)) for variances in view.variances]
        rate = (
            config.match.learning_rate * min(1, plan.match_batch / 256) ** 0.5
        )  # Small batches are noisier.
        trainer.train(MatchStage("match", generator, queries, selection, rate, plan.match_batch), steps[2])
    return selection


def paper(
    trainer: Trainer, data: Latents, plan: GeneratorPlan, config: Config, optimizer: Optimizer
) -> Selection:
    """CF-GO-Net's Algorithm 1, directly on the standardised latents."""
    generator = _generator(trainer, data, plan)
    selection = Selection(
        generator, data, lambda latents, _: [latents.flatten(1)], plan.batch, trainer.runtime
    )
    with seeded(trainer.seed, "queries"):
        queries = PaperQueries(
            math.prod(data.shape),
            config.cf.queries,
            steering=None if optimizer == "gaussian" else optimizer,
            neighbours=config.cf.neighbours,
            deviation=config.paper.deviation,
            learning_rate=config.paper.query_learning_rate,
            amplitude=config.cf.amplitude,
            phase=config.cf.phase,
        )
    trainer.runtime.place(queries)
    stage = MatchStage("paper", generator, [queries], selection, config.paper.learning_rate, plan.batch)
    trainer.train(stage, plan.steps)
    return selection


def train_denoiser(
    trainer: Trainer, data: Latents, plan: GeneratorPlan, config: Config, steps: int, time_share: float
) -> Backbone:
    with seeded(trainer.seed, "denoiser"):
        denoiser = trainer.runtime.place(plan.architecture.build())
    stage = FlowStage(denoiser, data, config.denoiser, plan.batch, trainer.runtime)
    trainer.train(stage, steps, time_share)
    return stage.best


def _generator(trainer: Trainer, data: Latents, plan: GeneratorPlan) -> Generator:
    with seeded(trainer.seed, "generator"):
        return trainer.runtime.place(Generator.around(plan.architecture, data.train))


def _queries(optimizer: Optimizer, variances: Tensor, config: Config) -> QueryOptimizer:
    shared: dict[str, Any] = {
        "deviations": (config.match.least_deviation, config.match.most_deviation),
        "variances": variances,
        "amplitude": config.cf.amplitude,
        "phase": config.cf.phase,
    }
    if optimizer == "gaussian":
        return GaussianQueries(len(variances), config.cf.queries, **shared)
    return KeptQueries(
        len(variances),
        config.cf.queries,
        steering=optimizer if config.match.steer else None,
        neighbours=config.cf.neighbours,
        step_size=config.match.query_step,
        repulsion=config.match.repulsion,
        **shared,
    )
