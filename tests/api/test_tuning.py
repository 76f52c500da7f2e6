"""`encode --tune-decoder`."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import latentgen
from latentgen import InputError
from latentgen.workdir.folder import Workdir


def tune(small, **options):
    return latentgen.encode(
        Workdir(None).settings().source, tune_decoder=True, config=small, device="cpu", **options
    )


def test_a_tuned_decoder_is_better_and_leaves_latents_runs_and_exports_valid(trained, small):
    kept = {
        path: path.read_bytes()
        for path in (*trained.glob("cache/shard-*"), trained / "autoencoder.safetensors")
    }
    exported = latentgen.export().path
    before = latentgen.load(exported)
    psnr = Workdir(None).settings().report["psnr"]
    done = tune(small, steps=400)
    assert (done.encoded, done.psnr > psnr + 0.2) == (0, True)
    assert all(path.read_bytes() == data for path, data in kept.items())
    assert not latentgen.fit(steps=90, config=small, device="cpu").trained
    after = latentgen.load(trained)
    assert torch.equal(after.latents(4), before.latents(4))
    assert not torch.allclose(after.sample(4), before.sample(4), atol=0.02)
    assert torch.equal(latentgen.load(latentgen.export("tuned.safetensors").path).sample(4), after.sample(4))
    assert latentgen.fit(from_=exported, config=small, dry_run=True).parameters

    (trained / "tuned-decoder.safetensors").unlink()
    assert torch.equal(latentgen.load(trained).sample(4), before.sample(4))


def test_an_interrupted_tuning_resumes(encoded, small):
    def interrupt(event):
        if getattr(event, "task", "").startswith("Training") and event.count == 5:
            signal.raise_signal(signal.SIGINT)

    shutil.copytree(encoded, "whole")
    tune(small, steps=12, workdir="whole")
    with pytest.raises(KeyboardInterrupt):
        tune(small, steps=12, progress=interrupt)
    assert not Workdir(None).decoder_version()
    tune(small, steps=12)
    assert Workdir(None).decoder_version() == Workdir("whole").decoder_version() != ""


def test_only_a_decoder_that_was_trained_here_is_tuned(photos):
    with pytest.raises(InputError, match="needs a work folder that `encode` has filled"):
        latentgen.encode(photos, tune_decoder=True)
    assert not Path("latentgen-work").exists()
    np.save("z.npy", np.random.default_rng(0).normal(size=(100, 4)))
    latentgen.encode(latents="z.npy")
    with pytest.raises(InputError, match="never changes"):
        latentgen.encode(latents="z.npy", tune_decoder=True)
