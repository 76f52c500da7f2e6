"""Training images do not come back, through samples, statistics or reports."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import latentgen
from latentgen import InputError
from latentgen.networks.backbones import MLP
from latentgen.networks.generator import Generator
from latentgen.networks.normaliser import Normaliser
from latentgen.runtime.device import Runtime
from latentgen.training.copies import CopyCheck
from latentgen.training.data import Examples, Latents
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir
from tests.pictures import burst, write

CPU = Runtime.choose("cpu", "fp32")


def write_bursts(subjects, frames=5):
    write({f"set/{i}-{k}.png": frame for i in range(subjects) for k, frame in enumerate(burst(i, frames))})


def test_bursts_share_a_split_and_count_once():
    write_bursts(60)
    result = latentgen.encode("set", steps=1)
    assert (result.duplicates, result.near_copies) == (0, 240)
    assert all(count % 5 == 0 for count in result.splits.values())
    data = Dataset.open(Workdir(None), conditional=False).latents(CPU)
    assert data.examples == result.splits["train"] // 5
    write({f"single/{i}.png": burst(i, 1)[0] for i in range(60)})
    assert latentgen.encode("single", steps=1, workdir="single.work").latent_shape == result.latent_shape


def test_many_frames_of_a_few_subjects_are_too_few_unless_said_to_be_distinct(small):
    write_bursts(20, 10)
    with pytest.raises(InputError, match=r"180 near-copies.*--distinct"):
        latentgen.encode("set", steps=1, config=small)
    assert latentgen.encode("set", steps=1, config=small, distinct=True).near_copies == 0


def jittered(centres, copies):
    return centres.repeat_interleave(copies, 0) + 0.1 * torch.randn(copies * len(centres), centres.shape[1])


def test_fits_check_sees_copies_among_near_copies_even_across_splits():
    centres = torch.randn(60, 32)
    splits = (Examples(jittered(centres, n), None, torch.arange(60).repeat_interleave(n)) for n in (5, 1))
    data = Latents.normalise(*splits)
    check = CopyCheck(data)
    assert check.measure(data.normaliser(jittered(centres, 9)), None).copy_rate > 0.9
    assert not check.violation(check.measure(data.normaliser(torch.randn(500, 32)), None))


def test_fits_check_sees_the_smallest_class_being_copied():
    labels = (torch.arange(1000) < 6).long()
    splits = Examples(torch.randn(1000, 32), labels), Examples(torch.randn(100, 32), labels[-100:])
    check = CopyCheck(data := Latents.normalise(*splits, {"common": 994, "rare": 6}))
    for rare, copies in ((jittered(data.train.latents[:6], 171), True), (torch.randn(1024, 32), False)):
        assert (
            bool(check.violation(check.measure(torch.randn(1024, 32), lambda _, rare=rare: rare))) == copies
        )


def test_evals_gate_sees_a_generator_that_returns_its_near_copies(small, monkeypatch):
    np.save("z.npy", jittered(centres := torch.randn(100, 32), 5))
    assert latentgen.encode(latents="z.npy").near_copies == 400
    latentgen.fit(steps=30, config=small)
    latentgen.evaluate(max_copy_rate=0.03)
    monkeypatch.setattr(
        "latentgen.sampling.sampler.Sampler.latent_batches",
        lambda _, n, draws: [jittered(centres, -(-n // 100))[:n]],
    )
    with pytest.raises(latentgen.GateMissed, match=r"copy rate 0.[789]"):
        latentgen.evaluate(max_copy_rate=0.03)


@pytest.mark.parametrize("labels", [None, torch.arange(200) % 2 * (torch.arange(200) >= 100)])
def test_a_long_burst_is_drawn_as_often_as_any_other_example(labels):
    rows = torch.arange(200)
    drawn = Examples(rows[:, None].float(), labels, rows.clamp(min=99)).draw(CPU.stream(0), 20_000).latents
    assert (drawn < 100).float().mean() == pytest.approx(0.01, abs=0.003)
    assert len(drawn[drawn < 100].unique()) > 70


def test_a_class_of_a_few_images_is_left_out_and_named(small):
    sizes = {"big": 200, "large": 200, "one": 1, "five": 5, "six": 6, "burst": 10}
    labels, latents = np.repeat(list(sizes), list(sizes.values())), torch.randn(sum(sizes.values()), 16)
    latents[-10:] = jittered(latents[-1:], 10)
    np.savez("z.npz", latents=latents, labels=labels)
    latentgen.encode(latents="z.npz")
    events = []
    result = latentgen.fit(conditional=True, steps=30, config=small, progress=events.append)
    assert (result.classes, result.left_out) == (["big", "large", "six"], {"burst": 10, "five": 5, "one": 1})
    assert "burst, five, one" in events[0].text
    sampler = latentgen.load(latentgen.export().path)
    assert sampler.classes["six"] == 6
    assert torch.cosine_similarity(sampler.generator.means[:, None], latents[400:], 2).max() < 0.9


def test_no_statistic_shows_an_outlier_or_a_few_members_of_a_class():
    latents, labels = torch.randn(400, 32), (torch.arange(400) < 3).long()
    latents[-1] *= 100
    generator = Generator.around(MLP(shape=(32,), width=8, blocks=1, classes=2), latents, labels)
    assert not generator.means[1].any()
    assert torch.linalg.eigvalsh(generator.root).max() < 1.5
    normaliser = Normaliser((32,))
    normaliser.fit(latents, each_dimension=False)
    assert torch.corrcoef(torch.stack([normaliser.tails[1], latents[-1].abs()]))[0, 1] < 0.6


def test_the_report_names_no_folder_of_this_machine(small, tmp_path):
    np.save("secret place.npy", torch.randn(300, 8))
    latentgen.encode(latents="secret place.npy", workdir=tmp_path / "work")
    for steps in (6, None):
        config = replace(small, network=replace(small.network, batch=8))
        latentgen.fit(steps=steps, config=config, workdir=tmp_path / "work")
        result = latentgen.evaluate(workdir=tmp_path / "work")
        assert str(tmp_path) in result.next
        assert tmp_path.name not in result.report.read_text()


def test_onnx_numbers_classes_as_info_lists_them(small):
    onnxruntime, labels = pytest.importorskip("onnxruntime"), np.arange(600) % 12
    np.savez("z.npz", latents=labels[:, None] + 0.1 * torch.randn(600, 2).numpy(), labels=labels)
    latentgen.encode(latents="z.npz")
    latentgen.fit(conditional=True, steps=30, config=small)
    session, names = onnxruntime.InferenceSession(latentgen.export("a.onnx").path), list(map(str, range(12)))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == names
    assert latentgen.info().classes == list(latentgen.load("latentgen-work").classes) == names
    drawn = session.run(None, {"noise": np.zeros((12, 2), "f4"), "labels": np.arange(12)})[0]
    np.testing.assert_allclose(drawn[:, 0], np.arange(12), atol=0.5)
