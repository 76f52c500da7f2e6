from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import latentgen
from latentgen.autoencoders import Builtin
from latentgen.config import Config
from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones import MLP
from latentgen.networks.generator import Generator
from latentgen.runtime.device import Runtime
from latentgen.training.data import Examples, Latents
from latentgen.training.plan.generator import Job, plan_generator
from latentgen.training.selection import Selection
from latentgen.training.views import PlainView, Sources
from latentgen.training.views.texture import TextureView
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir

RUNTIME = Runtime.choose("cpu", "fp32")


@pytest.fixture
def sources(encoded):
    work = Workdir(None)
    data = Dataset.open(work, conditional=False).latents(RUNTIME)
    return Sources(data, None, work.autoencoder(encoder=False), 64, 100, Config(), RUNTIME)


def blur(decoder, size):
    decoder.decoder.register_forward_hook(
        lambda _, __, images: functional.avg_pool2d(images, size, 1, size // 2)
    )


def test_texture_tells_blurred_images_from_sharp_ones(sources):
    texture = TextureView(sources, 32)
    [sharp] = texture.tables(sources.data.train, None)
    blur(sources.decoder, 3)
    [blurred] = texture.tables(sources.data.train, None)
    assert len(texture.pool) == len(sources.data.train)
    # Whitened features count in standard deviations of the training images.
    assert sharp.mean(0).norm() < 0.01
    assert blurred.mean(0).norm() > 0.5


def test_the_held_out_score_sees_texture(sources):
    data = sources.data
    generator = Generator.around(MLP(shape=data.shape, width=8, blocks=1), data.train.latents)
    selection = Selection(generator, data, [PlainView(sources, 64), TextureView(sources, 32)], 64, RUNTIME)
    sharp = selection.score
    blur(sources.decoder, 5)
    assert selection.consider(generator, "match")["validation_score"] > 1.15 * sharp
    assert selection.origin == "gaussian"


@pytest.mark.parametrize("shape", [ImageShape(1, 8, 8), ImageShape(3, 9, 50)])
@pytest.mark.parametrize("flat", [False, True])
def test_tiny_or_blank_images_give_finite_gradients(shape, flat):
    decoder = Builtin(shape, {"width": 8, "latent_size": 4}).requires_grad_(False)
    decoder.from_latent.weight.mul_(not flat)
    data = Latents.normalise(*map(Examples, torch.randn(2, 40, 4)))
    latents = torch.randn(5, 4, requires_grad=True)
    texture = TextureView(Sources(data, None, decoder, 8, 100, Config(), RUNTIME), 4)
    texture.tables(Examples(latents), None)[0].square().sum().backward()
    assert latents.grad.isfinite().all()


@pytest.mark.parametrize(
    ("shape", "decoding", "used"),
    [
        ((128,), 3e7, True),
        ((128,), 0, False),
        ((128,), 1e9, False),
        ((16,), 3e7, False),
        ((8, 8, 8), 3e7, False),
    ],
)
def test_only_long_vectors_with_a_cheap_decoder_are_decoded(shape, decoding, used):
    assert ("texture" in plan_generator(Job(shape, 5000, "cpu", decoding=decoding), Config()).views) == used


@pytest.mark.parametrize("conditional", [False, True])
def test_fit_matches_texture_unless_told_not_to_and_resumes_it_exactly(clothes, small, conditional):
    config = replace(small, autoencoder=replace(small.autoencoder, latent_size=64))
    np.savez("clothes.npz", images=clothes[:300], labels=np.arange(300) % 2)
    latentgen.encode("clothes.npz", steps=20, config=config, device="cpu")

    def fit(name, config=config, **options):
        done = latentgen.fit(
            steps=60, name=name, config=config, conditional=conditional, device="cpu", **options
        )
        return (done.path / "generator.safetensors").read_bytes()

    def interrupt(event):
        if getattr(event, "task", "").startswith("Matching"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit("parts", progress=interrupt)
    plain = replace(config, match=replace(config.match, texture=False))
    assert fit("parts") == fit("whole") != fit("plain", plain)
