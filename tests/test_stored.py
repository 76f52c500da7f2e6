"""Files of format version 1 stay readable, and files with wrong headers are refused."""

import copy
import json
import resource
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import latentgen
from latentgen import InputError, storage
from latentgen.networks.backbones import KINDS
from latentgen.networks.generator import Generator
from latentgen.networks.normaliser import Normaliser
from latentgen.progress import Notice
from latentgen.runtime.device import Runtime
from latentgen.sampling.sampler import Sampler

FIXTURES = Path(__file__).with_name("format-1")
OPTIONS = {"config": FIXTURES / "settings.toml", "device": "cpu", "precision": "fp32"}


@pytest.mark.parametrize("name", ["work", "sampler.safetensors"])
def test_version_1_gives_the_images_that_it_gave(name):
    images = latentgen.load(FIXTURES / name, device="cpu", precision="fp32").sample(4, seed=7)
    np.testing.assert_allclose(images, np.load(FIXTURES / "seed-7.npy"), atol=1e-4)


@pytest.mark.parametrize("kind", ["spatial", "conditional", "timm"])
def test_each_kind_of_version_1_sampler_gives_the_images_that_it_gave(kind):
    images = latentgen.load(FIXTURES / f"{kind}.safetensors", device="cpu", precision="fp32").sample(
        4, seed=7
    )
    np.testing.assert_allclose(images, np.load(FIXTURES / f"{kind}-seed-7.npy"), atol=1e-4)


def test_a_version_1_work_folder_is_continued(clothes):
    shutil.copytree(FIXTURES / "work", "latentgen-work")
    np.save("clothes.npy", clothes[:100])
    assert latentgen.encode("clothes.npy").encoded == 0
    assert not latentgen.fit(steps=30, **OPTIONS).trained
    header, tensors = storage.read_tensors(latentgen.export().path, "sampler")
    assert b'\\"format\\": 1' in Path("sampler.safetensors").read_bytes()
    assert (
        storage.pack_tensors("sampler", header | {"format": 1}, tensors, summed=False)
        == (FIXTURES / "sampler.safetensors").read_bytes()
    )
    events = []
    assert latentgen.fit(steps=30, seed=1, progress=events.append, **OPTIONS).run == "run-2"
    assert "resuming at step" in next(event.text for event in events if isinstance(event, Notice))
    np.save("clothes.npy", clothes[:110])
    assert latentgen.encode("clothes.npy").encoded == 10


def test_version_1_classes_keep_their_samples_and_onnx_numbers_them_in_order():
    onnxruntime = pytest.importorskip("onnxruntime")
    drawn = latentgen.load(FIXTURES / "classes", name="whole", device="cpu").latents(8, seed=7)
    np.testing.assert_allclose(drawn, np.load(FIXTURES / "classes-seed-7.npy"), atol=1e-4)
    session = onnxruntime.InferenceSession(
        latentgen.export("a.onnx", workdir=FIXTURES / "classes", name="whole").path
    )
    found = session.run(None, {"noise": np.zeros((4, 4), "f4"), "labels": np.arange(4)})[0]
    np.testing.assert_allclose(found[:, 0], [0, 3, 6, 9], atol=1)


def test_a_version_1_run_that_holds_an_image_is_not_exported_and_its_advice_works():
    shutil.copytree(FIXTURES / "classes", "latentgen-work")
    assert len(latentgen.load("latentgen-work").latents(1, classes="4")) == 1
    with pytest.raises(InputError, match="Drop --from"):
        latentgen.fit(from_="lonely")
    with pytest.raises(InputError, match="gives them away: 4") as refusal:
        latentgen.export()
    subprocess.run([sys.executable, "-m", *shlex.split(str(refusal.value).split("`")[1])], check=True)
    assert latentgen.info(latentgen.export().path).classes == [*"0123"]


def test_a_sampler_with_zeroed_weights_is_refused(trained):
    data = bytearray((path := latentgen.export().path).read_bytes())
    data[-20_000:-16_000] = bytes(4000)
    path.write_bytes(data)
    with pytest.raises(InputError, match="wrong checksum"):
        latentgen.load(path)


