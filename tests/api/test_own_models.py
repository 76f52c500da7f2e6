"""Autoencoders that users already have: classes with arguments, weights in halves, and pythae's folders."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import latentgen
from latentgen import InputError
from latentgen.workdir.folder import Workdir

MODEL = """
from torch import nn

class Model(nn.Module):
    def __init__(self, size, note="", head=False):
        super().__init__()
        self.encoder = nn.Conv2d(1, size, 2, 2)
        self.decoder = nn.ConvTranspose2d(size, 1, 2, 2)
        self.head = nn.Linear(1, 1) if head else None
"""
HALVES = {"encoder_weights": "encoder.pt", "decoder_weights": "decoder.pt"}


@pytest.fixture
def model():
    Path("model.py").write_text(MODEL)
    built = runpy.run_path("model.py")["Model"](3)
    for half in ("encoder", "decoder"):
        torch.save(getattr(built, half).state_dict(), f"{half}.pt")
    return built


def test_a_class_takes_arguments_and_a_file_for_each_half(model, photos, small):
    spec = "model.py:Model(3, note='a.py:b')"
    assert latentgen.encode(photos, autoencoder=spec, **HALVES).latent_shape == (3, 14, 14)
    assert "--decoder-weights" in Workdir(None).encode_command()
    latentgen.fit(steps=4, config=small, optimizer="gaussian")
    for opened in (
        latentgen.load("latentgen-work"),
        latentgen.load(latentgen.export().path, autoencoder=spec),
    ):
        for name, tensor in opened.decoder.model.state_dict().items():
            assert torch.equal(tensor.cpu(), model.state_dict()[name])


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("Model", {}, "missing a required argument: 'size'.*It takes: size, note, head"),
        ("Model(open('ran', 'w'))", {}, "must be plain values"),
        ("Model(size=3", {}, "must be plain values"),
        ("Model(3)", {"encoder_weights": "encoder.pt"}, "both --encoder-weights and --decoder-weights"),
        ("Model(4)", HALVES, "--encoder-weights encoder.pt is for another model"),
        ("Model(3, head=True)", HALVES, "such as head.weight"),
    ],
)
def test_wrong_arguments_and_files_are_refused(model, photos, spec, options, message):
    with pytest.raises(InputError, match=message):
        latentgen.encode(photos, autoencoder=f"model.py:{spec}", **options)
    assert not Path("ran").exists()


def save_as_pythae(name="VAEConfig"):
    """Its default VAE, under pythae's names."""
    layers = {
        "decoder.layers.0.0": nn.Linear(6, 512),
        "decoder.layers.1.0": nn.Linear(512, 784),
        "encoder.layers.0.0": nn.Linear(784, 512),
        "encoder.embedding": nn.Linear(512, 6),
        "encoder.log_var": nn.Linear(512, 6),
    }
    Path("saved").mkdir(exist_ok=True)
    state = {f"{at}.{key}": t for at, layer in layers.items() for key, t in layer.state_dict().items()}
    torch.save({"model_state_dict": state}, "saved/model.pt")
    Path("saved/model_config.json").write_text(
        json.dumps({"name": name, "input_dim": [1, 28, 28], "latent_dim": 6})
    )
    return list(layers.values())


def test_a_pythae_folder_loads_and_its_export_needs_no_code(photos, small):
    first, last, *_ = save_as_pythae()
    assert latentgen.encode(photos, autoencoder="saved").latent_shape == (6,)
    latentgen.fit(steps=4, config=small, optimizer="gaussian")
    sampler = latentgen.load(latentgen.export().path, precision="fp32")
    expected = last(first(sampler.latents(3)).relu()).sigmoid()
    torch.testing.assert_close(sampler.sample(3).flatten(1), expected, atol=1e-4, rtol=0)


def test_a_pythae_model_that_needs_its_pickle_is_refused_without_running_it(photos):
    save_as_pythae()
    Path("saved/decoder.pkl").write_bytes(b"cbuiltins\nopen\n(Vran\nVw\ntR.")
    with pytest.raises(InputError, match=r"never runs a pickle.*--weights saved.model\.pt"):
        latentgen.encode(photos, autoencoder="saved")
    assert not Path("ran").exists()
    save_as_pythae("VAE_IAF_Config")
    with pytest.raises(InputError, match="cannot rebuild pythae's VAE_IAF"):
        latentgen.encode(photos, autoencoder="saved")


def test_a_model_without_its_weights_gets_a_warning_in_the_result(model, photos):
    [warning] = latentgen.encode(photos, autoencoder="model.py:Model(3)").warnings
    assert "does not reproduce" in warning
