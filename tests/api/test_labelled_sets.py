"""Making a labelled set for a classifier."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.datasets import ImageFolder

import latentgen
from latentgen import InputError
from latentgen.api.sampling.layout import folder_names
from latentgen.evaluation.classifier import Classification
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir


def files():
    return sorted(path.as_posix() for path in Path("samples").rglob("*"))


def test_image_folder_reads_the_classes(conditional):
    done = latentgen.sample(per_class=3, folders=True)
    folder = ImageFolder("samples")
    assert folder.classes == ["b_pullover__b_", "bag", "sneaker", "trouser"]
    assert Counter(folder.targets) == dict.fromkeys(range(4), 3)
    listed = [json.loads(line) for line in done.labels.read_text().splitlines()]
    assert all(Path("samples", row["file_name"]).is_file() for row in listed)
    assert {row["label"] for row in listed if row["file_name"].startswith("b_")} == {"<b>pullover</b>"}
    assert latentgen.sample(per_class=4, folders=True).count == len(ImageFolder("samples")) == 16


def test_another_set_replaces_the_class_folders_and_no_others(conditional):
    latentgen.sample(per_class=2, folders=True)
    Path("samples/keep").mkdir()
    next(Path("samples/bag").iterdir()).rename("samples/keep/000001.png")
    with pytest.raises(InputError, match="--overwrite"):
        latentgen.sample(per_class=2)
    latentgen.sample(per_class=1, classes="bag", overwrite=True)
    assert files() == ["samples/000000.png", "samples/keep", "samples/keep/000001.png"]


def test_folder_names_are_safe_and_distinct():
    classes = [
        "../up",
        "a/b",
        "a_b",
        "A_B",
        "CON",
        "nul.txt",
        ".",
        "train",
        "toy train 2",
        "trainer",
        "é" * 200,
    ]
    assert list(map(folder_names(classes).get, classes)) == [
        *("up", "a_b-3", "a_b-2", "A_B", "CON_", "nul_.txt", "class"),
        *("Train", "toy Train 2", "trainer", "é" * 50),
    ]


def test_wrong_use_is_refused(conditional, _prepared):
    for options, message in (
        ({"n": 5, "per_class": 2}, "Drop -n"),
        ({"folders": True, "latents": True}, "Drop --folders"),
        ({"per_class": 2, "workdir": _prepared / "trained"}, "fit --conditional"),
    ):
        with pytest.raises(InputError, match=message):
            latentgen.sample(**options)


def test_the_classifier_tells_right_classes_from_wrong_ones():
    names = ["a", "b", "c"] * 50
    real, test, right = (4 * torch.eye(3, 8).repeat(50, 1) + torch.randn(150, 8) for _ in range(3))
    good = Classification.measure((real, names), (right, names), (test, names))
    bad = Classification.measure((real, names), (right.roll(1, 0), names), (test, names))
    assert min(vars(good).values()) > 0.95
    assert (bad.real, max(bad.agreement, bad.generated) < 0.05, bad.both < 0.7) == (good.real, True, True)


def import_classes(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    latents = np.random.default_rng(0).normal(size=(len(labels), 8)) + 6 * np.eye(8)[labels]
    np.savez("z.npz", latents=latents, labels=labels)
    return latentgen.encode(latents="z.npz")


def test_a_rare_class_trains_on_all_its_images():
    import_classes([300, 300, 9, 30])
    sizes = Dataset.open(Workdir(None), conditional=True).classes()
    assert (sizes["2"], sizes["3"], sizes["0"] < 270) == (9, 30, True)


def test_all_images_trains_on_the_test_split_and_eval_says_so(small):
    splits = import_classes([200, 200]).splits
    options = {"conditional": True, "steps": 30, "config": small, "optimizer": "gaussian"}
    latentgen.fit(**options)
    scores = latentgen.evaluate()
    assert (scores.held_out, scores.classification.agreement > 0.9) == (True, True)
    last = latentgen.fit(all_images=True, **options)
    assert sum(latentgen.load("latentgen-work").classes.values()) == splits["train"] + splits["test"]
    assert "--all-images" in latentgen.encode(latents="z.npz").next
    latentgen.fit(from_=last.run, steps=6)
    scores = latentgen.evaluate()
    assert not scores.held_out
    assert "not held out" in scores.report.read_text()
    assert 0.5 < scores.real.novelty < 2
    latentgen.fit(from_=latentgen.export().path, steps=6, conditional=True)
    assert not latentgen.evaluate().held_out
