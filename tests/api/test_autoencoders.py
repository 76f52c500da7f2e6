"""One contract for every autoencoder, on every device that is present."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import latentgen
from latentgen import InputError

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS")),
]
TWO_BLOCKS = {
    "block_out_channels": (8, 8),
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
    "norm_num_groups": 4,
}
CONFIGS = {
    "AutoencoderKL": TWO_BLOCKS,
    "VQModel": TWO_BLOCKS,
    "AutoencoderTiny": {
        "encoder_block_out_channels": (8, 8),
        "decoder_block_out_channels": (8, 8),
        "num_encoder_blocks": (1, 1),
        "num_decoder_blocks": (1, 1),
    },
}


def save_model(name, folder="model"):
    model = getattr(pytest.importorskip("diffusers"), name)(**CONFIGS[name])
    if name == "AutoencoderTiny":  # Its last layer works in [0, 1], where random weights give plain black.
        torch.nn.init.constant_(model.decoder.layers[-1].bias, 0.5)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["builtin", *CONFIGS])
def test_encode_fit_sample_export_and_reload(kind, device, photos, small, tmp_path):
    spec = kind if kind == "builtin" else save_model(kind)
    latentgen.encode(photos, autoencoder=spec, size="24x16", steps=20, config=small, device=device)
    shutil.rmtree("model", ignore_errors=True)
    latentgen.fit(steps=12, config=small, device=device)
    images = latentgen.load("latentgen-work", device=device).sample(3)
    assert images.shape == (3, 1, 16, 24)
    assert 0 <= images.min() < images.max() <= 1
    path = latentgen.export().path
    shutil.rmtree("latentgen-work")
    assert torch.equal(latentgen.load(path, device=device).sample(3), images)
    assert tmp_path.name.encode() not in path.read_bytes()


def test_the_real_sd_vae_reconstructs(clothes):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors")
    except OSError:
        pytest.skip("the model cannot be downloaded")
    np.save("few.npy", clothes[:4])
    result = latentgen.encode("few.npy", autoencoder="stabilityai/sd-vae-ft-mse")
    assert result.latent_shape == (4, 16, 16)
    assert result.psnr > 28


def test_a_pipelines_vae_is_found_and_a_bad_size_is_refused(photos):
    save_model("AutoencoderKL", "pipeline/vae")
    with pytest.raises(InputError, match="multiples of 2"):
        latentgen.encode(photos, autoencoder="pipeline", size=15)
    assert latentgen.encode(photos, autoencoder="pipeline", size=16).latent_shape == (4, 8, 8)


def test_a_local_autoencoder_is_known_by_its_weights(photos):
    latentgen.encode(photos, autoencoder=save_model("AutoencoderKL"), size=16)
    Path("model").rename("moved")
    assert latentgen.encode(photos, autoencoder="moved").encoded == 0
    with pytest.raises(InputError, match="before it changed"):
        latentgen.encode(photos, autoencoder=save_model("AutoencoderKL", "moved"))


def test_imported_latents_take_a_decoder_that_fits_them(small):
    np.save("right.npy", np.random.default_rng(0).normal(size=(100, 4, 4, 6)))
    np.save("wrong.npy", np.random.default_rng(0).normal(size=(100, 5, 4, 6)))
    with pytest.raises(InputError, match="cannot decode"):
        latentgen.encode(latents="wrong.npy", autoencoder=save_model("AutoencoderKL"))
    latentgen.encode(latents="right.npy", autoencoder="model")
    latentgen.fit(steps=6, config=small)
    assert latentgen.load("latentgen-work").sample(2).shape == (2, 3, 8, 12)


def test_another_work_folder_lends_its_autoencoder(encoded, photos):
    latentgen.encode(photos, autoencoder=encoded, workdir="second")
    assert (
        Path("second/autoencoder.safetensors").read_bytes()
        == (encoded / "autoencoder.safetensors").read_bytes()
    )


@pytest.mark.parametrize("spec", ["./missing", "photos", "timm:resnet18"])
def test_what_is_no_autoencoder_is_refused(photos, spec):
    pytest.importorskip("diffusers")
    with pytest.raises(InputError, match="--autoencoder"):
        latentgen.encode(photos, autoencoder=spec)
