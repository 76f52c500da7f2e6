"""The two ways to train a generator, as sequences of stages."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from latentgen.autoencoders import Autoencoder
from latentgen.config import Config, Optimizer
from latentgen.networks.backbones import Backbone
from latentgen.networks.execution import Execution
from latentgen.networks.generator import Generator
from latentgen.networks.stand_in import StandIn
from latentgen.runtime.device import seeded
from latentgen.training.data import Latents
from latentgen.training.loop import Trainer
from latentgen.training.parent import Parent
from latentgen.training.perception import Perception
from latentgen.training.plan.generator import GeneratorPlan
from latentgen.training.plan.sight import STAND_IN_PRODUCTS
from latentgen.training.queries import query_optimizer
from latentgen.training.selection import Selection
from latentgen.training.stages.denoiser import DenoiserStage
from latentgen.training.stages.match import MatchStage
from latentgen.training.stages.stand_in import Pairs, StandInStage, decoded_pairs
from latentgen.training.stages.warm_start import WarmStartStage
from latentgen.training.views import VIEWS, Eyes, PlainView, Sources, View

# The built-in decoder shows any error in a latent as grain. With grain on both sides, the image view asks for
# the right shapes. Without, the generator escapes into flat black and white. A stand-in blurs grain anyway.
_VIEW_NOISE = 0.1


@dataclass(frozen=True)
class Recipe:
    """All that goes into a run. With a `parent`, the networks start from its weights.

    The image view needs a `perception`, and the `decoder` or some `originals` to learn a stand-in from.
    """

    trainer: Trainer
    data: Latents
    plan: GeneratorPlan
    config: Config
    optimizer: Optimizer = "gnn"
    decoder: Autoencoder | None = None
    parent: Parent | None = None
    perception: Perception | None = None
    originals: Callable[[], Pairs] | None = None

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
                    self.optimizer,
                    each,
                    view.caution,
                    classes,
                    self.config,
                    runtime.ranks,
                    paper=name == "paper",
                )
                for view in selection.views
                for each in view.variances
            ]
        planned = self.plan.stages[name]
        placed = [runtime.place(each) for each in queries]
        balanced = "image" in self.plan.views
        stage = MatchStage(name, generator, placed, selection, planned.rate, planned.batch, balanced=balanced)
        self.trainer.train(stage, planned.steps)

    def _sources(self, denoiser: Backbone | None) -> Sources:
        plan = self.plan
        runtime = self.trainer.runtime
        eyes = None
        if plan.seen_size:
            assert self.perception
            if "stand-in" in plan.stages:
                eyes = Eyes(self._stand_in(plan.seen_size), self.perception, plan.seen_size, 0)
            else:
                eyes = Eyes(self._own_decoder(), self.perception, plan.seen_size, _VIEW_NOISE)
        steps = [*plan.stages.values()][-1].steps
        return Sources(self.data, denoiser, eyes, plan.batch, steps, self.config, runtime)

    def _own_decoder(self) -> Callable[[Tensor], Tensor]:
        assert self.decoder
        decoder = self.trainer.runtime.place(self.decoder)
        return lambda latents: decoder.decode(self.data.normaliser.restore(latents))

    def _stand_in(self, size: tuple[int, int]) -> StandIn:
        assert self.decoder
        runtime = self.trainer.runtime
        planned = self.plan.stages["stand-in"]
        side = min(math.isqrt(math.prod(sides)) for sides in (size, self.decoder.shape.size))
        with seeded(self.trainer.seed, "stand-in"):
            network = runtime.place(StandIn(self.data.shape, self.decoder.shape.channels, side))
        # Decoding may take as long as the training that it serves.
        products = 3 * planned.steps * planned.batch * side**2 * STAND_IN_PRODUCTS
        pairs = self.originals or partial(decoded_pairs, self.decoder, self.data, network, products, runtime)
        stage = StandInStage(network, pairs, self.data, planned, runtime)
        self.trainer.train(stage, planned.steps, self.plan.share_of_rest(stage.name))
        return network.requires_grad_(False).to(runtime.dtype)

    def _execution(self) -> Execution:
        return Execution(self.config.resources.parts, self.config.resources.compile)
