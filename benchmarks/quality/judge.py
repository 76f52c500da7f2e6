"""Scores latents by what they decode to, in the features of a network that no training used."""

import statistics
from functools import cached_property

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from latentgen import autoencoders
from latentgen.api.encoding.source import stored_images
from latentgen.autoencoders.timm import pretrained_model
from latentgen.config import DEFAULT_FEATURES
from latentgen.evaluation.features import Features, for_images
from latentgen.evaluation.scores import Copying, Overlap, frechet_distance, nearest_distance
from latentgen.images.pixels import to_bytes, to_signed
from latentgen.images.sheets import sheet_bytes
from latentgen.progress import silent
from latentgen.runtime.device import Runtime
from latentgen.workdir import trusted_code
from latentgen.workdir.folder import Workdir

REFERENCE = 2000
# For `decoded`. Training may use this network too, unless the images are tiny.
MODEL = "resnet18.a1_in1k"
SIDE = 64


class Judge:
    """Compares decoded samples with real images in DINOv2's features, held-out ones as far as they go.

    With `decoded`, it compares them with decoded held-out latents in resnet18's features. The autoencoder's
    own blur then cancels, which shows small differences between generators.

    The floor is the FD of as many other training images as there are samples. Excess is FD minus the floor.
    Conditional samples are to have the classes `labels`, which are those of the floor's images.
    """

    def __init__(
        self, work: Workdir, split: str, samples: int, runtime: Runtime, *, decoded: bool = False
    ) -> None:
        self.runtime = runtime
        self.decoder = runtime.place(trusted_code.unseal(work.autoencoder(encoder=False)))
        cache = work.ready_cache()
        self.train = cache.latents("train").flatten(0, 1)
        train = cache.selected("train")
        floor = train[:samples]
        reference = cache.selected(split)[:samples]
        self.samples = len(floor)
        self.held_out = cache.gather(reference)[:, 0]
        if decoded:
            self.network = for_images(pretrained_model(MODEL, "the judge"), SIDE, runtime)
            self.reference, self.real = (
                self.features(cache.gather(keys)[:, 0]) for keys in (reference, floor)
            )
        else:
            self.network = Features(DEFAULT_FEATURES, self.decoder.shape, runtime)
            reader = stored_images(work, silent)
            reference, pixels = reader.read(
                [*cache.selected(split), *train[samples:]][:REFERENCE], self.decoder.shape
            )
            floor, others = reader.read(floor, self.decoder.shape)
            self.reference, self.real = (
                torch.cat(
                    [self.network(part / 2 + 0.5) for part in to_signed(torch.from_numpy(images)).split(32)]
                )
                for images in (pixels, others)
            )
        names = labels.by_key if (labels := cache.labels()) else {}
        self.labels, self.truth = (
            np.array([names.get(key, "") for key in keys]) for keys in (floor, reference)
        )
        self.floor = frechet_distance(self.real, self.reference)

    def score(
        self, latents: Tensor, *, conditional: bool = False, train: Tensor | None = None
    ) -> dict[str, float]:
        """`train` holds the latents that the sampler saw, if it saw only some."""
        features = self.features(latents)
        return {
            **distances(features, self.reference, self.floor),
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
        batches = (autoencoders.decode(self.decoder, batch, self.runtime) for batch in latents.split(32))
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


def distances(features: Tensor, reference: Tensor, floor: float) -> dict[str, float]:
    """Precision, recall and coverage are between sets of one size, with 3 neighbours."""
    count = min(len(features), len(reference))
    overlap = Overlap.measure(features[:count], reference[:count], neighbours=3)
    shares = {name: float(getattr(overlap, name).mean()) for name in ("precision", "recall", "coverage")}
    return {"fd": (fd := frechet_distance(features, reference)), "excess": fd - floor, **shares}


def copying(samples: Tensor, unseen: Tensor, train: Tensor) -> Copying:
    return Copying.measure(nearest_distance(samples, train), nearest_distance(unseen, train))
