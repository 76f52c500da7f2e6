import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import latentgen
from latentgen import InputError, LatentgenError
from latentgen.config import NetworkConfig
from latentgen.progress import Advance
from latentgen.runtime.device import Runtime
from latentgen.training.stages.match import MatchStage
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir


@pytest.fixture
def fit(small):
    return lambda **options: latentgen.fit(**{"steps": 30, "config": small, "device": "cpu", **options})


def weights(result):
    return (result.path / "generator.safetensors").read_bytes()


def log(result):
    records = map(json.loads, (result.path / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in record.items() if key != "seconds"} for record in records]


def import_latents(latents):
    np.save("z.npy", latents)
    latentgen.encode(latents="z.npy")


@pytest.mark.parametrize(
    ("recipe", "optimizer"),
    [
        ("tuned", "gnn"),
        ("tuned", "mlp"),
        ("tuned", "gaussian"),
        ("paper", "gnn"),
        ("paper", "mlp"),
        ("paper", "gaussian"),
    ],
)
def test_every_recipe_learns_two_clusters_that_a_gaussian_cannot(recipe, optimizer, fit, small):
    random = np.random.default_rng(0)
    import_latents(random.choice([-1, 1], (3000, 1)) + 0.15 * random.normal(size=(3000, 2)))
    config = replace(
        small,
        network=replace(small.network, batch=256),
        paper=replace(small.paper, learning_rate=3e-3, deviation=2.5),
        warm_start=replace(
            small.warm_start, solver_steps=2
        ),  # Or it would leave the CF stage nothing to gain.
    )
    done = fit(recipe=recipe, optimizer=optimizer, steps=700 if recipe == "tuned" else 300, config=config)
    assert done.kept == ("match" if recipe == "tuned" else "paper")
    along = latentgen.load("latentgen-work").latents(2000).mean(1)
    assert (along.abs() < 0.5).float().mean() < 0.15  # A Gaussian puts 38% there.
    assert (along > 0).float().mean() == pytest.approx(0.5, abs=0.08)


def test_the_cf_stage_is_kept_and_beats_the_warm_start(fit, small):
    """A solver of one step teaches the warm start the wrong ring. Only the CF stage sees the true one."""
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 3000)
    import_latents(np.stack([np.cos(angles), np.sin(angles)], 1))
    config = replace(small, warm_start=replace(small.warm_start, solver_steps=1))
    errors = {}
    for rate in (0.0, 1e-3):
        done = fit(steps=600, config=replace(config, match=replace(config.match, learning_rate=rate)))
        errors[rate] = (latentgen.load("latentgen-work").latents(2000).norm(dim=1) - 1).abs().mean()
    assert done.kept == "match"
    assert errors[1e-3] < 0.7 * errors[0]


@pytest.mark.parametrize(("recipe", "stop"), [("tuned", 5), ("tuned", 30), ("tuned", 55), ("paper", 20)])
def test_an_interrupted_run_resumes_to_the_same_bytes(encoded, fit, recipe, stop):
    whole, steps = fit(recipe=recipe, steps=60, name="whole"), []

    def interrupt(event):
        steps.append(isinstance(event, Advance))
        if sum(steps) == stop:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(recipe=recipe, steps=60, name="parts", progress=interrupt)
    resumed = fit(
        recipe=recipe, steps=60, name="parts", progress=lambda event: steps.append(isinstance(event, Advance))
    )
    assert sum(steps) == 60
    assert weights(resumed) == weights(whole)
    assert log(resumed) == log(whole)


def test_finished_runs_are_reused_and_never_replaced(encoded, fit):
    first = fit()
    original = weights(first)
    assert len(list((first.path / "previews").glob("*.png"))) > 1
    assert {record["stage"] for record in log(first)} == {"denoiser", "warm-start", "match"}
    other = fit(seed=1)
    assert (other.run, latentgen.info().latest) == ("run-2", "run-2")
    assert weights(other) != original
    assert (fit().trained, latentgen.info().latest) == (False, "run-1")
    assert fit(restart=True).run == "run-3"
    for options in ({"seed": 2}, {"restart": True}):
        with pytest.raises(InputError, match="never replaced"):
            fit(name="run-1", **options)
    assert weights(first) == original


def test_a_name_cannot_leave_the_work_folder(encoded, fit):
    with pytest.raises(InputError, match="--name"):
        fit(name="../out")


def test_a_time_limit_runs_every_stage(encoded, fit):
    assert {record["stage"] for record in log(fit(steps=None, time_limit="1s"))} == {
        "denoiser",
        "warm-start",
        "match",
    }


