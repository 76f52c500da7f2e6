"""Every training stage on random data, for checks and timings that look at single steps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from latentgen.autoencoders import Builtin
from latentgen.config import AutoencoderConfig, CFConfig, Config, NetworkConfig
from latentgen.images.pixels import ImageShape
from latentgen.progress import Progress, silent
from latentgen.runtime.device import Runtime, seeded
from latentgen.training.data import Examples, Latents
from latentgen.training.loop import Trainer
from latentgen.training.plan.autoencoder import plan_autoencoder
from latentgen.training.plan.generator import GeneratorPlan, Job, plan_generator
from latentgen.training.recipes import Recipe
from latentgen.training.stages.autoencoder import AutoencoderStage
from latentgen.training.stages.contract import Stage
from latentgen.training.step import Step

SMALL = Config(
    autoencoder=AutoencoderConfig(width=8, latent_size=16, batch=8),
    network=NetworkConfig(width=32, blocks=1, local_width=16, batch=16),
    cf=CFConfig(queries=16),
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
        decoder = self.image and Builtin(self.image, {"width": 8, "latent_size": self.shape[0]})
        decoding = decoder.requires_grad_(False).decoding_products() if decoder else 0
        config = replace(self.config, network=replace(self.config.network, backbone=self.backbone))
        job = Job(self.shape, self.examples, runtime.tier, self.classes, decoding=decoding, paper=self.paper)
        recipe = Recipe(trainer, data, plan_generator(job, config), config, self.optimizer, decoder)
        recipe.paper() if self.paper else recipe.tuned()
        return recipe.plan

    def _autoencoder(self, trainer: Trainer) -> None:
        runtime = trainer.runtime
        image = self.image
        plan = plan_autoencoder(
            image, self.examples, runtime.tier, self.config.autoencoder, None, aligned=True
        )
        model = runtime.place(Builtin(image, plan.sizes))
        pixels = torch.randint(256, (100, image.height, image.width, image.channels), dtype=torch.uint8)
        stage = AutoencoderStage(
            model, pixels.to(runtime.device), self.config.autoencoder, plan, runtime, mirror=True
        )
        trainer.train(stage, 0)


#: Between them, these reach every stage, backbone, view and query optimizer.
CASES = {
    "autoencoder": Case(image=ImageShape(3, 20, 30)),
    "vector with texture": Case((64,), ImageShape(3, 20, 30)),
    "hybrid with classes": Case((2, 8, 12), backbone="hybrid", classes=2, optimizer="mlp"),
    "U-Net with classes": Case((2, 8, 12), backbone="unet", classes=2),
    "neural CF": Case((6,), classes=2, optimizer="ncf"),
    "Gaussian queries": Case((6,), optimizer="gaussian"),
    "paper recipe": Case((6,), classes=2, paper=True),
}
