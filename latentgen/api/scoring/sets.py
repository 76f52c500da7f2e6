"""The comparison with the test split: each subject's samples and three yardsticks, all of one size."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from latentgen.api.scoring.inputs import Judging, Task
from latentgen.api.scoring.subjects import Generated, Subject
from latentgen.config import MIN_SCORED
from latentgen.errors import InputError
from latentgen.evaluation.classifier import Classification
from latentgen.evaluation.comparison import Scores, compare, gap_by_radius
from latentgen.evaluation.mixture import mixture_samples
from latentgen.evaluation.report import Gallery, Pictures
from latentgen.evaluation.scores import Copying, Overlap
from latentgen.labels import natural_order
from latentgen.workdir.dataset import Dataset

_MIXTURE_LATENTS = 10_000
_MIXTURE_BYTES = 1 << 27
# Latents that serve as their own features can have more.
_MOST_CLASSIFIED_FEATURES = 8192
_SAMPLES_SHOWN = 44
_PAIRS_SHOWN = 12
_LEAST_IN_CLASS = 10

Set = Subject | Literal["mixture", "reconstructions", "real", "unseen"]


class Compared:
    """The yardsticks are a Gaussian `mixture`, and the validation split, `real` and as `reconstructions`.

    Taking those two from another split than the reference gives them the same small-set bias as the samples.
    """

    def __init__(self, judging: Judging, subjects: Sequence[Subject], most: int, seed: int) -> None:
        self.judging = judging
        self.subjects = subjects
        self.names = labels.by_key if (labels := judging.cache.labels()) else {}
        dataset = self._divide(most)
        count = len(self.test)
        self.asked = [self.names[key] for key in self.test] if dataset.names else None
        self.reference = judging.of_images(Task("test images", count), self.test)
        own = {subject: subject.latents(count, self.asked) for subject in subjects}
        self.latents: dict[Set, Tensor] = {key: rows for key, rows in own.items() if rows is not None}
        self.latents["mixture"] = self._mixture(max(count, Generated.PROBES), seed)
        drawn = sum(map(len, self.latents.values()))
        self.latents["real"] = judging.latents(self.validation)
        self.latents["unseen"] = judging.latents([*self.test, *self.stand_ins])
        # Samples belong to no family.
        families = dataset.families([*self.validation, *self.test, *self.stand_ins])
        found = judging.nearest_training(
            torch.cat(list(self.latents.values())),
            self.train,
            (torch.cat([families.new_zeros(drawn), families]), dataset.families(self.train)),
        )
        sizes = [*map(len, self.latents.values())]
        self.distances, self.neighbours = (
            dict(zip(self.latents, column.split(sizes), strict=True)) for column in found
        )
        self.distances["reconstructions"] = self.distances["real"]
        self.features: dict[Set, Tensor] = {
            "real": judging.of_images(Task("validation images", count), self.validation),
            "reconstructions": judging.of_latents(Task("reconstructions", count), self.latents["real"]),
            "mixture": judging.of_latents(
                Task("the mixture's samples", count), self.latents["mixture"][:count]
            ),
        }
        for subject in subjects:
            self.features[subject] = torch.cat(list(subject.features(count, self.asked)))

    def scores(self, which: Set) -> Scores:
        return compare(self.features[which], self.reference, self.features["real"], self.copying(which))

    def copying(self, which: Set) -> Copying:
        if which not in self.distances:
            return Copying(math.nan, math.nan)
        return Copying.measure(self.distances[which], self.distances["unseen"])

    def by_class(self, subject: Subject) -> dict[str, dict[str, Any]]:
        """Any samples have a recall and a coverage of each class. The rest need a conditional generator."""
        samples = self.features[subject]
        overlap = Overlap.measure(samples, self.reference)
        test, real, unseen = map(self._rows, (self.test, self.validation, [*self.test, *self.stand_ins]))
        probes = self._rows([self.test[i % len(self.test)] for i in range(len(self.latents["mixture"]))])
        found: dict[str, dict[str, Any]] = {}
        for name in sorted(test, key=natural_order):
            rows = test[name]
            shares = {score: float(getattr(overlap, score)[rows].mean()) for score in ("recall", "coverage")}
            found[name] = {"held_out": len(rows), **shares}
            if subject.classes and min(len(rows), len(real[name])) >= _LEAST_IN_CLASS:
                distances = self.distances[subject][probes[name]], self.distances["unseen"][unseen[name]]
                others = self.features["real"][real[name][: len(rows)]]
                found[name] |= vars(
                    compare(samples[rows], self.reference[rows], others, Copying.measure(*distances))
                )
        return found

    def classification(self, subject: Subject) -> Classification | None:
        """The real images that teach the classifier are the validation split's, as many as the samples."""
        if not subject.classes or self.reference.shape[1] > _MOST_CLASSIFIED_FEATURES:
            return None
        tested, real = ([self.names[key] for key in keys] for keys in (self.test, self.validation))
        return Classification.measure(
            (self.features["real"], real), (self.features[subject], tested), (self.reference, tested)
        )

    def gaps(self) -> list[tuple[str, list[float]]]:
        test = self.latents["unseen"][: len(self.test)]
        shown = {key: rows for key, rows in self.latents.items() if key != "unseen"}
        return [
            (key if isinstance(key, str) else key.name, gap_by_radius(rows, test))
            for key, rows in shown.items()
        ]

    def pictures(self) -> Pictures:
        judging = self.judging
        if judging.features is None:
            return Pictures()
        pairs = []
        if not judging.imported:
            copies = judging.decoded(self.latents["real"][:_PAIRS_SHOWN])
            pairs = list(zip(judging.images(self.validation[:_PAIRS_SHOWN]), copies, strict=True))
        return Pictures([self._gallery(subject) for subject in self.subjects], pairs)

    def _gallery(self, subject: Subject) -> Gallery:
        samples = subject.pictures(_SAMPLES_SHOWN, self.asked)
        if subject not in self.distances:
            return Gallery(subject.name, samples, [])
        order = self.distances[subject][:_SAMPLES_SHOWN].argsort(stable=True).tolist()
        order = order if len(self.subjects) == 1 else order[:_PAIRS_SHOWN]
        keys = [self.train[self.neighbours[subject][index]] for index in order]
        nearest = zip(order, self.judging.images(keys), map(self.judging.name, keys), strict=True)
        return Gallery(subject.name, samples, [(samples[i][0], image, name) for i, image, name in nearest])

    def _divide(self, most: int) -> Dataset:
        """Choose held-out images that every subject could have made, and all that any may have learned."""
        work = self.judging.work
        classes = [set(subject.classes) for subject in self.subjects if subject.classes]
        dataset = Dataset.divided(work, conditional=bool(classes))
        self.train = dataset.of_classes(set().union(*classes)).train if classes else dataset.train
        if classes and len(classes) < len(self.subjects):
            self.train = sorted({*self.train, *self.judging.cache.selected("train")})
        dataset = dataset.of_classes(set.intersection(*classes)) if classes else dataset
        if (count := min(most, len(dataset.validation), len(dataset.test))) < MIN_SCORED:
            raise InputError(
                f"`eval` needs {MIN_SCORED} validation and {MIN_SCORED} test images"
                f"{' with the classes of this run' if classes else ''}, and there are "
                f"{len(dataset.validation)} and {len(dataset.test)}. "
                f"Add more, and run `{work.encode_command()}`."
            )
        # Training latents, each against other families, help a small test split to place its 1st percentile.
        self.stand_ins = self.train[: max(0, Generated.PROBES - count)]
        self.fitted = self.train[: min(_MIXTURE_LATENTS, _MIXTURE_BYTES // self.judging.cache.example_bytes)]
        if any(subject.run and not subject.run.holds_out() for subject in self.subjects):
            self.train = [*self.train, *dataset.test]
        self.validation = dataset.validation[:count]
        self.test = dataset.test[:count]
        return dataset

    def _mixture(self, count: int, seed: int) -> Tensor:
        judging = self.judging
        return judging.remembered(
            f"mixture {count} {seed}".encode() + b"".join(self.fitted),
            lambda: mixture_samples(judging.latents(self.fitted), count, seed),
        )

    def _rows(self, keys: Sequence[bytes]) -> defaultdict[str, list[int]]:
        rows = defaultdict(list)
        for row, key in enumerate(keys):
            if key in self.names:
                rows[self.names[key]].append(row)
        return rows
