"""latentgen's variants and its peers, by name."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

import latentgen
from benchmarks.quality.peers import flow, maf, mixture
from benchmarks.quality.trial import Entry, Trial
from latentgen import cf
from latentgen.cf import KeptQueries, LabelQueries
from latentgen.training.stages.match import MatchStage

KeptQueries(2, 2)  # Imports torch_geometric, which no one contender should pay for.


def ours(trial: Trial, optimizer: str = "gnn", recipe: str = "tuned", **tables: dict) -> list[Entry]:
    """A run of `fit` in a copy of the work folder. A trial's first two stages are trained only once."""
    config = replace(
        trial.config, **{name: replace(getattr(trial.config, name), **keys) for name, keys in tables.items()}
    )
    alike = (
        recipe == "tuned"
        and config.match.share
        and (config.network, config.image) == (trial.config.network, trial.config.image)
    )
    shared = trial.stages if alike else {}
    settings = {"optimizer": optimizer, "recipe": recipe, "time_limit": trial.seconds, "seed": trial.seed}
    device, resumed = str(trial.runtime.device), bool(shared)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(trial.work.path, folder, ignore=shutil.ignore_patterns("runs"), dirs_exist_ok=True)
        (checkpoints := Path(folder, "runs", "trial", "checkpoints")).mkdir(parents=True)
        for name, data in shared.items():
            (checkpoints / name).write_bytes(data)

        def keep(event: object) -> None:
            trial.progress(event)
            if not shared and getattr(event, "task", None) == MatchStage.title:
                shared.update({file.name: file.read_bytes() for file in checkpoints.iterdir()})

        fitted = latentgen.fit(
            workdir=folder,
            name="trial",
            steps=trial.steps,
            config=config,
            device=device,
            conditional=bool(trial.labels),
            progress=keep,
            **settings,
        )
        latents = latentgen.load(folder, device=device).latents(
            trial.samples, trial.seed, classes=trial.labels
        )
    return [Entry(latents, trial.seconds if resumed and trial.seconds else fitted.seconds)]


def random_labels(trial: Trial, draw: Callable[[torch.Tensor], torch.Tensor]) -> list[Entry]:
    """CCF-GAN's Table 3: label queries that are drawn at each step, and not on a grid."""

    class Drawn(LabelQueries):
        def forward(self, generator: torch.Generator | None = None) -> torch.Tensor:
            return self.codes * draw(torch.empty_like(self.grid), generator=generator)

    with patch.object(cf, "LabelQueries", Drawn):
        return ccf(trial)


def untrained_graph(trial: Trial) -> list[Entry]:
    """The graph's fixed repulsion alone. Its network never learns, and so keeps its outputs at zero."""
    with patch.object(cf, "KeptQueries", partial(KeptQueries, learning_rate=0.0)):
        return ours(trial)


ccf = partial(ours, recipe="paper", optimizer="ncf")
CONTENDERS: dict[str, Callable[[Trial], list[Entry]]] = {
    "gnn": ours,
    "mlp": partial(ours, optimizer="mlp"),
    "ncf": partial(ours, optimizer="ncf"),
    "gnn-no-repulsion": partial(ours, match={"repulsion": 0.0}),
    "gnn-untrained": untrained_graph,
    "ascent": partial(ours, match={"steer": False}),
    "hybrid": partial(ours, network={"backbone": "hybrid"}),
    "unet": partial(ours, network={"backbone": "unet"}),
    "no-image-view": partial(ours, image={"view": False}),
    "gaussian": partial(ours, optimizer="gaussian"),
    "warm-start": partial(ours, match={"share": 0.0}),
    "paper-gnn": partial(ours, recipe="paper"),
    "paper-mlp": partial(ours, recipe="paper", optimizer="mlp"),
    "paper-gaussian": partial(ours, recipe="paper", optimizer="gaussian"),
    "paper-ncf": ccf,
    "ncf-k16": partial(ccf, cf={"queries": 16}),
    "ncf-k1024": partial(ccf, cf={"queries": 1024}),
    "ncf-classifier": partial(ccf, ncf={"classifier": True}),
    "ncf-reach-0.5": partial(ccf, cf={"label_reach": 0.5}),
    "ncf-reach-10": partial(ccf, cf={"label_reach": 10.0}),
    "ncf-uniform": partial(random_labels, draw=lambda x, generator: x.uniform_(-1, 1, generator=generator)),
    "ncf-normal": partial(random_labels, draw=torch.Tensor.normal_),
    "mixture-10": partial(mixture, components=10),
    "mixture-50": partial(mixture, components=50),
    "maf": maf,
    "flow": flow,
}
