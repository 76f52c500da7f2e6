"""`fit --from`, and the stages that runs share."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import latentgen
from latentgen import InputError, storage
from latentgen.config import Config
from latentgen.progress import Advance, Notice

#: Each class lies along its own axis, so their means tell nothing.
AXES = {"up": 0, "across": 1, "deep": 2}


def import_lines(names, each=400):
    parts = [
        np.random.default_rng(AXES[n]).normal(size=(each, 3)) * (0.1 + np.eye(3)[AXES[n]]) for n in names
    ]
    np.savez("z.npz", latents=np.concatenate(parts), labels=np.repeat(names, each))
    return latentgen.encode(latents="z.npz")


def purity(name):
    variances = latentgen.load("latentgen-work").latents(400, classes=name).var(0)
    return variances[AXES[name]] / variances.sum()


def log(result, stage):
    records = map(json.loads, (result.path / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["stage"] == stage]


def notices(events):
    return " ".join(event.text for event in events if isinstance(event, Notice))


def test_a_run_goes_on_from_its_parents_weights_with_its_settings(small):
    import_lines(["up", "across"])
    parent = latentgen.fit(steps=300, optimizer="mlp", seed=3, conditional=True, config=small)
    before = (parent.path / "generator.safetensors").read_bytes()
    child = latentgen.fit(from_=parent.run, steps=9)
    assert (child.run, child.optimizer, child.seed, child.classes) == ("run-2", "mlp", 3, ["across", "up"])
    assert (child.steps, child.earlier_steps) == (9, parent.steps)
    first, last = (log(parent, "denoiser")[index]["validation_loss"] for index in (1, -1))
    assert log(child, "denoiser")[0]["validation_loss"] == pytest.approx(last, abs=(first - last) / 10)
    assert min(purity("up"), purity("across")) > 0.9
    assert not latentgen.fit(from_=parent.path, steps=9).trained
    assert (parent.path / "generator.safetensors").read_bytes() == before

    Path("more.toml").write_text("[cf]\nneighbours = 3\n")
    third = latentgen.fit(from_="run-2", optimizer="gaussian", config="more.toml")
    assert (third.steps, third.earlier_steps, third.optimizer) == (9, parent.steps + 9, "gaussian")
    cf = json.loads((third.path / "run.json").read_text())["config"]["cf"]
    assert (cf["queries"], cf["neighbours"]) == (small.cf.queries, 3)
    assert [run["from"] for run in latentgen.info().runs] == [None, "run-1", "run-2"]


def test_the_hint_after_adding_a_class_continues_the_run_and_learns_it(small):
    import_lines(["up", "across"])
    latentgen.fit(steps=300, conditional=True, config=small, optimizer="mlp")
    hint = import_lines(["up", "across", "deep"]).next
    assert hint == latentgen.info().next == "latentgen fit --from run-1"
    latentgen.fit(from_="run-1", steps=3)
    assert min(purity("up"), purity("across")) > 0.9 > purity("deep")
    subprocess.run([sys.executable, "-m", *shlex.split(hint)], check=True)
    assert min(map(purity, AXES)) > 0.9


def test_removed_images_are_not_carried_on_unasked(small):
    import_lines(["up", "across"])
    latentgen.fit(steps=9, config=small)
    assert "--from" not in import_lines(["up", "deep"]).next
    for parent in ("run-1", "run-2"):
        events = []
        latentgen.fit(from_=parent, progress=events.append)
        assert "no longer in use" in notices(events)


def test_the_hint_for_a_continued_run_means_that_very_run(small):
    import_lines(["up", "across"])
    latentgen.fit(steps=6, conditional=True, optimizer="mlp", seed=1, config=small)
    usual = replace(small, cf=Config().cf)
    latentgen.fit(from_="run-1", conditional=False, optimizer="gnn", seed=0, config=usual)
    words = shlex.split(import_lines(["up", "across"]).next)
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True, check=True)
    assert "run-2 is already trained" in done.stdout


@pytest.mark.parametrize("backbone", ["mlp", "hybrid", "unet"])
@pytest.mark.parametrize("conditional", [True, False])
def test_a_sampler_can_gain_or_lose_its_classes(backbone, conditional, small):
    random = np.random.default_rng(0)
    latents = random.choice([-1, 1], (200, 1, 1, 1)) + 0.3 * random.normal(size=(200, 2, 4, 4))
    np.savez("z.npz", latents=latents, labels=np.arange(200) % 2)
    latentgen.encode(latents="z.npz")
    network = replace(small.network, backbone=backbone, batch=16, blocks=1)
    options = {"optimizer": "gaussian", "config": replace(small, network=network)}
    latentgen.fit(steps=30, conditional=not conditional, **options)
    theirs = latentgen.load(latentgen.export().path).latents(20)
    latentgen.fit(from_="sampler.safetensors", steps=3, conditional=conditional, **options)
    assert bool((ours := latentgen.load("latentgen-work")).classes) == conditional
    assert (ours.latents(20) - theirs).std() < 0.2 * theirs.std()


def test_someone_elses_sampler_beats_a_cold_start_on_a_short_budget(small):
    def ring(count, radius):
        angles = np.random.default_rng(count).uniform(0, 2 * np.pi, count)
        np.save(f"{count}.npy", radius * np.stack([np.cos(angles), np.sin(angles)], 1))
        return f"{count}.npy"

    def error(**options):
        latentgen.fit(steps=90, config=small, **options)
        return (latentgen.load("latentgen-work").latents(1000).norm(dim=1) - 1.1).abs().mean()

    latentgen.encode(latents=ring(3000, 1), workdir="theirs")
    latentgen.fit(steps=600, config=small, workdir="theirs")
    latentgen.encode(latents=ring(300, 1.1))
    assert error(from_=latentgen.export(workdir="theirs", half=True).path) < 0.6 * error()


def test_a_sampler_must_share_the_autoencoder(trained, photos, small):
    path = latentgen.export(half=True).path
    assert not any("best" in name for name in storage.read_tensors(path, "sampler")[1])
    latentgen.encode(photos, workdir="same", autoencoder=trained)
    assert latentgen.fit(workdir="same", from_=path, steps=3).trained
    path = path.rename("moved.safetensors")
    assert not latentgen.fit(workdir="same", from_=path, steps=3).trained
    latentgen.encode(photos, workdir="other", steps=2, config=small)
    with pytest.raises(InputError, match="another autoencoder"):
        latentgen.fit(workdir="other", from_=path)
    np.save("z.npy", np.random.default_rng(0).normal(size=(100, 5)))
    latentgen.encode(latents="z.npy", workdir="bare")
    with pytest.raises(InputError, match=r"shape \(16,\), and those of bare are \(5,\)"):
        latentgen.fit(workdir="bare", from_=path)


def test_wrong_origins_are_named(trained, small):
    with pytest.raises(InputError, match="Finished runs: run-1"):
        latentgen.fit(from_="run-7")
    with pytest.raises(InputError, match="is a work folder"):
        latentgen.fit(from_=trained)
    with pytest.raises(InputError, match="run-1 has width = 32"):
        latentgen.fit(from_="run-1", config=replace(small, network=replace(small.network, width=64)))
    assert len(latentgen.info().runs) == 1


def test_another_optimizer_reuses_the_first_stages_and_ends_as_it_would_have(trained, small):
    def fit(**options):
        events = []
        done = latentgen.fit(
            steps=90, optimizer="mlp", config=small, device="cpu", progress=events.append, **options
        )
        tasks = {event.task for event in events if isinstance(event, Advance)}
        return done, len(tasks), notices(events)

    shared, stages, said = fit()
    assert stages == 1
    assert "Reusing the denoiser and the warm start of run-1" in said
    alone, stages, _ = fit(restart=True)
    assert stages == 3
    assert torch.equal(*(latentgen.load(trained, name=done.run).latents(4) for done in (shared, alone)))
    assert [len(log(shared, stage)) for stage in ("denoiser", "match")] == [
        len(log(alone, stage)) for stage in ("denoiser", "match")
    ]
