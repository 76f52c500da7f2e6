"""The two ways to train a generator, as sequences of stages."""

import copy
from dataclasses import dataclass

from latentgen.autoencoders import Autoencoder
from latentgen.config import Config, Optimizer
from latentgen.networks.backbones import Backbone
from latentgen.networks.execution import Execution
from latentgen.networks.generator import Generator
from latentgen.runtime.device import seeded
from latentgen.training.data import Latents
from latentgen.training.loop import Trainer
from latentgen.training.parent import Parent
from latentgen.training.plan.generator import GeneratorPlan
from latentgen.training.queries import query_optimizer
from latentgen.training.selection import Selection
from latentgen.training.stages.denoiser import DenoiserStage
from latentgen.training.stages.match import MatchStage
from latentgen.training.stages.warm_start import WarmStartStage
from latentgen.training.views import VIEWS, PlainView, Sources, View


@dataclass(frozen=True)
class Recipe:
    """All that goes into a run. With a `parent`, the networks start from its weights."""

    trainer: Trainer
    data: Latents
    plan: GeneratorPlan
    config: Config
    optimizer: Optimizer = "gnn"
    decoder: Autoencoder | None = None
    parent: Parent | None = None

    def tuned(self) -> Selection:
        """Learn a denoiser, distil it into one pass, then match CFs in the plan's views."""
        denoiser = self.denoiser()
        sources = self._sources(denoiser)
        views = [VIEWS[name](sources, latents) for name, latents in self.plan.views.items()]
        generator, selection = self._generator(views)
        if self.parent is None:
            generator.backbone.load_state_dict(denoiser.state_dict())
            generator.backbone.scale_output(0)
        planned = self.plan.stages["warm-start"]
        stream = self.trainer.runtime.stream(self.trainer.seed, "first pairs")
        stage = WarmStartStage(generator, denoiser, selection, self.config.warm_start, planned, stream)
        self.trainer.train(stage, planned.steps, self.plan.share_of_rest(stage.name))
        del stage  # Its pool and its optimizer are large.
        if "match" in self.plan.stages:
            self._match("match", generator, selection)
        return selection

    def paper(self) -> Selection:
        """Algorithm 1 of CF-GO-Net, or with `ncf` that of CCF-GAN, directly on the standardised latents."""
        generator, selection = self._generator([PlainView(self._sources(None), self.plan.batch)])
        self._match("paper", generator, selection)
        return selection

    def denoiser(self) -> Backbone:
        runtime = self.trainer.runtime
        with seeded(self.trainer.seed, "denoiser"):
            denoiser = self.plan.architecture.build()
        if self.parent:
            self.parent.hand_down_denoiser(denoiser, self.data)
        denoiser.execution = self._execution()
        planned = self.plan.stages["denoiser"]
        stage = DenoiserStage(runtime.place(denoiser), self.data, planned, runtime)
        self.trainer.train(stage, planned.steps, self.plan.share_of_rest(stage.name))
        return stage.best

    def _generator(self, views: list[View]) -> tuple[Generator, Selection]:
        """The generator to train, and a selection that starts from a Gaussian fit of the latents."""
        runtime = self.trainer.runtime
        known = self.data.window(0).thinned(self.data.views)
        with seeded(self.trainer.seed, "generator"):
            gaussian = Generator.around(self.plan.architecture, known.latents, known.labels, self.data.views)
        gaussian.backbone.execution = self._execution()
        generator = self.parent.generator_like(gaussian, self.data) if self.parent else gaussian
        start = copy.deepcopy(runtime.place(generator))
        start.backbone.scale_output(0)
        selection = Selection(start, self.data, views, self.plan.batch, runtime)
        if self.parent:
            selection.consider(generator, "parent")
        return generator, selection

    def _match(self, name: str, generator: Generator, selection: Selection) -> None:
        runtime = self.trainer.runtime
        classes = len(self.data.classes)
        with seeded(self.trainer.seed, "queries"):
            queries = [
                query_optimizer(
                    self.optimizer, each, classes, self.config, runtime.ranks, paper=name == "paper"
                )
                for view in selection.views
                for each in view.variances
            ]
        planned = self.plan.stages[name]
        placed = [runtime.place(each) for each in queries]
        self.trainer.train(
            MatchStage(name, generator, placed, selection, planned.rate, planned.batch), planned.steps
        )

    def _sources(self, denoiser: Backbone | None) -> Sources:
        plan = self.plan
        runtime = self.trainer.runtime
        return Sources(self.data, denoiser, self.decoder, plan.batch, plan.steps, self.config, runtime)

    def _execution(self) -> Execution:
        return Execution(self.config.resources.parts, self.config.resources.compile)
