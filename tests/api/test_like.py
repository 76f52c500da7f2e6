"""`sample --like`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import latentgen
from latentgen import InputError


def distance(images, target):
    return float((images - target).square().mean().sqrt())


def test_strength_runs_from_the_sample_itself_to_loose_relatives(conditional):
    sampler = latentgen.load(conditional)
    plain = sampler.sample(48)
    near = [distance(sampler.sample(24, like=17, strength=s), plain[17]) for s in (0, 0.2, 0.5, 1)]
    assert near[0] < 0.01
    assert near == sorted(near)
    assert near[-1] < distance(plain, plain[17])
    assert torch.equal(sampler.sample(3, like="17"), sampler.sample(9, like=17)[:3])


@pytest.mark.parametrize("exported", [False, True])
def test_a_picture_is_found_again_with_its_class(conditional, exported, root):
    data = np.load(root / "examples" / "fashion-mnist.npz")
    trouser = data["images"][data["labels"] == 1][-1]
    Image.fromarray(trouser).resize((90, 90)).convert("RGB").save("mine.jpg")
    model = latentgen.export().path if exported else conditional
    done = latentgen.sample(4, model=model, like="mine.jpg", strength=0.05, format="npy")
    assert (
        distance(torch.from_numpy(np.load("samples/000003.npy")[..., 0] / 255), torch.tensor(trouser / 255))
        < 0.15
    )
    assert {json.loads(line)["label"] for line in done.labels.read_text().splitlines()} == {"trouser"}
    with pytest.raises(InputError, match="--overwrite"):
        latentgen.sample(4, model=model, like=3, strength=0.05, format="npy")


def test_a_path_joins_its_ends_in_small_steps(conditional):
    sampler = latentgen.load(conditional)
    plain = sampler.sample(4, classes=["bag", "trouser"])
    path = sampler.sample(12, like=[0, 3], classes=["bag", "trouser"], interpolate=True)
    assert distance(path[[0, -1]], plain[[0, 3]]) < 0.01
    assert distance(path[1:], path[:-1]) < distance(plain[0], plain[3]) / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"like": "absent.png"}, "Cannot read --like absent.png: No such file"),
        ({"like": __file__}, "not an image"),
        ({"like": -1}, "count from 0"),
        ({"like": 1, "strength": 2}, "from 0 to 1"),
        ({"strength": 0.5}, "goes with --like"),
        ({"like": 1, "interpolate": True}, "second --like"),
        ({"like": [1, 2], "frames": 4}, "Drop --frames"),
    ],
)
def test_wrong_use_is_refused_before_anything_is_written(trained, options, message):
    with pytest.raises(InputError, match=message):
        latentgen.sample(**options)
    assert not Path("samples").exists()
