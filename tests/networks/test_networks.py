import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from latentgen.autoencoders import Builtin
from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones import KINDS, MLP, from_header
from latentgen.networks.generator import Generator
from latentgen.networks.normaliser import Normaliser
from latentgen.networks.patches import fold_patches, unfold_patches


@given(st.sampled_from(sorted(KINDS)), st.integers(1, 5), st.integers(4, 70), st.integers(4, 70))
def test_every_backbone_takes_any_grid(kind, channels, height, width):
    sizes = replace(KINDS[kind].rung((channels, height, width), 1), width=10, blocks=1)
    backbone, latents = sizes.build(), torch.randn(2, channels, height, width)
    assert torch.equal(backbone(latents, torch.rand(2, 1)), torch.zeros_like(latents))
    whole, *local = backbone.activations(latents, torch.rand(1, 1))
    assert [(table.ndim, len(table)) for table in (whole, *local)] == [(2, 2)] + [(3, 2)] * len(local)
    assert bool(local) == bool(sizes.local_width)


@pytest.mark.parametrize("rung", [1, 9])
@pytest.mark.parametrize("kind", KINDS.values())
def test_a_backbones_cost_is_what_it_computes_and_keeps(kind, rung):
    sizes, kept = kind.rung((4, 16, 12), rung), {}
    backbone = sizes.build()

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes() / 4
        return tensor

    with FlopCounterMode(display=False) as counter, torch.autograd.graph.saved_tensors_hooks(keep, keep):
        backbone(torch.randn(4, *sizes.shape), torch.rand(1, 1))
    for weight in backbone.parameters():
        kept.pop(weight.data_ptr(), None)
    assert sizes.cost().products == pytest.approx(counter.get_total_flops() / 8, rel=0.06)
    assert sizes.cost().activations == pytest.approx(sum(kept.values()) / 4, rel=0.45)


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_header_states_every_constant(kind):
    sizes = replace(kind.rung((4, 16, 12), 2), frequencies=5, class_features=7, classes=2)
    header = json.loads(json.dumps(sizes.header()))
    assert from_header(header) == sizes
    del header["frequency_step"]
    with pytest.raises(ValueError, match="other constants"):
        from_header(header)


def test_the_time_and_the_class_reach_every_block_of_the_u_net():
    backbone = replace(KINDS["unet"].rung((2, 16, 16), 1), classes=2).build()
    for weight in backbone.parameters():
        weight.data.normal_(std=0.1)
    blocks, seen = [block for block in backbone.modules() if hasattr(block, "project")], []
    for block in blocks:
        block.modulation.register_forward_hook(lambda _, __, output: seen.append(output))
    backbone(torch.zeros(3, 2, 16, 16), torch.tensor([[0.1], [0.1], [0.9]]), torch.tensor([0, 1, 0]))
    assert len(seen) == len(blocks) == 9
    assert all(len(output.unique(dim=0)) == 3 for output in seen)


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
    samples = Generator.around(MLP(shape=(3,), width=8, blocks=1), latents)(torch.randn(100_000, 3))
    torch.testing.assert_close(samples.T.cov(), latents.T.cov(), atol=0.1, rtol=0.03)


def test_generator_does_not_store_the_span_of_a_small_set():
    assert Generator.around(MLP(shape=(64,), width=8, blocks=1), torch.randn(50, 64)).root.shape == (64,)


@pytest.mark.parametrize("each_dimension", [False, True])
def test_normaliser_round_trips_and_pins_constants(each_dimension):
    latents, normaliser = 1000 * torch.randn(100, 3) + 5, Normaliser((3,))
    latents[:, 1] = 0.1
    normaliser.fit(latents, each_dimension=each_dimension)
    assert normaliser(latents)[:, ::2].std() == pytest.approx(1, abs=0.02)
    torch.testing.assert_close(normaliser.restore(normaliser(latents)), latents, atol=1e-3, rtol=1e-5)
    assert torch.equal(normaliser.restore(torch.randn(100, 3))[:, 1], latents[:, 1])
