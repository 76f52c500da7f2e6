import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import latentgen
from latentgen import InputError


def import_clusters(sizes, shape=(2,), names=None, workdir=None):
    """Class c lies around its own point of a circle, in the first two numbers of the latent."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    latents = 0.1 * np.random.default_rng(0).normal(size=(len(labels), np.prod(shape)))
    latents[:, :2] += (
        centres := np.exp(2j * np.pi * np.arange(len(sizes)) / len(sizes)).view(float).reshape(-1, 2)
    )[labels]
    np.savez(
        "z.npz",
        latents=latents.reshape(-1, *shape),
        labels=labels if names is None else np.array(names)[labels],
    )
    latentgen.encode(latents="z.npz", workdir=workdir)
    return torch.from_numpy(centres).float()


def errors(centres, count=300):
    """How far each sample is from its class's centre."""
    drawn = latentgen.load("latentgen-work").latents(count, classes=range(len(centres))).flatten(1)[:, :2]
    return (drawn - centres[torch.arange(count) % len(centres)]).norm(dim=1)


@pytest.mark.parametrize(
    ("recipe", "optimizer", "classifier"),
    [
        *(
            (recipe, name, False)
            for recipe in ("tuned", "paper")
            for name in ("gnn", "mlp", "gaussian", "ncf")
        ),
        ("paper", "ncf", True),
    ],
)
def test_every_recipe_learns_classes_that_have_equal_means(recipe, optimizer, classifier, small):
    """Each class lies along its own axis. A generator that holds only their means scores 0.5."""
    random, labels = np.random.default_rng(0), np.arange(2000) % 2
    np.savez("z.npz", latents=random.normal(size=(2000, 2)) * (0.1 + np.eye(2)[labels]), labels=labels)
    latentgen.encode(latents="z.npz")
    config = replace(
        small,
        paper=replace(small.paper, learning_rate=3e-3),
        ncf=replace(small.ncf, classifier=classifier, width=32),
    )
    done = latentgen.fit(conditional=True, recipe=recipe, optimizer=optimizer, steps=300, config=config)
    assert done.kept == ("match" if recipe == "tuned" else "paper")
    for axis in range(2):
        variances = latentgen.load("latentgen-work").latents(500, classes=axis).var(0)
        assert variances[axis] / variances.sum() > 0.9


@pytest.mark.parametrize(("sizes", "shape"), [([400] * 2, (2, 4, 4)), ([8] * 1000, (2,))])
def test_spatial_latents_and_a_thousand_classes(sizes, shape, small):
    centres = import_clusters(sizes, shape)
    latentgen.fit(conditional=True, steps=300 if len(sizes) == 2 else 1500, config=small)
    assert errors(centres, 1000).mean() < 0.4


def test_renaming_classes_changes_nothing_else(small):
    drawn = []
    for folder, names in (("first", ["a", "b", "c"]), ("second", ["z", "7", "m"])):
        import_clusters([100, 60, 40], names=names, workdir=folder)
        latentgen.fit(conditional=True, steps=30, config=small, workdir=folder)
        drawn.append(latentgen.load(folder).latents(9, classes=names))
    assert torch.equal(*drawn)


def test_unasked_classes_follow_the_data_and_a_rare_one_keeps_its_spread(small):
    import_clusters([3000, 1960, 50], shape=(8,))
    latentgen.fit(conditional=True, steps=600, config=small)
    result = latentgen.sample(4000, latents=True)
    labels = np.array([json.loads(line)["label"] for line in result.labels.read_text().splitlines()])
    assert [(labels == name).mean() for name in "012"] == pytest.approx([0.6, 0.39, 0.01], abs=0.025)
    assert np.load(result.path)[labels == "0", 0].mean() == pytest.approx(1, abs=0.1)
    assert latentgen.load("latentgen-work").latents(500, classes="2").std(0).min() > 0.06


def test_classes_travel_in_the_file_and_get_a_row_each(conditional):
    path = latentgen.export().path
    assert latentgen.info(path).classes == ["<b>pullover</b>", "bag", "sneaker", "trouser"]
    result = latentgen.sample(12, model=path, classes=["trouser", "bag"])
    assert Image.open("samples/000003.png").info["latentgen-class"] == "bag"
    sheet = np.asarray(Image.open(result.sheet))
    assert len(sheet) == 2 * 30 - 2
    assert np.array_equal(sheet[30:, -28:], Image.open("samples/000011.png"))
    edges = latentgen.load(path).sample(64, classes=["trouser", "bag"])[:, 0, 10:20, 3:7].mean((1, 2))
    assert edges[::2].mean() + 0.2 < edges[1::2].mean()  # Trousers are narrow.
    with pytest.raises(InputError, match="Did you mean sneaker"):
        latentgen.sample(1, "other", classes="Sneakers")


def test_interpolation_runs_from_one_class_to_another(conditional):
    latentgen.sample(9, classes=["trouser", "bag"], animation="path.gif", format="npy")
    frames = np.stack([np.load(f"samples/{index:06d}.npy")[..., 0] for index in range(9)]) / 255
    for frame, name in ((frames[0], "trouser"), (frames[8], "bag")):
        assert np.abs(frame - latentgen.load(conditional).sample(1, classes=name)[0, 0].numpy()).max() < 0.03
    assert np.abs(np.diff(frames, axis=0)).mean((1, 2)).max() < np.abs(frames[8] - frames[0]).mean() / 2
    assert Image.open("path.gif").n_frames == 16


def test_wrong_use_says_what_to_run(trained):
    with pytest.raises(InputError, match="latentgen fit --conditional"):
        latentgen.sample(classes="bag")
    with pytest.raises(InputError, match=r"no labels.*latentgen encode \S+clothes.npy --labels"):
        latentgen.fit(conditional=True)
    assert not Path("samples").exists()


def test_new_labels_start_a_new_run(small):
    runs = []
    for names in (["a", "b", "c"], ["a", "b", "c"], ["a", "b", "b"]):
        import_clusters([50] * 3, names=names)
        runs.append(latentgen.fit(conditional=True, steps=6, config=small).run)
    assert runs == ["run-1", "run-1", "run-2"]
