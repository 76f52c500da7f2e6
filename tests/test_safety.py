"""Kills, full disks and damaged files lose nothing that was good."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import latentgen
from latentgen import InputError, LatentgenError
from latentgen.progress import Advance, Notice
from latentgen.training.stages.denoiser import DenoiserStage

SCRIPT = """
import os, random, signal, sys, threading, time
import numpy, torch, torch._dynamo, torch_geometric.nn
import latentgen
from latentgen.api import encode, export, fit
from latentgen.api.encoding import ingest
from latentgen.training import loop

loop._CHECKPOINT_SECONDS, ingest._BATCHES_IN_SHARD = 0.05, 1
torch.set_num_threads(1)

def attempt(command, folder, kill_after=None):
    common = {"workdir": folder, "config": "small.toml", "device": "cpu"}
    started = time.monotonic()
    if not (child := os.fork()):
        if command == "export":
            latentgen.export(f"{folder}.safetensors", workdir=folder)
        elif command == "encode":
            latentgen.encode("few.npy", steps=20, **common)
        else:
            latentgen.fit(steps=30, **common)
        os._exit(0)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0 or (kill_after is not None and status == -signal.SIGKILL), (command, status)
    return time.monotonic() - started

seconds = {command: attempt(command, "whole") for command in ("encode", "fit", "export")}
random.seed(0)
for trial in range(7):
    for command, whole in seconds.items():
        attempt(command, f"cut{trial}", whole * (trial + random.random()) / 7)
        attempt(command, f"cut{trial}")
"""


def test_21_kills_at_random_moments_give_the_same_sampler(clothes):
    np.save("few.npy", clothes[:300])
    Path("small.toml").write_text(
        "[autoencoder]\nwidth = 4\nlatent_size = 8\nbatch = 8\n"
        "[network]\nwidth = 16\nblocks = 1\nbatch = 16\n"
    )
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    files = [path.read_bytes() for path in Path().glob("*.safetensors")]
    assert (len(files), len(set(files))) == (8, 1)


def test_a_signal_saves_the_batches_encoded_so_far(encoded, clothes):
    np.save("more.npy", clothes[:500])

    def interrupt(event):
        if isinstance(event, Advance) and event.task == "Encoding" and event.count > 100:
            signal.raise_signal(signal.SIGINT)

    options = {"autoencoder": encoded, "workdir": "second", "device": "cpu"}
    with pytest.raises(KeyboardInterrupt):
        latentgen.encode("more.npy", progress=interrupt, **options)
    assert latentgen.encode("more.npy", **options).encoded == 500 - 128


def test_a_full_disk_names_the_file_and_keeps_finished_work(trained):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    before = latentgen.load(trained).sample(2)
    for words, file in (
        (["fit", "--steps", "9"], "denoiser.safetensors"),
        (["export"], "sampler.safetensors"),
    ):
        done = subprocess.run(
            [sys.executable, "-m", "latentgen", *words, "-q"],
            capture_output=True,
            text=True,
            preexec_fn=no_room,
        )
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
        assert file in done.stderr
    assert not [*Path().rglob("*.partial"), *Path().glob("*.safetensors")]
    assert torch.equal(latentgen.load(trained).sample(2), before)
    assert latentgen.fit(steps=9).trained


def test_a_read_only_folder_still_samples_and_refuses_to_train(trained):
    # Root ignores permissions unless it gives up that right.
    unprivileged = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", trained], check=True)
    sampled, fitted = (
        subprocess.run(
            [*unprivileged, sys.executable, "-m", "latentgen", word], capture_output=True, text=True
        )
        for word in ("sample", "fit")
    )
    subprocess.run(["chmod", "-R", "u+w", trained], check=True)
    assert (sampled.returncode, fitted.returncode) == (0, 1)
    assert f"Permission denied: {trained.resolve()}" in fitted.stderr


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-50], lambda data: data[:2000] + b"????" + data[2004:]]
)
def test_a_damaged_shard_is_named_and_only_it_is_encoded_again(encoded, photos, small, damage):
    options = {"autoencoder": encoded, "workdir": "second"}
    latentgen.encode(photos, limit=100, **options)
    latentgen.encode(photos, **options)
    shard = Path("second/cache/shard-000001.safetensors")
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=r"shard-000001.* is damaged.*latentgen encode"):
        latentgen.fit(workdir="second", steps=6, config=small)
    assert latentgen.encode(photos, **options).encoded == 20
    assert latentgen.fit(workdir="second", steps=6, config=small).trained


def test_a_damaged_checkpoint_costs_only_its_stage(encoded, small):
    def interrupt(event):
        if isinstance(event, Advance) and event.task.startswith("Matching"):
            raise KeyboardInterrupt

    whole = latentgen.fit(steps=30, config=small, name="whole", device="cpu")
    options = {"steps": 30, "config": small, "name": "parts", "device": "cpu"}
    with pytest.raises(KeyboardInterrupt):
        latentgen.fit(progress=interrupt, **options)
    path = encoded / "runs/parts/checkpoints/warm-start.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"????")
    with pytest.raises(InputError, match=r"warm-start\.safetensors is damaged"):
        latentgen.fit(**options)
    path.unlink()
    assert latentgen.fit(**options).validation_score == whole.validation_score


def test_a_failed_download_leaves_no_half_made_work(photos):
    environment = {
        **os.environ,
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": "empty-cache",
        "HF_HUB_CACHE": "empty-cache",
    }
    words = [
        sys.executable,
        "-m",
        "latentgen",
        "encode",
        "photos",
        "-q",
        "--autoencoder",
        "stabilityai/sd-vae-ft-mse",
    ]
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "network" in done.stderr
    assert latentgen.encode(photos, steps=2).images == 120


@pytest.mark.parametrize("bad_steps", [1, 1000])
def test_a_non_finite_loss_falls_back_and_is_never_exported(encoded, small, monkeypatch, bad_steps):
    loss, spoiled, events = DenoiserStage.loss, iter([torch.nan] * bad_steps), []
    monkeypatch.setattr(
        DenoiserStage,
        "loss",
        lambda self, stream, step: loss(self, stream, step) * (next(spoiled, 1) if step == 10 else 1),
    )
    if bad_steps == 1:
        latentgen.fit(steps=60, config=small, progress=events.append)
        assert any("back to step 10" in event.text for event in events if isinstance(event, Notice))
        assert latentgen.load(latentgen.export().path).sample(4).isfinite().all()
    else:
        with pytest.raises(LatentgenError, match="diverged"):
            latentgen.fit(steps=60, config=small)
        with pytest.raises(InputError, match="no trained generator"):
            latentgen.export()


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_shrinks_the_batch(trained, error):
    sampler = latentgen.load(trained, device="cpu", precision="fp32")
    expected = sampler.sample(40)

    def cramped(module, inputs):
        if len(inputs[0]) > 10:
            raise error

    sampler.decoder.decoder.register_forward_pre_hook(cramped)
    torch.testing.assert_close(sampler.sample(40), expected, atol=1e-5, rtol=0)
    assert sampler.decoder.batch_size() == 8
