"""One contract for every autoencoder, on every device that is present."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import latentgen
from latentgen import InputError
from latentgen.workdir.folder import Workdir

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
FILM = {"base_dim": 4, "z_dim": 4, "dim_mult": [1, 1], "num_res_blocks": 1, "temperal_downsample": [True]}
CONFIGS = {
    "AutoencoderKL": TWO_BLOCKS,
    "VQModel": TWO_BLOCKS,
    "AutoencoderKLFlux2": {**TWO_BLOCKS, "latent_channels": 4},
    "AsymmetricAutoencoderKL": {
        **{key: value for key, value in TWO_BLOCKS.items() if key != "block_out_channels"},
        "down_block_out_channels": (8, 8),
        "up_block_out_channels": (8, 8),
    },
    "AutoencoderDC": {
        "latent_channels": 4,
        "attention_head_dim": 4,
        **{
            f"{half}_{key}": value
            for half in ("encoder", "decoder")
            for key, value in {
                "block_types": ("ResBlock", "EfficientViTBlock"),
                "block_out_channels": (8, 8),
                "layers_per_block": (1, 1),
                "qkv_multiscales": ((), (5,)),
            }.items()
        },
    },
    "AutoencoderRAE": {
        "encoder_hidden_size": 64,
        "encoder_num_hidden_layers": 1,
        "encoder_input_size": 56,
        "patch_size": 4,
        "decoder_hidden_size": 16,
        "decoder_num_hidden_layers": 1,
        "decoder_num_attention_heads": 2,
        "decoder_intermediate_size": 16,
    },
    "AutoencoderKLWan": FILM,
    "AutoencoderKLQwenImage": FILM,
    "AutoencoderKLHunyuanImage": {
        "in_channels": 3,
        "out_channels": 3,
        "latent_channels": 4,
        "block_out_channels": (32, 32),
        "layers_per_block": 1,
        "spatial_compression_ratio": 2,
        "sample_size": 32,
    },
    "AutoencoderKLKVAE": {
        "channels": 32,
        "ch_mult": (1, 1),
        "num_enc_blocks": 1,
        "num_dec_blocks": 1,
        "z_channels": 4,
    },
    "ConsistencyDecoderVAE": {
        "encoder_block_out_channels": (8, 8),
        "encoder_down_block_types": TWO_BLOCKS["down_block_types"],
        "encoder_norm_num_groups": 4,
        "decoder_block_out_channels": (8, 8),
        "decoder_down_block_types": ("ResnetDownsampleBlock2D",) * 2,
        "decoder_up_block_types": ("ResnetUpsampleBlock2D",) * 2,
        "decoder_layers_per_block": 1,
        "decoder_norm_num_groups": 4,
    },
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


def save_timm(name):
    timm = pytest.importorskip("timm")
    timm.models._hub.save_for_hf(timm.create_model(name), "model", safe_serialization=True)
    return "timm:local-dir:model"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["builtin", "grid", "resnet10t", "test_vit", "local", *CONFIGS])
def test_encode_fit_sample_export_and_reload(kind, device, photos, small, tmp_path, root):
    code = f"{root}/examples/own_autoencoder.py:load" if kind == "local" else None
    size = {"AutoencoderRAE": (16, 16), "local": (28, 28)}.get(kind, (24, 16))
    if kind in ("grid", "resnet10t"):
        small = replace(small, autoencoder=replace(small.autoencoder, latent_size=0, latent_channels=4))
    spec = (
        save_model(kind)
        if kind in CONFIGS
        else code or ("builtin" if kind in ("builtin", "grid") else save_timm(kind))
    )
    latentgen.encode(photos, autoencoder=spec, size=size, steps=20, config=small, device=device)
    shutil.rmtree("model", ignore_errors=True)
    latentgen.fit(steps=3 if kind in CONFIGS else 12, config=small, device=device)
    images = latentgen.load("latentgen-work", device=device).sample(3)
    assert images.shape == (3, 1, *size[::-1])
    assert 0 <= images.min() < images.max() <= 1
    path = latentgen.export().path
    shutil.rmtree("latentgen-work")
    assert torch.equal(latentgen.load(path, autoencoder=code, device=device).sample(3), images)
    assert tmp_path.name.encode() not in path.read_bytes()
    assert b"own_autoencoder" not in path.read_bytes()


@pytest.mark.parametrize("name", ["stabilityai/sd-vae-ft-mse", "stabilityai/sdxl-vae"])
def test_published_weights_reconstruct(name, clothes):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "diffusion_pytorch_model.safetensors")
    except OSError:
        pytest.skip("the model cannot be downloaded")
    np.save("few.npy", clothes[:2])
    result = latentgen.encode("few.npy", autoencoder=name)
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


@pytest.mark.parametrize("spec", ["./missing", "photos", "timm:resnet81", "missing.py:load"])
def test_what_is_no_autoencoder_is_refused(photos, spec):
    pytest.importorskip("diffusers")
    with pytest.raises(InputError, match="--autoencoder"):
        latentgen.encode(photos, autoencoder=spec)


def cached(folder):
    return Workdir(folder).cache().latents("train")


def original_name(name):
    """A diffusers tensor's name in Stable Diffusion's own checkpoints."""
    name = re.sub(r"up_blocks\.(\d)", lambda block: f"up.{1 - int(block[1])}", name)
    name = re.sub(r"mid_block\.resnets\.(\d)", lambda block: f"mid.block_{int(block[1]) + 1}", name)
    renames = "down_blocks:down resnets:block samplers.0:sample mid_block.attentions.0:mid.attn_1"
    for pair in f"{renames} conv_norm_out:norm_out group_norm:norm to_out.0:proj_out .to_:.".split():
        name = name.replace(*pair.split(":"))
    return f"first_stage_model.{name}"


def test_single_checkpoints_and_variants_give_the_folders_latents(photos):
    sizes = {**TWO_BLOCKS, "block_out_channels": (32, 32), "norm_num_groups": 32}
    model = pytest.importorskip("diffusers").AutoencoderKL(**sizes).half()
    model.save_pretrained("repo/first_stage", variant="fp16")
    weights = load_file("repo/first_stage/diffusion_pytorch_model.fp16.safetensors")
    save_file(weights, "bare.safetensors")
    original = {
        original_name(name): tensor[..., None, None] if tensor.ndim == 2 else tensor
        for name, tensor in weights.items()
    }
    torch.save({"state_dict": original | {"model.unet.weight": torch.ones(1)}}, "whole.ckpt")
    options = {"size": 8, "limit": 10, "precision": "fp32"}
    latentgen.encode(photos, autoencoder="repo", subfolder="first_stage", workdir="repo.work", **options)
    for file in ("bare.safetensors", "whole.ckpt"):
        latentgen.encode(photos, autoencoder=file, workdir=f"{file}.work", **options)
        assert torch.equal(cached(f"{file}.work"), cached("repo.work"))


def test_missing_weights_and_other_classes_are_refused(photos):
    weights = load_file(file := f"{save_model('AutoencoderKL')}/diffusion_pytorch_model.safetensors")
    save_file({name: t.clone() for name, t in weights.items() if name != "decoder.conv_in.bias"}, file)
    for spec in ("model", file):
        with pytest.raises(InputError, match="lacks 1 weights"):
            latentgen.encode(photos, autoencoder=spec)
    Path("model/config.json").write_text('{"_class_name": "UNet2DModel"}')
    with pytest.raises(InputError, match="is a UNet2DModel"):
        latentgen.encode(photos, autoencoder="model")


def test_an_exported_sampler_decodes_latents_but_has_no_encoder(trained, photos):
    path = latentgen.export().path
    with pytest.raises(InputError, match="has no encoder"):
        latentgen.encode(photos, autoencoder=path, workdir="images")
    np.save("z.npy", cached(trained)[:, 0])
    assert latentgen.encode(latents="z.npy", autoencoder=path, workdir="latents").image_shape.size == (28, 28)
