import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch

import latentgen
from latentgen import GateMissed, InputError, storage
from latentgen.networks.generator import Generator
from latentgen.progress import Advance
from latentgen.workdir.folder import Workdir


@pytest.fixture
def features(download):
    return download("timm/resnet18.a1_in1k")


def edit_generator(edit):
    path = Path("latentgen-work/runs/run-1/generator.safetensors")
    header, tensors = storage.read_tensors(path, "sampler")
    storage.write_tensors(
        path, "sampler", header, edit(header, {name: t.clone() for name, t in tensors.items()})
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_scores_report_and_a_quick_second_run(photos, small, features, tmp_path):
    for index, path in enumerate(sorted(photos.iterdir())):
        (folder := photos / ("<script>x", "plain")[index % 2]).mkdir(exist_ok=True)
        path.rename(folder / f"<u>{path.name}")
    latentgen.encode(photos, steps=30, config=small)
    latentgen.fit(steps=30, config=small)
    result, events = latentgen.evaluate(features=features), []
    assert result.real.fd < min(result.reconstructions.fd, result.fd)
    assert (result.limit, result.fid) == ("autoencoder", None)
    assert set(result.classes["plain"]) == {"held_out", "recall", "coverage"}
    page, first = Page(result.report), result.report.read_bytes()
    assert not page.tags & {"script", "u", "link"}
    assert len(page.links) > 100
    assert all(link.startswith("data:image/png") for link in page.links)
    assert all(text in page.text for text in ("<script>x", "plain/<u>", "contains training images"))
    assert latentgen.evaluate(features=features, progress=events.append) == result
    assert not [event for event in events if isinstance(event, Advance) and "Features" in event.task]
    assert result.report.read_bytes() == first
    shutil.rmtree(photos)
    with pytest.raises(InputError, match="not there"):
        latentgen.evaluate(features=features)


def test_a_sampler_that_replays_its_training_set_fails_the_copy_gate(trained, features, monkeypatch):
    options = {"n": 20, "features": features, "max_copy_rate": 0.03}
    latentgen.evaluate(**options)
    train = latentgen.load(trained).normaliser(Workdir(None).cache().latents("train")[:, 0])
    monkeypatch.setattr(
        Generator, "forward", lambda self, noise, labels: train[torch.randint(400, (len(noise),))]
    )
    with pytest.raises(GateMissed, match="--max-copy-rate") as missed:
        latentgen.evaluate(**options)
    assert (missed.value.exit_status, missed.value.result.limit) == (3, "data")
    assert missed.value.result.copy_rate == 1


def test_a_sampler_that_drops_half_the_classes_fails_the_recall_gate(small):
    labels = np.arange(3000) % 4
    np.savez(
        "z.npz",
        latents=np.random.default_rng(0).normal(size=(3000, 4)) + 9 * np.eye(4)[labels],
        labels=labels,
    )
    latentgen.encode(latents="z.npz")
    latentgen.fit(conditional=True, steps=500, config=small)
    sound = latentgen.evaluate(min_recall=0.7)
    assert all(scores["precision"] > 0.7 and "fd" in scores for scores in sound.classes.values())

    def merge(header, tensors):
        for name in ("generator.backbone.classes.weight", "generator.means"):
            tensors[name][2:] = tensors[name][:2]
        return tensors

    edit_generator(merge)
    done = subprocess.run(
        [sys.executable, "-m", "latentgen", "eval", "--min-recall", "0.7", "--json"], capture_output=True
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["ok"]) == (3, 3, False)
    assert sum(scores["recall"] < 0.1 for scores in result["classes"].values()) == 2


def test_a_percentage_is_not_taken_for_a_share():
    with pytest.raises(InputError, match=r"Write 3% as 0\.03"):
        latentgen.evaluate(max_copy_rate=3)
