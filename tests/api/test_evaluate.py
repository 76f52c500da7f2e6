import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import latentgen
from latentgen import GateMissed, InputError, storage
from latentgen.api.encoding.source import stored_images
from latentgen.api.scoring import subjects, whole
from latentgen.evaluation.scores import frechet_distance
from latentgen.networks.generator import Generator
from latentgen.progress import Advance, Notice, silent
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


def rings(count=1500):
    """A work folder of latents that lie on two rings."""
    random = np.random.default_rng(0)
    angles = random.uniform(0, 2 * np.pi, (count, 2))
    np.save("z.npy", np.hstack([np.cos(angles), np.sin(angles)]) + 0.05 * random.normal(size=(count, 4)))
    latentgen.encode(latents="z.npy")


def test_the_whole_set_protocol_scores_as_many_samples_as_were_asked_for(small, monkeypatch):
    rings()
    latentgen.fit(steps=20, config=small)
    monkeypatch.setattr(subjects, "_CHUNK_BLOCKS", 4)
    monkeypatch.setattr(whole, "_PAIRED", 500)
    result = latentgen.evaluate(3001, reference="all", seed=5)
    everything = torch.from_numpy(np.load("z.npy"))
    expected = frechet_distance(latentgen.load("latentgen-work").latents(3001, 5), everything)
    assert result.fd == pytest.approx(expected, rel=1e-4)
    assert (result.count, result.reference_count, result.held_out, result.mixture) == (
        3001,
        1500,
        False,
        None,
    )
    assert result.protocol == "FD of 3,001 samples against all 1,500 latents, with no decoder"
    assert latentgen.info().runs[0]["score"]["protocol"] == result.protocol
    events = []
    assert latentgen.evaluate(3001, progress=events.append).count < 200
    assert any("--reference all" in event.text for event in events if isinstance(event, Notice))


def test_runs_and_other_tools_images_share_one_table(trained, small, features, clothes):
    latentgen.fit(steps=3, config=small, name="brief")
    written = latentgen.sample(32, "<i>theirs", name="run-1").path
    np.save("real.npy", clothes[1000:1100])
    words = "eval --name run-1 --name brief --images <i>theirs --images real.npy --json --features"
    done = subprocess.run([sys.executable, "-m", "latentgen", *words.split(), features], capture_output=True)
    result = json.loads(done.stdout)
    ours, brief, theirs, real = result["entries"]
    assert [entry["name"] for entry in result["entries"]] == ["run-1", "brief", "<i>theirs", "real.npy"]
    assert (result["count"], result["name"], result["next"]) == (32, "real.npy", None)
    assert theirs["fd"] == pytest.approx(ours["fd"], rel=1e-3)  # They are the same pictures.
    assert real["fd"] < min(ours["fd"], brief["fd"])
    page = Page(Path(result["report"]))
    assert "i" not in page.tags
    assert all(f"Samples of {name}" in page.text for name in ("run-1", "brief", "<i>theirs"))
    assert [run["score"]["fd"] for run in latentgen.info().runs] == [brief["fd"], ours["fd"]]

    (written / "cut.png").write_bytes((written / "000000.png").read_bytes()[:60])
    for path in written.glob("0*"):
        Image.fromarray(np.asarray(Image.open(path))).save(path)
    with pytest.raises(InputError, match=r"cannot read .*cut\.png"):
        latentgen.evaluate(images=written, features=features)


def test_images_need_no_run_and_their_copies_of_training_images_are_found(encoded, features, clothes):
    np.save("copies.npy", np.concatenate([clothes[:20]] * 2))
    with pytest.raises(GateMissed, match="copy rate") as missed:
        latentgen.evaluate(images="copies.npy", features=features, max_copy_rate=0.5)
    assert (missed.value.result.count, missed.value.result.run) == (40, None)


def test_a_loss_to_the_mixture_is_said_first(small):
    rings()
    latentgen.fit(steps=20, config=small, recipe="paper")

    def narrow(header, tensors):
        tensors["normaliser.scale"] *= 0.7
        return tensors

    edit_generator(narrow)
    result = latentgen.evaluate()
    assert result.verdict.startswith("run-1 loses to a plain Gaussian mixture")
    assert (result.beats_mixture, result.limit) == (False, "recipe")
    assert result.next == "latentgen fit --from run-1 --recipe tuned --optimizer gnn --steps 1500"


def test_deep_images_from_outside_get_the_sets_own_scale_of_brightness(small, features, clothes):
    Path("scans").mkdir()
    for index, image in enumerate(clothes[:120].astype(np.uint16)):
        Image.fromarray(image * (2 + index % 15)).save(f"scans/{index}.png")
    latentgen.encode("scans", steps=60, config=small)
    assert latentgen.evaluate(images="scans", reference="all", features=features).fd < 0.01
    latentgen.fit(steps=3, config=small)
    sampler = latentgen.load("latentgen-work")
    reader = stored_images(Workdir(None), silent)
    [key] = [key for key in reader.keys if reader.name(reader.indices(key)[0]).endswith("/0.png")]
    cached = sampler.decode(Workdir(None).cache().gather([key])[:, 0])
    assert (sampler.sample(1, like="scans/0.png", strength=0) - cached).abs().max() < 0.02
