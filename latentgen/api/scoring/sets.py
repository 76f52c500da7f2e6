"""The sets that `eval` compares with the test split, all of one size."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from latentgen.api.scoring.inputs import Judging
from latentgen.config import MIN_SCORED
from latentgen.errors import InputError
from latentgen.evaluation.classifier import Classification
from latentgen.evaluation.comparison import Scores, compare, gap_by_radius
from latentgen.evaluation.mixture import mixture_samples
from latentgen.evaluation.report import Pictures
from latentgen.evaluation.scores import Copying, Overlap
from latentgen.labels import natural_order
from latentgen.workdir.dataset import Dataset

# Looking for copies needs no decoding, so a small held-out set need not mean few samples.
_PROBES = 2000
_MIXTURE_LATENTS, _MIXTURE_BYTES = 10_000, 1 << 27
# Latents that serve as their own features can have more.
_MOST_CLASSIFIED_FEATURES = 8192
_SAMPLES_SHOWN, _PAIRS_SHOWN, _LEAST_IN_CLASS = 44, 12, 10


class Compared:
    """Samples of the `generator` and a `mixture`, and the validation split, `real` and as `reconstructions`.

    Taking those two from another split than the reference gives them the same small-set bias as the samples.
    """

    def __init__(self, judging: Judging, most: int, seed: int, *, held_out: bool) -> None:
        self.judging, cache, sampler = judging, judging.cache, judging.sampler
        self.names = labels.by_key if (labels := cache.labels()) else {}
        dataset = Dataset.divided(judging.work, conditional=bool(sampler.classes))
        dataset = dataset.of_classes(sampler.classes) if sampler.classes else dataset
        self.train, validation, test = dataset.train, dataset.validation, dataset.test
        if (count := min(most, len(validation), len(test))) < MIN_SCORED:
            raise InputError(
                f"`eval` needs {MIN_SCORED} validation and {MIN_SCORED} test images"
                f"{' with the classes of this run' if sampler.classes else ''}, and there are "
                f"{len(validation)} and {len(test)}. Add more, and run `{judging.work.encode_command()}`."
            )
        if not held_out:  # Samples could be copies of those too.
            self.train = [*self.train, *test]
        self.validation, self.test, probes = validation[:count], test[:count], max(count, _PROBES)
        self.draws = sampler.draws(seed, [self.names[key] for key in self.test] if sampler.classes else None)
        fitted = self.train[: min(_MIXTURE_LATENTS, _MIXTURE_BYTES // cache.example_bytes)]
        # Training latents, each against other families, help a small test split to place its 1st percentile.
        self.stand_ins = self.train[: max(0, _PROBES - count)]
        self.reference = judging.of_images("Features of test images", self.test)
        self.latents = {
            "generator": torch.cat([batch.cpu() for batch in sampler.latent_batches(probes, self.draws)]),
            "mixture": judging.remembered(
                f"mixture {probes} {seed}".encode() + b"".join(fitted),
                lambda: mixture_samples(judging.latents(fitted), probes, seed),
            ),
            "real": judging.latents(self.validation),
            "unseen": judging.latents([*self.test, *self.stand_ins]),
        }
        # Samples belong to no family.
        families = [
            torch.zeros(2 * probes, dtype=torch.long),
            dataset.families([*self.validation, *self.test, *self.stand_ins]),
        ]
        nearest, places = judging.nearest_training(
            torch.cat(list(self.latents.values())),
            self.train,
            (torch.cat(families), dataset.families(self.train)),
        )
        self.neighbours = places[:probes]
        self.distances = dict(
            zip(self.latents, nearest.split([*map(len, self.latents.values())]), strict=True)
        )
        self.distances["reconstructions"] = self.distances["real"]
        self.features = {
            "real": judging.of_images("Features of validation images", self.validation),
            "reconstructions": judging.of_latents("Features of reconstructions", self.latents["real"]),
            "mixture": judging.of_latents(
                "Features of the mixture's samples", self.latents["mixture"][:count]
            ),
            "generator": judging.of_latents("Features of samples", self.latents["generator"][:count]),
        }

    def scores(self, name: str) -> Scores:
        copying = Copying.measure(self.distances[name], self.distances["unseen"])
        return compare(self.features[name], self.reference, self.features["real"], copying)

    def by_class(self) -> dict[str, dict[str, Any]]:
        """Any generator has a recall and a coverage of each class. The rest need one that takes classes."""
        samples, overlap = (
            self.features["generator"],
            Overlap.measure(self.features["generator"], self.reference),
        )
        test, real, unseen = map(self._rows, (self.test, self.validation, [*self.test, *self.stand_ins]))
        probes = self._rows([self.test[i % len(self.test)] for i in range(len(self.latents["generator"]))])
        found: dict[str, dict[str, Any]] = {}
        for name in sorted(test, key=natural_order):
            rows = test[name]
            shares = {score: float(getattr(overlap, score)[rows].mean()) for score in ("recall", "coverage")}
            found[name] = {"held_out": len(rows), **shares}
            if self.judging.sampler.classes and min(len(rows), len(real[name])) >= _LEAST_IN_CLASS:
                distances = self.distances["generator"][probes[name]], self.distances["unseen"][unseen[name]]
                others = self.features["real"][real[name][: len(rows)]]
                found[name] |= vars(
                    compare(samples[rows], self.reference[rows], others, Copying.measure(*distances))
                )
        return found

    def classification(self) -> Classification | None:
        """The real images that teach the classifier are the validation split's, as many as the samples."""
        if not self.judging.sampler.classes or self.reference.shape[1] > _MOST_CLASSIFIED_FEATURES:
            return None
        tested, real = ([self.names[key] for key in keys] for keys in (self.test, self.validation))
        return Classification.measure(
            (self.features["real"], real), (self.features["generator"], tested), (self.reference, tested)
        )

    def gaps(self) -> dict[str, list[float]]:
        test = self.latents["unseen"][: len(self.test)]
        return {name: gap_by_radius(self.latents[name], test) for name in ("generator", "mixture", "real")}

    def pictures(self) -> Pictures:
        if (judging := self.judging).features is None:
            return Pictures()
        samples = judging.decoded(self.latents["generator"][:_SAMPLES_SHOWN])
        order = self.distances["generator"][:_SAMPLES_SHOWN].argsort(stable=True).tolist()
        keys, held_out = [self.train[self.neighbours[i]] for i in order], self.validation[:_PAIRS_SHOWN]
        images, pairs = judging.images([*keys, *held_out]), []
        if not judging.imported:
            copies = judging.decoded(self.latents["real"][:_PAIRS_SHOWN])
            pairs = list(zip(images[len(keys) :], copies, strict=True))
        return Pictures(
            [(image, self.draws.name(index)) for index, image in enumerate(samples)],
            pairs,
            list(zip(samples[order], images, map(judging.name, keys), strict=False)),
        )

    def _rows(self, keys: Sequence[bytes]) -> defaultdict[str, list[int]]:
        rows = defaultdict(list)
        for row, key in enumerate(keys):
            if key in self.names:
                rows[self.names[key]].append(row)
        return rows
