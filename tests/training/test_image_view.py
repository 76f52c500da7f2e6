"""The image view, its frozen network and its stand-in decoder. Most tests give the network random weights."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

import latentgen
from latentgen import InputError, storage
from latentgen.config import Config, ImageConfig
from latentgen.images.pixels import ImageShape
from latentgen.networks.patches import area_means
from latentgen.networks.stand_in import StandIn
from latentgen.progress import Notice
from latentgen.runtime.device import Runtime
from latentgen.training.data import Examples, Latents
from latentgen.training.perception import Perception
from latentgen.training.plan.generator import Job, plan_generator
from latentgen.training.views import Eyes, Sources
from latentgen.training.views.image import ImageView

CPU = Runtime.choose("cpu", "fp32")
COLOUR = ImageShape(3, 64, 64)
# It gives no gradients, as a user's decoder need not.
FOREIGN = """
import torch

class Model(torch.nn.Module):
    def encode(self, images):
        return torch.nn.functional.avg_pool2d(images, 4)

    @torch.no_grad()
    def decode(self, latents):
        return torch.nn.functional.interpolate(latents, scale_factor=4, mode="bilinear")
"""


@pytest.fixture
def seeing(small, monkeypatch):
    """Settings with a tiny network from a file, under which even a short run has the image view."""
    monkeypatch.setattr("latentgen.training.plan.generator._LEAST_IMAGE_STEPS", 1)
    monkeypatch.setattr("latentgen.training.views.image._MOST_FEATURES", 96)
    monkeypatch.setattr("latentgen.training.views.image.ImageView.scored", 16)
    save_file(timm.create_model("test_resnet").state_dict(), "network.safetensors")
    image = ImageConfig(network="test_resnet", weights="network.safetensors")
    return replace(small, image=image, network=replace(small.network, batch=8))


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "empty")


def notices(events):
    return " ".join(event.text for event in events if isinstance(event, Notice))


def interrupt(event):
    if getattr(event, "task", "").startswith("Matching"):
        raise KeyboardInterrupt


def test_the_view_tells_blurred_pictures_from_other_sharp_ones(clothes, download):
    download("timm/resnet18.a1_in1k")
    images = torch.from_numpy(clothes[:768, None]) / 127.5 - 1
    data = Latents.normalise(Examples(images[:512].clone()), Examples(images[512:].clone()))
    eyes = Eyes(data.normaliser.restore, Perception.load(ImageConfig(), CPU), (32, 32), 0)
    view = ImageView(Sources(data, None, eyes, 64, 8, Config(), CPU), 64)
    sharp = data.validation
    blurred = Examples(data.normaliser(functional.avg_pool2d(images[512:], 3, 1, 1, count_include_pad=False)))
    for same, other in zip(*(view.tables(each, CPU.stream(1)) for each in (sharp, blurred)), strict=True):
        assert other.flatten(0, -2).mean(0).norm() > 1.5 * same.flatten(0, -2).mean(0).norm()


def test_the_frozen_network_gives_timms_own_layers():
    model = timm.create_model("resnet10t").eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.data.uniform_(0.5, 1)
    save_file(model.state_dict(), "own.safetensors")
    images = torch.rand(2, 3, 64, 96)
    mean, deviation = (torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    theirs = model.forward_intermediates((images - mean) / deviation, intermediates_only=True)
    ours = Perception.load(ImageConfig(network="resnet10t", weights="own.safetensors"), CPU)(2 * images - 1)
    assert list(ours) == [2, 4, 8, 16, 32]
    torch.testing.assert_close([x.permute(0, 3, 1, 2) for x in ours.values()], theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "resnt18"}, "Did you mean resnet18"),
        ({"weights": "absent.pt"}, r"\[image\] weights: there is no file absent.pt"),
        ({"network": "test_convnext", "weights": "network.safetensors"}, "lacks .* tensors"),
        ({"network": "test_vit", "weights": "vit.safetensors"}, "must be a convolutional network"),
    ],
)
def test_a_wrong_network_is_refused(seeing, settings, message):
    save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    with pytest.raises(InputError, match=message):
        Perception.load(replace(seeing.image, **settings), CPU)


@pytest.mark.parametrize("conditional", [False, True])
def test_a_run_resumes_exactly_and_exports_nothing_of_the_network(clothes, seeing, conditional):
    np.savez("clothes.npz", images=clothes[:100], labels=np.arange(100) % 2)
    latentgen.encode("clothes.npz", size=32, steps=5, config=seeing, device="cpu")
    fit = partial(
        latentgen.fit, steps=40, config=seeing, conditional=conditional, optimizer="mlp", device="cpu"
    )
    with pytest.raises(KeyboardInterrupt):
        fit(name="parts", progress=interrupt)
    parts, whole = fit(name="parts"), fit(name="whole")
    assert whole.views == ["denoiser", "image"]
    assert len({(run.path / "generator.safetensors").read_bytes() for run in (parts, whole)}) == 1
    header, tensors = storage.read_tensors(latentgen.export().path, "sampler")
    assert "network.safetensors" not in json.dumps(header)
    assert not any("layer1" in name for name in tensors)


def test_a_decoder_from_elsewhere_is_seen_through_a_stand_in(photos, seeing, monkeypatch):
    monkeypatch.setattr("latentgen.training.plan.generator._STAND_IN_SHARE", 4)
    Path("model.py").write_text(FOREIGN)
    encode = partial(
        latentgen.encode, photos, autoencoder="model.py:Model", size=32, mirror=True, device="cpu"
    )
    fit = partial(latentgen.fit, steps=100, config=seeing, optimizer="gaussian", device="cpu")
    kept = Path("latentgen-work/originals.safetensors")
    encode()
    for file in sorted(photos.iterdir())[60:]:
        file.unlink()
    assert encode().splits["train"] == len(storage.read_tensors(kept, "set of small images")[1]["pixels"])
    shutil.rmtree(photos)
    for name in ("from-originals", "from-decoding"):
        done = fit(name=name)
        records = map(json.loads, (done.path / "metrics.jsonl").read_text().splitlines())
        losses = [record["loss"] for record in records if record["stage"] == "stand-in"]
        assert (done.views, losses[-1] < 0.6 * losses[0]) == (["image", "patches"], True)
        kept.unlink(missing_ok=True)
    events = []
    fit(optimizer="mlp", progress=events.append)
    assert "Reusing" in notices(events)


def test_offline_training_goes_on_without_the_network_and_says_so(clothes, small, seeing, offline):
    np.save("clothes.npy", clothes[:100])
    config = replace(seeing, image=ImageConfig(), autoencoder=replace(small.autoencoder, perceptual=1.0))
    options = {"config": config, "device": "cpu", "progress": (events := []).append}
    assert not latentgen.encode("clothes.npy", size=32, steps=100, **options).perceptual
    assert "without the perceptual loss" in notices(events)
    done = latentgen.fit(steps=20, optimizer="mlp", **options)
    assert "without the image view" in notices(events)
    assert notices(events).count("HF_HUB_OFFLINE") == 2
    assert done.views == latentgen.load("latentgen-work").training["views"] == ["denoiser"]
    assert not latentgen.fit(steps=20, optimizer="mlp", **options).trained


def test_only_an_unfinished_run_needs_the_network_that_it_began_with(clothes, seeing, offline, monkeypatch):
    np.save("clothes.npy", clothes[:100])
    latentgen.encode("clothes.npy", size=32, steps=5, config=seeing, device="cpu")
    config = replace(seeing, image=ImageConfig())
    fit = partial(latentgen.fit, steps=20, config=config, optimizer="gaussian", device="cpu")
    with monkeypatch.context() as online:
        online.setattr(Perception, "load", lambda *_, load=Perception.load: load(seeing.image, CPU))
        fit(precision="fp32")
        with pytest.raises(KeyboardInterrupt):
            fit(seed=1, precision="fp32", progress=interrupt)
    again = fit(precision="fp32")
    assert (again.trained, again.views) == (False, ["denoiser", "image"])
    with pytest.raises(InputError, match=r"run-2 was started with the image view.*HF_HUB_OFFLINE"):
        fit(seed=1, precision="fp32")


@pytest.mark.parametrize(
    ("changes", "size", "stand_in"),
    [
        ({}, (64, 64), True),
        ({"decoding": 4e7}, (64, 64), False),
        ({"image": ImageShape(3, 32, 32)}, (64, 64), True),
        ({"image": ImageShape(3, 128, 512), "shape": (4, 16, 64)}, (128, 32), True),
        ({"image": ImageShape(3, 128, 128), "decoding": 1e8}, (64, 64), True),
        ({"image": ImageShape(3, 128, 128), "seconds": 3600}, (128, 128), True),
        ({"image": ImageShape(3, 256, 256), "tier": "cuda-bf16"}, (256, 256), True),
        ({"image": ImageShape(1, 28, 28)}, None, False),
        ({"image": None}, None, False),
        ({"steps": 100}, None, False),
        ({"paper": True}, None, False),
        ({"shape": (20_000,)}, None, False),
    ],
)
def test_the_plan_looks_at_pictures_where_that_pays(changes, size, stand_in):
    plan = plan_generator(replace(Job((32, 8, 8), 5000, "cpu-bf16", image=COLOUR), **changes), Config())
    assert (plan.seen_size, "image" in plan.views, "stand-in" in plan.stages) == (size, bool(size), stand_in)
    assert plan.from_header(json.loads(json.dumps(plan.header()))).header() == plan.header()


@pytest.mark.parametrize(
    "shape", [(32, 8, 8), (4, 32, 32), (4, 9, 21), (8, 64, 64), (32, 4, 4), (20,), (77, 5)]
)
def test_a_stand_in_draws_about_the_size_asked_for_in_the_grids_proportions(shape):
    network = StandIn(shape, 3, 64)
    pictures = network(torch.randn(2, *shape))
    height, width = pictures.shape[2:]
    assert pictures.shape == network.fitted(torch.zeros(2, 3, 100, 100)).shape
    assert 44 < (height * width) ** 0.5 < 92
    assert width / height == pytest.approx(shape[2] / shape[1] if len(shape) == 3 else 1, rel=0.05)


@pytest.mark.parametrize("grid", [(1, 1), (3, 4), (8, 8), (16, 5)])
def test_area_means_equal_adaptive_pooling(grid):
    features = torch.randn(2, 3, 8, 11)
    torch.testing.assert_close(area_means(features, grid), functional.adaptive_avg_pool2d(features, grid))


def test_the_perceptual_loss_trains_a_grid_with_fine_layers(photos, seeing):
    for file in photos.iterdir():
        Image.open(file).resize((32, 32)).save(file)
    tuning = replace(seeing.autoencoder, latent_size=0, batch=8, perceptual=1.0)
    done = latentgen.encode(photos, steps=200, config=replace(seeing, autoencoder=tuning), device="cpu")
    assert (done.perceptual, done.latent_shape) == (True, (6, 8, 8))
    assert done.psnr > 15
    stored = storage.read_tensors(Path("latentgen-work/autoencoder.safetensors"), "autoencoder")[1]
    assert not any("layer1" in name for name in stored)
