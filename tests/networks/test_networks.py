import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from latentgen.autoencoders import Builtin
from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones import Architecture
from latentgen.networks.generator import Generator
from latentgen.networks.normaliser import Normaliser
from latentgen.networks.patches import fold_patches, unfold_patches


@given(st.integers(1, 5), st.integers(4, 70), st.integers(4, 70))
def test_spatial_backbone_takes_any_grid(channels, height, width):
    backbone, latents = (
        Architecture((channels, height, width), 8, 1, 8).build(),
        torch.randn(2, channels, height, width),
    )
    assert torch.equal(backbone(latents, torch.rand(2, 1)), torch.zeros_like(latents))
    whole, local = backbone.activations(latents, torch.rand(1, 1))
    assert len(whole) == len(local) == 2 < local.shape[1]


@given(st.sampled_from([1, 3]), st.integers(8, 256), st.integers(8, 256))
def test_builtin_autoencoder_takes_any_size(channels, height, width):
    model = Builtin(ImageShape(channels, height, width), {"width": 2, "latent_size": 3})
    assert model.decode(model.encode(torch.zeros(1, channels, height, width))).shape == (
        1,
        channels,
        height,
        width,
    )


def test_patches_hold_neighbouring_cells_and_unfold_again():
    grid = torch.randn(2, 6, 9, 4)
    assert torch.equal(fold_patches(grid, 3)[1, 1, 2], grid[1, 3:6, 6:9].flatten())
    assert torch.equal(unfold_patches(fold_patches(grid, 3), 3), grid)


def test_untrained_generator_has_the_covariance_of_the_data():
    latents = torch.randn(5000, 3) @ torch.randn(3, 3)
    samples = Generator.around(Architecture((3,), 8, 1, 0), latents)(torch.randn(100_000, 3))
    torch.testing.assert_close(samples.T.cov(), latents.T.cov(), atol=0.1, rtol=0.03)


def test_generator_does_not_store_the_span_of_a_small_set():
    assert Generator.around(Architecture((64,), 8, 1, 0), torch.randn(50, 64)).root.shape == (64,)


@pytest.mark.parametrize("each_dimension", [False, True])
def test_normaliser_round_trips_and_pins_constants(each_dimension):
    latents, normaliser = 1000 * torch.randn(100, 3) + 5, Normaliser((3,))
    latents[:, 1] = 0.1
    normaliser.fit(latents, each_dimension=each_dimension)
    assert normaliser(latents)[:, ::2].std() == pytest.approx(1, abs=0.02)
    torch.testing.assert_close(normaliser.restore(normaliser(latents)), latents, atol=1e-3, rtol=1e-5)
    assert torch.equal(normaliser.restore(torch.randn(100, 3))[:, 1], latents[:, 1])