def test_the_callers_random_state_is_left_alone(encoded, fit):
    before = torch.get_rng_state()
    fit()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_latents_come_back_in_their_own_units(scale, fit):
    latents = scale * (np.random.default_rng(0).normal(size=(1000, 6)) + 5)
    latents[:, 0] = 7
    import_latents(latents)
    fit(steps=100)
    drawn = np.load(latentgen.sample(2000, latents=True).path)
    assert (drawn[:, 0] == 7).all()
    np.testing.assert_allclose(drawn.mean(0), latents.mean(0), atol=0.25 * scale)
    np.testing.assert_allclose(drawn.std(0), latents.std(0), atol=0.25 * scale)
    with pytest.raises(InputError, match="--latents"):
        latentgen.sample(1)


@pytest.mark.parametrize("start", [0, 1000, 2000])
def test_long_training_on_a_small_set_does_not_copy_it(fit, small, clothes, start):
    latents = clothes[start:, 2::4, 2::4].reshape(-1, 49).astype(np.float32)
    import_latents(latents[:150])
    fit(steps=1500, config=replace(small, network=NetworkConfig(width=128, blocks=2, batch=128)))
    train = Workdir(None).cache().latents("train")[:, 0]
    samples, unseen = latentgen.load("latentgen-work").latents(2000), torch.from_numpy(latents[150:])
    ours, theirs = (torch.cdist(points, train).amin(1) for points in (samples, unseen))
    assert ours.median() >= 0.9 * theirs.median()
    assert (ours < theirs.quantile(0.01)).float().mean() < 0.03


def test_two_writers_cannot_share_a_work_folder(trained, fit):
    with Workdir(None).lock():
        with pytest.raises(LatentgenError, match="Another latentgen command"):
            fit()
        assert latentgen.sample(1).count == 1


def test_heavy_tails_do_not_spoil_the_other_dimensions(fit):
    random = np.random.default_rng(0)
    import_latents(latents := np.stack([random.standard_cauchy(4000), random.uniform(-1, 1, 4000)], 1))
    fit(steps=500)
    drawn, shares = latentgen.load("latentgen-work").latents(4000), [0.1, 0.3, 0.5, 0.7, 0.9]
    np.testing.assert_allclose(
        np.quantile(drawn, shares, 0), np.quantile(latents, shares, 0), rtol=0.3, atol=0.2
    )


def test_a_cache_larger_than_the_memory_allowed_is_read_in_turns(small):
    np.savez("z.npz", latents=np.random.default_rng(0).normal(size=(1000, 1024)), labels=np.arange(1000) % 3)
    latentgen.encode(latents="z.npz")
    dataset = Dataset.open(Workdir(None), conditional=True)
    data = dataset.latents(Runtime.choose("cpu"), megabytes=1)
    assert data.train.latents.nbytes <= 1 << 20
    whole, seen = dataset.cache.gather(dataset.train)[:, 0], set()
    for number in range(data.windows.count, 0, -1):
        window = data.window(number)
        gaps, rows = torch.cdist(data.normaliser.restore(window.latents), whole).min(1)
        assert gaps.max() < 0.1
        assert [list(data.classes)[i] for i in window.labels] == [
            dataset.names[dataset.train[i]] for i in rows
        ]
        seen |= set(rows.tolist())
    assert len(seen) == len(whole)
    config = replace(small, resources=replace(small.resources, latent_megabytes=1))
    assert latentgen.fit(steps=500, config=config).steps > 200


def test_metrics_reach_tensorboard(encoded, fit):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = fit(tensorboard="logs")
    logged = events.EventAccumulator(f"logs/{result.run}").Reload().Scalars("Learning the latents/loss")
    assert [event.value for event in logged] == pytest.approx(
        [r["loss"] for r in log(result) if r["stage"] == "denoiser"]
    )


def test_a_run_that_ends_worse_than_a_gaussian_is_saved_and_exits_with_3(trained):
    rates = "".join(f"[{stage}]\nlearning_rate = 1\n" for stage in ("denoiser", "warm_start", "match"))
    Path("wild.toml").write_text(rates + "[network]\nwidth = 32\nbatch = 64\n")
    words = ["fit", "--steps", "300", "--optimizer", "gaussian", "--config", "wild.toml", "--quiet", "--json"]
    done = subprocess.run([sys.executable, "-m", "latentgen", *words], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["kept"]) == (3, "gaussian")
    assert "run-2 failed" in done.stderr
    assert latentgen.load(trained, name="run-2").sample(2).isfinite().all()
    assert latentgen.export().run == "run-1"


def test_a_last_stage_that_collapses_is_named_and_the_warm_start_is_kept(encoded, small, monkeypatch):
    monkeypatch.setattr(MatchStage, "conclude", lambda stage, step: stage.average.root.zero_())
    result = latentgen.fit(steps=30, config=small, optimizer="gaussian")
    assert result.kept == "warm-start"
    assert result.warnings[0].startswith("Kept the warm start: training collapsed")
