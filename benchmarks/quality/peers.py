"""What people would use otherwise. Each returns one entry for every way of sampling that it offers."""

import math
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.quality.trial import Entry, Trial
from latentgen.progress import silent
from latentgen.runtime.device import Runtime, Stream, seeded
from latentgen.training.data import Latents
from latentgen.training.loop import Trainer
from latentgen.training.optim.adam import adam
from latentgen.training.plan.generator import Job, plan_generator
from latentgen.training.recipes import Recipe
from latentgen.training.stages.contract import Stage
from latentgen.training.stages.denoiser import solve


def mixture(trial: Trial, components: int) -> list[Entry]:
    """Full covariances, as in pythae, until convergence or the time limit. One for each class, if any."""
    (data, labels), started = trial.data(Runtime.choose("cpu")), time.monotonic()
    rows, drawn = data.train.latents.flatten(1), torch.empty(trial.samples, math.prod(data.shape))
    parts = max(1, len(data.classes))
    for number in range(parts):
        own = rows if labels is None else rows[data.train.labels == number]
        places = torch.arange(trial.samples) if labels is None else (labels == number).nonzero()[:, 0]
        deadline = started + (trial.seconds or math.inf) * (number + 1) / parts
        model = GaussianMixture(
            components, max_iter=2, reg_covar=1e-3, random_state=trial.seed, warm_start=True
        )
        with warnings.catch_warnings(action="ignore"):
            while not model.fit(own.numpy()).converged_ and time.monotonic() < deadline:
                pass
            order = torch.randperm(len(places), generator=torch.Generator().manual_seed(trial.seed))
            drawn[places[order]] = torch.from_numpy(model.sample(len(places))[0]).float()
    return [Entry(data.normaliser.restore(drawn.view(-1, *data.shape)), time.monotonic() - started)]


def flow(trial: Trial) -> list[Entry]:
    """latentgen's own denoiser with all of the time."""
    runtime, started = trial.runtime, time.monotonic()
    data, labels = trial.data(runtime)
    # It is sized as it would be in a run whose first stage had this long.
    whole = trial.seconds and trial.seconds / trial.config.denoiser.share
    job = Job(data.shape, data.examples, runtime.tier, len(data.classes), seconds=whole)
    plan = plan_generator(job, trial.config)
    plan = replace(plan, stages={"denoiser": replace(plan.stages["denoiser"], steps=plan.steps)})
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(runtime, trial.seed, Path(folder), silent, trial.seconds, started)
        denoiser = Recipe(trainer, data, plan, trial.config).denoiser()
    seconds, noise = time.monotonic() - started, runtime.stream(trial.seed).normal(trial.samples, *data.shape)

    def draw(passes: int) -> Entry:
        parts = torch.arange(trial.samples).split(plan.batch)
        with runtime.autocast():
            solved = [
                solve(denoiser, noise[i], passes // 2, None if labels is None else labels[i]) for i in parts
            ]
        return Entry(data.normaliser.restore(torch.cat(solved)).cpu(), seconds, passes)

    return [draw(16), draw(50)]


def maf(trial: Trial) -> list[Entry]:
    """A masked autoregressive flow of pythae's default size: two blocks of three layers of 128."""
    runtime, started = trial.runtime, time.monotonic()
    data, _ = trial.data(runtime)
    with seeded(trial.seed, "maf"), tempfile.TemporaryDirectory() as folder:
        stage = _Maf(data, runtime.device)
        Trainer(runtime, trial.seed, Path(folder), silent, trial.seconds, started).train(stage, 20_000)
    seconds, size = time.monotonic() - started, math.prod(data.shape)
    drawn = stage.sample(runtime.stream(trial.seed).normal(trial.samples, size))
    return [Entry(data.normaliser.restore(drawn.view(-1, *data.shape)).cpu(), seconds, 2 * size)]


class _Made(nn.Module):
    """Each dimension's shift and log scale, from the dimensions before it."""

    def __init__(self, size: int, device: torch.device, hidden: int = 128) -> None:
        super().__init__()
        own, inner = (
            torch.arange(size, device=device),
            torch.linspace(0, size - 2, hidden, device=device).round(),
        )
        self.masks = [inner[:, None] >= own, *[inner[:, None] >= inner] * 2, own.repeat(2)[:, None] > inner]
        self.layers = nn.ModuleList(nn.Linear(*mask.T.shape, device=device) for mask in self.masks)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        for depth, (layer, mask) in enumerate(zip(self.layers, self.masks, strict=True)):
            rows = functional.linear(rows.relu() if depth else rows, layer.weight * mask, layer.bias)
        shift, scale = rows.float().chunk(2, 1)
        return shift, 4 * (scale / 4).tanh()


class _Maf(Stage):
    name = "maf"
    title = "MAF"
    max_gradient_norm = 1.0
    results = ("blocks",)

    def __init__(self, data: Latents, device: torch.device) -> None:
        super().__init__()
        self.data, self.blocks = data, nn.ModuleList(_Made(math.prod(data.shape), device) for _ in range(2))
        self.optimizers = [adam(self.parameters(), 2e-3, weight_decay=0.05)]

    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        rows, volume = self.data.train.draw(stream, 256).latents.flatten(1), 0
        for block in self.blocks:
            shift, scale = block(rows)
            rows, volume = ((rows - shift) * (-scale).exp()).flip(1), volume + scale.mean()
        return rows.square().mean() / 2 + volume

    @torch.no_grad()
    def sample(self, rows: Tensor) -> Tensor:
        for block in reversed(self.blocks):
            noise, rows = rows.flip(1), torch.zeros_like(rows)
            for index in range(rows.shape[1]):
                shift, scale = block(rows)
                rows[:, index] = shift[:, index] + noise[:, index] * scale[:, index].exp()
        return rows
