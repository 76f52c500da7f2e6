"""latentgen and its peers. Each trains on a work folder's cache and returns latents in their own units."""

import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor

import latentgen
from benchmarks.quality.judge import Judge
from latentgen.api.fit import training_latents
from latentgen.api.workdir import Workdir
from latentgen.config import Config
from latentgen.progress import silent
from latentgen.runtime import Runtime
from latentgen.training.flow import solve
from latentgen.training.loop import Trainer
from latentgen.training.plan import plan_generator
from latentgen.training.recipes import train_denoiser


@dataclass(frozen=True)
class Trial:
    """`seconds` is the training budget, or None for latentgen's default. `tuner` judges on validation."""

    work: Workdir
    runtime: Runtime
    config: Config
    seconds: float | None
    seed: int
    samples: int
    tuner: Callable[[], Judge]


@dataclass(frozen=True)
class Entry:
    latents: Tensor
    seconds: float
    passes: int = 1


def ours(trial: Trial, optimizer: str = "gnn", recipe: str = "tuned", **match: object) -> Entry:
    """A run of `fit`, in a copy of the work folder."""
    config = replace(trial.config, match=replace(trial.config.match, **match))
    settings = {"optimizer": optimizer, "recipe": recipe, "time_limit": trial.seconds, "seed": trial.seed}
    device = str(trial.runtime.device)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(trial.work.path, folder, ignore=shutil.ignore_patterns("runs"), dirs_exist_ok=True)
        fitted = latentgen.fit(workdir=folder, config=config, device=device, **settings)
        return Entry(latentgen.load(folder, device=device).latents(trial.samples, trial.seed), fitted.seconds)


def mixture(trial: Trial, components: int) -> Entry:
    """Full covariances and scikit-learn's stopping rule, as in pythae, with no time limit."""
    data, started = training_latents(trial.work.cache(), Runtime.choose("cpu")), time.monotonic()
    model = GaussianMixture(components, max_iter=2000, reg_covar=1e-4, random_state=trial.seed)
    model.fit(data.train.flatten(1).double().numpy())
    seconds = time.monotonic() - started
    drawn = torch.from_numpy(model.sample(trial.samples)[0]).float().view(-1, *data.shape)
    order = torch.randperm(
        len(drawn), generator=torch.Generator().manual_seed(trial.seed)
    )  # Sorted by component.
    return Entry(data.normaliser.restore(drawn[order]), seconds)


def flow(trial: Trial) -> Entry:
    """latentgen's own denoiser with all of the time, at the number of passes that validates best."""
    runtime, started = trial.runtime, time.monotonic()
    data = training_latents(trial.work.cache(), runtime)
    plan = plan_generator(data.shape, len(data.train), runtime.tier, trial.config.network, None)
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(runtime, trial.seed, Path(folder), silent, trial.seconds, started)
        denoiser = train_denoiser(trainer, data, plan, trial.config, plan.steps, 1.0)
    seconds = time.monotonic() - started

    def draw(passes: int, purpose: str) -> Tensor:
        noise = runtime.stream(trial.seed, purpose).normal(trial.samples, *data.shape)
        with runtime.autocast():
            solved = torch.cat([solve(denoiser, batch, passes // 2) for batch in noise.split(plan.batch)])
        return data.normaliser.restore(solved).cpu()

    passes = min((16, 50), key=lambda passes: trial.tuner().score(draw(passes, "tuning"))["excess"])
    return Entry(draw(passes, "samples"), seconds, passes)


CONTENDERS: dict[str, Callable[[Trial], Entry]] = {
    "gnn": ours,
    "mlp": partial(ours, optimizer="mlp"),
    "gnn-no-repulsion": partial(ours, repulsion=0.0),
    "ascent": partial(ours, steer=False),
    "gaussian": partial(ours, optimizer="gaussian"),
    "warm-start": partial(ours, share=0.0),
    "paper-gnn": partial(ours, recipe="paper"),
    "paper-mlp": partial(ours, recipe="paper", optimizer="mlp"),
    "paper-gaussian": partial(ours, recipe="paper", optimizer="gaussian"),
    "mixture-10": partial(mixture, components=10),
    "mixture-50": partial(mixture, components=50),
    "flow": flow,
}
