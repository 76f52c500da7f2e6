"""Scores latents by what they decode to, in the features of a network that no training used."""

import timm
import torch
from torch import Tensor
from torch.nn import functional

from latentgen import autoencoders
from latentgen.api.workdir import Workdir
from latentgen.evaluation.scores import Copying, frechet_distance, nearest_distance, precision_recall
from latentgen.runtime import Runtime

MODEL, SIDE = "resnet18.a1_in1k", 64


class Judge:
    """Compares decoded samples with decoded held-out latents, so the autoencoder's own blur cancels.

    The floor is the FD of as many training latents as there are samples. Excess is FD minus the floor.
    """

    def __init__(self, work: Workdir, split: str, samples: int, runtime: Runtime) -> None:
        self.runtime, self.decoder = runtime, runtime.place(work.autoencoder(encoder=False))
        self.model = runtime.place(timm.create_model(MODEL, pretrained=True, num_classes=0).eval())
        cache = work.ready_cache()
        self.train = cache.latents("train").flatten(0, 1)
        self.samples = min(samples, len(self.train))
        held_out = cache.latents(split)[:samples, 0]
        self.reference, self.unseen = self.features(held_out), nearest_distance(held_out, self.train)
        self.floor = frechet_distance(self.features(self.train[: self.samples]), self.reference)

    def score(self, latents: Tensor) -> dict[str, float]:
        features = self.features(latents)
        precision, recall = precision_recall(features[: len(self.reference)], self.reference)
        copying = Copying.measure(nearest_distance(latents, self.train), self.unseen)
        excess = frechet_distance(features, self.reference) - self.floor
        return {"excess": excess, "precision": precision, "recall": recall, **vars(copying)}

    def images(self, latents: Tensor) -> Tensor:
        return autoencoders.decode(self.decoder, latents, self.runtime)

    @torch.no_grad()
    def features(self, latents: Tensor) -> Tensor:
        statistics = (self.model.pretrained_cfg[name] for name in ("mean", "std"))
        mean, deviation = (torch.tensor(v, device=self.runtime.device).view(3, 1, 1) for v in statistics)
        found = []
        for batch in latents.split(128):
            images = functional.interpolate(self.images(batch), SIDE, mode="bilinear", antialias=True)
            with self.runtime.autocast():
                pixels = ((images - mean) / deviation).contiguous(memory_format=torch.channels_last)
                found.append(self.model(pixels).float().cpu())
        return torch.cat(found)
