import json
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import latentgen
from latentgen import InputError
from latentgen.config import Config, DenoiserConfig, NetworkConfig
from latentgen.training.plan.devices import DEVICES
from latentgen.training.plan.generator import Job, plan_generator
from latentgen.training.views import VIEWS, Offer, PlainView

GRIDS = [(4, 32, 32), (4, 8, 8), (32, 8, 8), (16, 64, 48), (768, 16, 16)]


def parameters(*job, **budget):
    return plan_generator(Job(*job, **budget), Config()).architecture.parameters()


@given(st.sampled_from(GRIDS), st.sampled_from([40, 300, 3000, 10**7]), st.sampled_from(sorted(DEVICES)))
def test_two_days_buy_five_times_the_parameters_of_two_minutes(shape, examples, tier):
    short, long = (parameters(shape, examples, tier, seconds=seconds) for seconds in (120, 48 * 3600))
    assert 2.5e5 < short < long / 5 < 1.1e8 / 5


@pytest.mark.parametrize("shape", [(128,), (4, 32, 32)])
def test_width_depth_batch_and_steps_all_follow_the_budget(shape):
    plans = [plan_generator(Job(shape, 10**7, "cpu-bf16", seconds=s), Config()) for s in (60, 6000, 600_000)]
    for short, long in pairwise(plans):
        assert short.architecture.width < long.architecture.width
        assert short.batch <= long.batch
        assert short.steps < long.steps
    assert plans[0].architecture.blocks < plans[2].architecture.blocks
    assert plans[0].batch < plans[2].batch
    assert [plan.seconds for plan in plans] == pytest.approx([60, 6000, 600_000], rel=0.02)


def test_steps_and_data_size_the_network_too():
    shape = (4, 32, 32)
    assert parameters(shape, 10**5, "cpu", steps=10**6) > 5 * parameters(shape, 10**5, "cpu", steps=1000)
    assert parameters(shape, 10**6, "cuda-bf16") > 5 * parameters(shape, 1000, "cuda-bf16")
    assert parameters(shape, 10**7, "cuda-bf16", seconds=48 * 3600) == pytest.approx(1e8, rel=0.1)


@given(st.integers(3, 10**7), st.sampled_from([(2,), (128,), (5, 7), (4, 16, 16)]), st.booleans())
def test_the_stages_share_out_exactly_the_steps_asked_for(steps, shape, paper):
    plan = plan_generator(Job(shape, 5000, "cpu", steps=steps, paper=paper), Config())
    assert plan.steps == steps
    assert min(stage.steps for stage in plan.stages.values()) > 0


def test_a_backbone_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"shape \(8,\)\. Use one of: auto, mlp\."):
        plan_generator(Job((8,), 100, "cpu"), Config(network=NetworkConfig(backbone="unet")))


def test_a_dry_run_writes_nothing_and_shows_the_plan_that_the_run_stores(encoded, small):
    before = sorted(encoded.rglob("*"))
    planned = latentgen.fit(steps=20, config=small, dry_run=True)
    assert sorted(encoded.rglob("*")) == before
    assert (planned.steps, planned.run) == (20, None)
    done = latentgen.fit(steps=20, config=small)
    stored = json.loads((done.path / "run.json").read_text())["plan"]
    assert stored == {
        "network": planned.network,
        "views": planned.views,
        "seen_size": None,
        "stages": planned.stages,
    }
    generator = latentgen.load(encoded).generator
    assert planned.parameters == sum(weight.numel() for weight in generator.parameters())
    assert latentgen.fit(steps=20, config=small, dry_run=True).finished


def test_another_plan_is_another_run_but_an_unfinished_one_keeps_its_own(encoded, small, monkeypatch):
    def interrupt(event):
        raise KeyboardInterrupt

    fit = partial(latentgen.fit, steps=20, config=small, device="cpu")
    whole = fit(name="whole")
    with pytest.raises(KeyboardInterrupt):
        fit(name="parts", progress=interrupt)
    monkeypatch.setattr("latentgen.training.plan.generator._USUAL_PARAMETERS", 100)
    assert fit(name="parts").validation_score == whole.validation_score
    other = fit()
    assert other.run == "run-1"
    assert other.validation_score != whole.validation_score


def test_a_long_budget_on_a_small_set_stops_the_denoiser_before_it_memorises(small):
    def interrupt(event):
        if getattr(event, "task", "").startswith("Warm"):
            raise KeyboardInterrupt

    np.save("z.npy", np.random.default_rng(0).normal(size=(60, 16)))
    latentgen.encode(latents="z.npy")
    with pytest.raises(KeyboardInterrupt):
        latentgen.fit(
            time_limit="10h",
            config=replace(small, denoiser=DenoiserConfig(learning_rate=0.02)),
            progress=interrupt,
        )
    last = json.loads(Path("latentgen-work/runs/run-1/metrics.jsonl").read_text().splitlines()[-1])
    assert last["step"] <= 2048


def test_a_new_view_needs_only_its_entry(encoded, small, monkeypatch):
    class Dear(PlainView):
        @classmethod
        def offer(cls, situation):
            return Offer(8, 1e9)

        def tables(self, examples, stream):
            seen.append((len(examples), examples.latents.requires_grad))
            return super().tables(examples, stream)

    seen = []
    usual = latentgen.fit(steps=60, config=small, dry_run=True).stages["match"]["steps"]
    monkeypatch.setitem(VIEWS, "dear", Dear)
    plan = json.loads((latentgen.fit(steps=60, config=small).path / "run.json").read_text())["plan"]
    assert plan["views"]["dear"] == 8
    assert 0 < seen.count((8, True)) == plan["stages"]["match"]["steps"] < usual


@pytest.mark.parametrize("backbone", ["hybrid", "unet"])
def test_a_grid_backbone_learns_what_a_gaussian_cannot_and_exports(backbone, small):
    """Each pair of channels lies near (1, 1) or (-1, -1)."""
    random = np.random.default_rng(0)
    np.save("z.npy", random.choice([-1, 1], (600, 1, 6, 5)) + 0.2 * random.normal(size=(600, 2, 6, 5)))
    latentgen.encode(latents="z.npy")
    network = replace(small.network, backbone=backbone, batch=32, blocks=1)
    latentgen.fit(steps=250, config=replace(small, network=network))
    sampler = latentgen.load(latentgen.export().path)
    assert (
        sampler.generator.architecture.kind
        == latentgen.info("sampler.safetensors").generator["kind"]
        == backbone
    )
    assert (sampler.latents(500).mean(1).abs() < 0.5).float().mean() < 0.15  # A Gaussian puts 38% there.
    pytest.importorskip("onnxruntime")
    assert Path(latentgen.export("sampler.onnx").path).exists()
