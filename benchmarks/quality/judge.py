"""Scores latents by what they decode to, in the features of a network that no training used."""

import statistics
from functools import cached_property

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from latentgen import autoencoders
from latentgen.autoencoders.timm import pretrained_model
from latentgen.evaluation.features import for_images
from latentgen.evaluation.scores import Copying, Overlap, frechet_distance, nearest_distance
from latentgen.images.pixels import to_bytes
from latentgen.images.sheets import sheet_bytes
from latentgen.runtime.device import Runtime
from latentgen.workdir import trusted_code
from latentgen.workdir.folder import Workdir

MODEL, SIDE = "resnet18.a1_in1k", 64


class Judge:
    """Compares decoded samples with decoded held-out latents, so the autoencoder's own blur cancels.

    The floor is the FD of as many training latents as there are samples. Excess is FD minus the floor.
    Conditional samples are to have the classes `labels`, which are those of the floor's latents.
    """

    def __init__(self, work: Workdir, split: str, samples: int, runtime: Runtime) -> None:
        self.runtime, self.decoder = (
            runtime,
            runtime.place(trusted_code.unseal(work.autoencoder(encoder=False))),
        )
        self.network = for_images(pretrained_model(MODEL, "the judge"), SIDE, runtime)
        cache = work.ready_cache()
        self.train = cache.latents("train").flatten(0, 1)
        floor, held_out = (cache.selected(name)[:samples] for name in ("train", split))
        names = labels.by_key if (labels := cache.labels()) else {}
        self.labels, self.truth = (
            np.array([names.get(key, "") for key in keys]) for keys in (floor, held_out)
        )
        self.samples, self.held_out = len(floor), cache.gather(held_out)[:, 0]
        self.reference, self.real = self.features(self.held_out), self.features(cache.gather(floor)[:, 0])
        self.floor = frechet_distance(self.real, self.reference)

    def score(
        self, latents: Tensor, *, conditional: bool = False, train: Tensor | None = None
    ) -> dict[str, float]:
        """`train` holds the latents that the sampler saw, if it saw only some."""
        features = self.features(latents)
        overlap = Overlap.measure(features[: len(self.reference)], self.reference, neighbours=3)
        return {
            "excess": frechet_distance(features, self.reference) - self.floor,
            "precision": float(overlap.precision.mean()),
            "recall": float(overlap.recall.mean()),
            **vars(copying(latents, self.held_out, self.train if train is None else train)),
            **(self._by_class(features) if conditional else {}),
        }

    def sheet(self, latents: Tensor, name: str, *, conditional: bool = False) -> bytes:
        """The first 64, or a row for each class."""
        if conditional:
            rows = [latents[self.labels == label][:12] for label in np.unique(self.labels)[:16]]
            latents = torch.cat([row[: min(map(len, rows))] for row in rows])
        images = to_bytes(
            autoencoders.decode(self.decoder, latents if conditional else latents[:64], self.runtime)
        )
        return sheet_bytes(images, name, columns=min(map(len, rows)) if conditional else 16)

    @torch.no_grad()
    def features(self, latents: Tensor) -> Tensor:
        batches = (autoencoders.decode(self.decoder, batch, self.runtime) for batch in latents.split(128))
        return torch.cat([self.network(images).float().cpu() for images in batches])

    @cached_property
    def accuracy(self) -> float:
        return self._classifier.score(self.reference, self.truth)

    @cached_property
    def _classifier(self) -> LogisticRegression:
        return LogisticRegression(C=0.03, max_iter=500).fit(self.real, self.labels)

    def _by_class(self, features: Tensor) -> dict[str, float]:
        def excess(label: str) -> float:
            rows, reference = self.labels == label, self.reference[self.truth == label]
            return frechet_distance(features[rows], reference) - frechet_distance(self.real[rows], reference)

        mean = statistics.mean(map(excess, np.unique(self.labels)))
        return {"class_excess": mean, "agreement": self._classifier.score(features, self.labels)}


def copying(samples: Tensor, unseen: Tensor, train: Tensor) -> Copying:
    return Copying.measure(nearest_distance(samples, train), nearest_distance(unseen, train))
