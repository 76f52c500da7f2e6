"""Transparency and pixel art."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import latentgen
from latentgen import InputError
from latentgen.images import pixel_art
from latentgen.images.pixels import from_signed, opaque, to_signed
from latentgen.progress import Notice
from latentgen.runtime.device import Runtime
from latentgen.training.augmentation import distort, grounded
from latentgen.workdir.folder import Workdir
from tests.pictures import identity, picture, pixels_used, write


def silhouettes(clothes, folder="icons", hidden=0, count=120):
    """White clothes on a clear ground, under which lies the colour `hidden`."""
    shapes = (clothes[:count, ..., None] > 40).astype(np.uint8)
    colours = np.where(shapes, 255, hidden).astype(np.uint8) * np.ones(3, np.uint8)
    write({f"{folder}/{i}.png": image for i, image in enumerate(np.concatenate([colours, 255 * shapes], 3))})
    return folder


def said(job, *arguments, **options):
    events = []
    job(*arguments, **options, progress=events.append)
    return " ".join(event.text for event in events if isinstance(event, Notice))


def test_white_shapes_keep_their_transparency_to_the_end(clothes, small):
    done = latentgen.encode(silhouettes(clothes), steps=400, config=small)
    assert (done.image_shape.channels, done.duplicates) == (4, 0)
    latentgen.fit(steps=60, config=small, optimizer="mlp")
    images = latentgen.load(latentgen.export().path).sample(16)
    alpha = images[:, 3]
    assert (alpha[:, 0, 0] == 0).float().mean() > 0.7
    assert (alpha == 1).float().mean() > 0.1
    # Over black, a halo would show as an edge that is darker than its opacity.
    assert (opaque(images, 0).mean(1) - alpha).abs().mean() < 0.03
    for kind, mode in (("png", "RGBA"), ("webp", "RGBA"), ("jpg", "RGB")):
        notices = said(latentgen.sample, 4, kind, format=kind, animation=f"{kind}.webp")
        assert Image.open(f"{kind}/000000.{kind}").mode == mode
        assert ("over white" in notices) == (kind == "jpg")
    assert Image.open("png-sheet.png").mode == "RGBA"
    assert latentgen.load("latentgen-work").sample(1, like="icons/0.png").shape == (1, 4, 28, 28)
    session = pytest.importorskip("onnxruntime").InferenceSession(latentgen.export("icons.onnx").path)
    noise, _ = latentgen.load("latentgen-work").draws().block(0, 16)
    assert np.abs(session.run(None, {"noise": noise})[0][:, 3] - alpha.numpy()).mean() < 0.01
    with pytest.raises(InputError, match="made with transparency"):
        latentgen.encode("icons", alpha="white")


def test_hidden_colours_reach_no_latent(clothes, small):
    latentgen.encode(silhouettes(clothes), size=20, steps=2, config=small)
    hidden = np.random.default_rng(0).integers(256, size=(120, 28, 28, 3))
    latentgen.encode(silhouettes(clothes, "other", hidden), autoencoder="latentgen-work", workdir="second")
    caches = (Workdir(name).cache() for name in (None, "second"))
    torch.testing.assert_close(*(cache.gather(cache.keys()).sort(0).values for cache in caches))


def test_transparency_that_is_not_kept_is_spoken_of(small):
    write({f"set/{i}.png": picture(i) for i in range(48)})
    write({f"set/clear-{i}.png": np.dstack([picture(i), picture(i + 1)[..., 0]]) for i in range(50, 56)})
    options = {"steps": 2, "config": small}
    assert "--alpha keep would" in said(latentgen.encode, "set", workdir="few", **options)
    assert "no alpha channel" in said(latentgen.encode, "set", workdir="own", autoencoder=identity())
    assert latentgen.encode("set", workdir="kept", alpha="keep", **options).image_shape.has_alpha
    with pytest.raises(InputError, match="has no alpha channel"):
        latentgen.encode("set", workdir="refused", autoencoder=identity(), alpha="keep")


def test_networks_see_the_outline_and_nothing_under_clear_pixels():
    pixels = torch.tensor([[200, 9, 9, 0], [255, 255, 255, 255], [255, 0, 0, 128]], dtype=torch.uint8)
    images = to_signed(pixels.view(3, 1, 1, 4).expand(-1, 8, 8, -1))
    torch.testing.assert_close(from_signed(images)[1:, :, 0, 0], pixels[1:] / 255, atol=0.01, rtol=0)
    stream = Runtime.choose("cpu").stream(0)
    torch.testing.assert_close(distort(images, stream)[0], images[0])
    [shown] = grounded([images], stream)
    assert shown[0].abs().min() > 0
    assert torch.equal(shown[1], images[1, :3])


def sprite(seed, times):
    random = np.random.default_rng(seed)
    art = random.integers(256, size=(5, 3), dtype=np.uint8)[random.integers(5, size=(24, 24))]
    return art.repeat(times, 0).repeat(times, 1)


@pytest.mark.parametrize(("times", "size"), [(1, 64), (8, 40)])
def test_resized_pixel_art_has_no_new_colours(times, size):
    write({f"art/{i}.png": sprite(i, times) for i in range(8)})
    latentgen.encode("art", autoencoder=identity(), size=size)
    assert [np.unique(image.round().reshape(3, -1), axis=1).shape[1] for image in pixels_used()] == [5] * 8


def test_smooth_pictures_are_not_taken_for_pixel_art(clothes):
    assert not any(pixel_art.own_block_side(Image.fromarray(image)) for image in [*clothes[:20], picture(0)])


def test_a_default_size_fits_pixel_arts_squares_and_a_loss_of_detail_is_said(small):
    write({f"art/{i}.png": sprite(i, 8) for i in range(60)})
    write({f"photos/{i}.png": picture(i, (96, 96)) for i in range(60)})
    options = {
        "steps": 1,
        "device": "cpu",
        "config": replace(small, autoencoder=replace(small.autoencoder, batch=2)),
    }
    assert "reduced" not in said(latentgen.encode, "art", **options)
    assert latentgen.info().image_shape.size == (48, 48)
    assert "96x96, and are reduced to 64x64" in said(
        latentgen.encode, Path("photos"), workdir="other", **options
    )
