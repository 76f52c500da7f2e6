"""Autoencoders that the user's own code builds."""

import shutil
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import latentgen
from latentgen import InputError
from latentgen.workdir.folder import Workdir

TEMPLATE = """
from pathlib import Path
import torch
from torch.nn import functional

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))
        Path("ran").touch()

    def encode(self, x):
        side = x.shape[2] // 4 * 4
        mean = functional.pixel_unshuffle(x[:, :1, :side, :side], 4) * self.gain
        return {encoded}

    def decode(self, z):
        x = functional.pixel_shuffle(z / self.gain, 4)
        return {decoded}
"""
SPEC = "model.py:Model"


def write_model(encoded="mean", decoded="x"):
    Path("model.py").write_text(TEMPLATE.format(encoded=encoded, decoded=decoded))
    return SPEC


@pytest.mark.parametrize(
    "encoded",
    [
        "mean",
        "mean, torch.zeros_like(mean)",
        "mean + torch.randn_like(mean), mean, torch.zeros_like(mean)",
        "torch.distributions.Normal(mean, 1)",
        "{'embedding': mean, 'log_covariance': 0 * mean}",
    ],
)
def test_whatever_encode_returns_the_mean_is_cached(photos, clothes, encoded):
    assert latentgen.encode(photos, autoencoder=write_model(encoded)).psnr > 60
    images = functional.pixel_shuffle(Workdir(None).cache().latents("train")[:, 0], 4).flatten(1)
    assert torch.cdist(images, torch.from_numpy(clothes[:120]).flatten(1) / 127.5 - 1).amin(1).max() < 0.05


@pytest.mark.parametrize("decoded", ["x.clamp(0, 1)", "(x / 2 + 0.5).clamp(0, 1)", "x.clamp(0, 255).round()"])
def test_a_wrong_pixel_range_is_put_right(photos, decoded):
    assert latentgen.encode(photos, autoencoder=write_model(decoded=decoded)).psnr > 60


def test_a_stated_pixel_range_that_is_wrong_is_refused(photos):
    with pytest.raises(InputError, match=r"takes pixels in \[0, 1\]"):
        latentgen.encode(photos, autoencoder=write_model(decoded="x.clamp(0, 1)"), pixel_range="-1,1")
    assert latentgen.encode(photos, autoencoder=SPEC, pixel_range="0,1").psnr > 60


def test_a_model_that_overflows_in_bf16_runs_in_float32(photos):
    spec = write_model("mean + 1 / (functional.linear(torch.ones(2), torch.tensor([[1, 1e-3]])) - 1) * 0")
    assert latentgen.encode(photos, autoencoder=spec, precision="bf16", device="cpu").psnr > 60


def test_a_size_that_the_model_would_change_is_refused(photos):
    with pytest.raises(InputError, match="turns 30x30 into 28x28"):
        latentgen.encode(photos, autoencoder=write_model(), size=30)


def test_weights_are_loaded_whole_or_refused(photos):
    torch.save({"epoch": 3, "state_dict": {"module.gain": torch.tensor([5.0])}}, "good.pt")
    torch.save({"other": torch.ones(1)}, "other.pt")
    torch.save(torch.nn.Linear(1, 1), "pickled.pt")
    for file, message in (("other.pt", "lacks 1"), ("pickled.pt", "more than weights"), ("no.pt", "no file")):
        with pytest.raises(InputError, match=message):
            latentgen.encode(photos, autoencoder=write_model(), weights=file)
    latentgen.encode(photos, autoencoder=SPEC, weights="good.pt")
    assert Workdir(None).cache().latents("train").max() == 5
    with pytest.raises(InputError, match="another --autoencoder"):
        latentgen.encode(photos, autoencoder=SPEC)


def test_edited_code_is_never_mixed_with_the_old(photos):
    latentgen.encode(photos, autoencoder=write_model(), limit=60)
    with pytest.raises(InputError, match="another model"):
        latentgen.encode(photos, autoencoder=write_model("-mean", "-x"))


def test_no_file_makes_code_run(photos, small):
    latentgen.encode(photos, autoencoder=write_model())
    shutil.rmtree(".state")  # As on another machine.
    Path("ran").unlink()
    latentgen.fit(steps=6, config=small)
    path = latentgen.export().path
    assert latentgen.info(path).decoder == "local"
    latentgen.sample(2, latents=True)
    with pytest.raises(InputError, match="--autoencoder"):
        latentgen.sample(2)
    assert not Path("ran").exists()
    latentgen.sample(2, autoencoder=SPEC)
    latentgen.sample(3)
    with pytest.raises(InputError, match="--autoencoder"):
        latentgen.sample(2, model=path)
    assert latentgen.sample(3, model=path, autoencoder=SPEC).count == 3
