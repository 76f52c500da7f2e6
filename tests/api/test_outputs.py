"""A sample folder holds one set, hints repeat the user's options, and errors name their cause."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentgen
from latentgen import InputError, storage
from latentgen.workdir.folder import Workdir


def listed(path="samples-labels.jsonl"):
    return [json.loads(line)["file_name"] for line in Path(path).read_text().splitlines()]


def files():
    return sorted(path.name for path in Path("samples").iterdir())


@pytest.mark.parametrize("earlier", ["png", "jpg", "webp", "npy"])
def test_overwriting_leaves_one_set_and_the_users_files(conditional, earlier):
    latentgen.sample(30, format=earlier)
    Path(f"samples/000029.{earlier}").rename(f"samples/best.{earlier}")
    Image.new("L", (8, 8)).save("samples/000040.png")
    np.save("samples/000041.npy", np.zeros((28, 28, 1), np.uint8))
    latentgen.sample(3, seed=1, overwrite=True)
    assert files() == [*listed(), "000040.png", "000041.npy", f"best.{earlier}"]
    assert len(listed()) == 3


def test_a_users_file_is_never_replaced_by_a_sample(trained):
    Path("samples").mkdir()
    Image.new("L", (8, 8)).save("samples/000002.png")
    with pytest.raises(InputError, match="did not write"):
        latentgen.sample(4, overwrite=True)
    assert files() == ["000002.png"]


def test_only_a_wholly_untagged_set_is_replaced_on_its_sheets_word(trained):
    latentgen.sample(1)
    Image.new("L", (8, 8)).save("samples/000002.jpg")
    with pytest.raises(InputError, match="did not write"):
        latentgen.sample(4, format="jpg", overwrite=True)
    assert files() == ["000000.png", "000002.jpg"]
    Path("samples/000000.png").unlink()
    latentgen.sample(4, format="jpg", overwrite=True)
    assert Image.open("samples/000002.jpg").size == (28, 28)


def test_labels_of_an_earlier_set_go_with_it(conditional, small):
    for latents in (False, True):
        latentgen.sample(5, latents=latents)
    latentgen.fit(steps=6, config=small)
    for latents in (False, True):
        assert latentgen.sample(2, latents=latents, overwrite=True).labels is None
    assert not list(Path().rglob("*labels.jsonl"))


def test_a_smaller_request_leaves_the_larger_set_whole(conditional):
    sheet = latentgen.sample(30).sheet.read_bytes()
    assert latentgen.sample(3).sheet.read_bytes() == sheet
    assert listed() == files() == [f"{index:06d}.png" for index in range(30)]
    with pytest.raises(InputError, match="--overwrite"):
        latentgen.sample(3, format="jpg")


@pytest.mark.parametrize("latents", [False, True])
def test_more_than_the_disk_holds_is_refused_and_nothing_is_lost(trained, latents):
    latentgen.sample(2, latents=latents)
    before = files()
    with pytest.raises(InputError, match="MB free"):
        latentgen.sample(10**13, latents=latents, overwrite=True)
    assert files() == before


def test_a_killed_commands_partial_file_goes_and_a_living_ones_stays(trained):
    words = [sys.executable, "-m", "latentgen", "sample", "--latents", "-n", "3000000", "-q"]
    with subprocess.Popen(words) as job:
        try:
            while not any(path.stat().st_size for path in Path("samples").glob("*.partial")):
                assert job.poll() is None
                time.sleep(0.05)
            storage.remove_abandoned(Path("samples"))
            assert len(files()) == 1
        finally:
            job.kill()
    latentgen.sample(1)
    assert files() == ["000000.png"]


def test_hints_repeat_the_runs_options(small):
    labels = np.arange(400) % 2
    np.savez("z.npz", latents=np.random.default_rng(0).normal(size=(400, 4)), kind=labels)
    assert latentgen.encode(latents="z.npz", label_column="kind", limit=390).next == "latentgen fit"
    latentgen.fit(conditional=True, optimizer="mlp", recipe="paper", steps=6, seed=3, config=small)
    hint = latentgen.encode(latents="z.npz", limit=390).next
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(hint), "--json"], capture_output=True, check=True
    )
    assert (json.loads(done.stdout)["run"], json.loads(done.stdout)["trained"]) == ("run-1", False)
    assert (
        latentgen.evaluate().next == "latentgen fit --from run-1 --recipe tuned --optimizer gnn --steps 1500"
    )
    assert Workdir(None).encode_command().endswith("z.npz --label-column kind --limit 390")


def test_cut_labels_and_logs_block_nothing(small):
    np.savez("z.npz", latents=np.random.default_rng(0).normal(size=(200, 4)), labels=np.arange(200) % 2)
    latentgen.encode(latents="z.npz")
    log = latentgen.fit(conditional=True, steps=6, config=small).path / "metrics.jsonl"
    for path in (log, Path("latentgen-work/cache/labels.safetensors")):
        path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"labels.safetensors is damaged.*encode"):
        latentgen.fit(conditional=True)
    assert latentgen.encode(latents="z.npz").classes == {"0": 100, "1": 100}
    assert latentgen.evaluate().run == "run-1"


def test_sound_files_of_another_kind_are_not_called_damaged(trained, photos):
    pytest.importorskip("onnxruntime")
    latentgen.export("a.onnx")
    Path("model.py").write_text("def load(): ...")
    Path("lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0")
    for name, cause in (("a.onnx", "an ONNX graph"), ("lfs.safetensors", "Git LFS pointer")):
        for command in (latentgen.load, latentgen.info):
            with pytest.raises(InputError, match=cause):
                command(name)
    for name, cause in (("a.onnx", "an ONNX graph"), ("model.py", "names no function")):
        with pytest.raises(InputError, match=cause):
            latentgen.encode(photos, autoencoder=name, workdir="second")
    folder = latentgen.export(format="diffusers").path
    assert latentgen.info(folder).kind == "sampler"
    assert latentgen.load(folder).sample(2).equal(latentgen.load(trained).sample(2))
    with pytest.raises(InputError, match="has no encoder"):
        latentgen.encode(photos, autoencoder=folder, workdir="second")