def test_files_that_version_1_would_misread_have_version_2(trained):
    assert json.loads((trained / "latentgen.json").read_text())["format"] == 2
    assert b'\\"format\\": 2' in latentgen.export().path.read_bytes()


def test_an_unfinished_version_1_run_goes_on_with_its_own_network():
    """Today's plan would size it otherwise."""
    shutil.copytree(FIXTURES / "work", "latentgen-work")
    record = json.loads((path := Path("latentgen-work/runs/run-2/run.json")).read_text())
    record["config"] = {"network": {"width": 0, "blocks": 4}}
    path.write_text(json.dumps(record))
    events = []
    done = latentgen.fit(steps=30, seed=1, progress=events.append, **OPTIONS | {"config": None})
    assert not any("Learning the latents" in getattr(event, "task", "") for event in events)
    ours, theirs = (
        latentgen.load(path, name=name)
        for path, name in (("latentgen-work", done.run), (FIXTURES / "work", None))
    )
    assert (done.run, ours.generator.architecture) == ("run-2", theirs.generator.architecture)


def test_a_version_1_run_is_continued_without_its_denoiser():
    shutil.copytree(FIXTURES / "work", "latentgen-work")
    done = latentgen.fit(from_="run-1", device="cpu")
    assert (done.run, done.earlier_steps, done.trained) == ("run-3", 30, True)


def places(value, path=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        yield from places(inner, (*path, key)) if isinstance(inner, dict | list) else ()


def write_changed(path, value):
    header = inner = copy.deepcopy(HEADER)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    storage.write_tensors(Path("changed"), "sampler", header, TENSORS)


HEADER, TENSORS = storage.read_tensors(FIXTURES / "sampler.safetensors", "sampler")
ATOMS = st.sampled_from([None, True, -1, 0, 1, 3, 10**9, 10**30, 0.5, "", "timm", "diffusers"])


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([*places(HEADER), ("classes",)]),
    ATOMS | st.lists(ATOMS | st.lists(ATOMS, max_size=2), max_size=3),
)
def test_any_header_works_or_gets_a_clear_error(path, value):
    write_changed(path, value)
    try:
        assert latentgen.load("changed", device="cpu").sample(1).isfinite().all()
    except InputError as error:
        assert "changed" in str(error) or "decode" in str(error) or "autoencoder" in str(error)


@pytest.mark.parametrize("kind", KINDS)
def test_any_wrong_constant_of_a_backbone_is_refused_or_harmless(kind):
    shape = (2, 8, 8)
    sizes = replace(KINDS[kind].rung(shape, 1), width=8, blocks=1)
    Path("whole").write_bytes(
        Sampler(Generator(sizes, dense=False), Normaliser(shape), None, Runtime.choose("cpu"), {}).to_bytes()
    )
    header, tensors = storage.read_tensors(Path("whole"), "sampler")
    for key, value in product(header["generator"], [None, -1, 0, 1, 10**9, 0.5]):
        storage.write_tensors(
            Path("changed"), "sampler", header | {"generator": header["generator"] | {key: value}}, tensors
        )
        with suppress(InputError):
            assert latentgen.load("changed", device="cpu").latents(2).shape == (2, *shape), (key, value)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("generator", "blocks"), 10**9),
        (
            ("decoder",),
            {
                **HEADER["decoder"],
                "family": "diffusers",
                "config": {"class": "AutoencoderKL", "model": {"layers_per_block": 10**9}},
            },
        ),
        (
            ("decoder",),
            {
                **HEADER["decoder"],
                "family": "diffusers",
                "config": {"class": "AutoencoderKL", "model": {"block_out_channels": [1 << 20]}},
            },
        ),
    ],
)
def test_an_absurd_network_is_refused_under_a_memory_cap(path, value):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (120, 120))

    write_changed(path, value)
    words = [sys.executable, "-m", "latentgen", "sample", "--model", "changed", "--device", "cpu"]
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == 2
    assert "do not match its header" in done.stderr
