"""Every training stage on random data, for checks and timings that look at single steps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from latentgen.autoencoders import Builtin
from latentgen.autoencoders.timm import pretrained_model
from latentgen.config import AutoencoderConfig, CFConfig, Config, ImageConfig, NetworkConfig
from latentgen.images.pixels import ImageShape
from latentgen.progress import Progress, silent
from latentgen.runtime.device import Runtime, seeded
from latentgen.training.data import Examples, Latents
from latentgen.training.loop import Trainer
from latentgen.training.perception import Perception
from latentgen.training.plan.autoencoder import plan_autoencoder, wants_perception
from latentgen.training.plan.generator import GeneratorPlan, Job, plan_generator
from latentgen.training.recipes import Recipe
from latentgen.training.stages.autoencoder import AutoencoderStage
from latentgen.training.stages.contract import Stage
from latentgen.training.step import Step

SMALL = Config(
    autoencoder=AutoencoderConfig(width=8, latent_size=16, batch=8),
    network=NetworkConfig(width=32, blocks=1, local_width=16, batch=16),
    cf=CFConfig(queries=16),
    image=ImageConfig(network="test_resnet"),
)


@dataclass
class _Visitor(Trainer):
    visit: Callable[[Step], object] = print

    def train(self, stage: Stage, steps: int, time_share: float = 1.0) -> None:
        self.visit(self.step(stage))


@dataclass(frozen=True)
class Case:
    """Latents of this `shape`, decoded to `image` if one is given. With no shape, the autoencoder trains."""

    shape: tuple[int, ...] | None = None
    image: ImageShape | None = None
    backbone: str = "auto"
    classes: int = 0
    optimizer: str = "gnn"
    paper: bool = False
    config: Config = field(default=SMALL)
    examples: int = 100
    stand_in: bool = False
    #: The image view sizes its pool for this many steps, or else for the plan's.
    match_steps: int = 2

    def run(
        self, runtime: Runtime, visit: Callable[[Step], object], *, graph: bool, progress: Progress = silent
    ) -> GeneratorPlan | None:
        """Hand each stage's step to `visit`, in place of training it."""
        trainer = _Visitor(runtime, 0, Path(), progress, graph=graph, visit=visit)
        with seeded(0):
            return self._generator(trainer) if self.shape else self._autoencoder(trainer)

    def _generator(self, trainer: Trainer) -> GeneratorPlan:
        runtime = trainer.runtime
        rows = min(self.examples, 2000)
        labels = torch.arange(rows, device=runtime.device) % self.classes if self.classes else None
        splits = [Examples(part, labels) for part in torch.randn(2, rows, *self.shape).to(runtime.device)]
        data = Latents.normalise(*splits, {str(name): rows // self.classes for name in range(self.classes)})
        data.distinct_share = self.examples / rows
        config = replace(self.config, network=replace(self.config.network, backbone=self.backbone))
        job = Job(self.shape, self.examples, runtime.tier, self.classes, paper=self.paper)
        decoder = perception = None
        if self.image:
            decoder = Builtin(self.image, self._decoder_sizes()).requires_grad_(False)
            job = replace(job, image=self.image, decoding=0 if self.stand_in else decoder.decoding_products())
            perception = self._perception(runtime)
        plan = plan_generator(job, config)
        if self.image and self.match_steps:
            plan.stages["match"] = replace(plan.stages["match"], steps=self.match_steps)
        recipe = Recipe(trainer, data, plan, config, self.optimizer, decoder, perception=perception)
        recipe.paper() if self.paper else recipe.tuned()
        return recipe.plan

    def _decoder_sizes(self) -> dict[str, int]:
        if len(self.shape) == 1:
            return {"width": 8, "latent_size": self.shape[0]}
        levels = (self.image.height // self.shape[1] // 2).bit_length()
        return {"width": 8, "latent_channels": self.shape[0], "patch": 2, "levels": levels}

    def _perception(self, runtime: Runtime) -> Perception:
        """With random weights, which take as long as trained ones and need no download."""
        return Perception(pretrained_model(self.config.image.network, "", weights=False), runtime)

    def _autoencoder(self, trainer: Trainer) -> None:
        runtime = trainer.runtime
        image = self.image
        tuning = self.config.autoencoder
        sharp = wants_perception(image, tuning, None, None)
        plan = plan_autoencoder(image, self.examples, runtime.tier, tuning, None, aligned=True, sharp=sharp)
        perception = self._perception(runtime) if sharp else None
        model = runtime.place(Builtin(image, plan.sizes))
        pixels = torch.randint(256, (100, image.height, image.width, image.channels), dtype=torch.uint8)
        stage = AutoencoderStage(
            model, pixels.to(runtime.device), tuning, plan, runtime, mirror=True, perception=perception
        )
        trainer.train(stage, 0)


#: Between them, these reach every stage, backbone, view and query optimizer.
CASES = {
    "autoencoder": Case(image=ImageShape(3, 32, 40)),
    "image view": Case((2, 8, 8), ImageShape(3, 32, 32), classes=2, optimizer="mlp", stand_in=True),
    "hybrid with classes": Case((2, 8, 12), backbone="hybrid", classes=2, optimizer="mlp"),
    "U-Net with classes": Case((2, 8, 12), backbone="unet", classes=2),
    "neural CF": Case((6,), classes=2, optimizer="ncf"),
    "Gaussian queries": Case((6,), optimizer="gaussian"),
    "paper recipe": Case((6,), classes=2, paper=True),
}
