import pytest
import torch
from diffusers import AutoencoderKL
from torch.utils.flop_counter import FlopCounterMode

from latentgen import autoencoders
from latentgen.autoencoders import Pretrained
from latentgen.images.pixels import ImageShape
from latentgen.runtime.device import Runtime


def counted(job):
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        return job().float(), counter.get_total_flops()


@pytest.mark.parametrize(("precision", "error", "work"), [("fp32", 1e-4, 0.65), ("bf16", 0.03, 0.95)])
def test_a_wide_model_gives_the_same_images_for_less_arithmetic(precision, error, work):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    model = AutoencoderKL(block_out_channels=[128, 128], **blocks).eval().requires_grad_(False)
    runtime, latents = Runtime.choose("cpu", precision), torch.randn(1, 4, 9, 11)
    wrapped = runtime.place(Pretrained.wrap(model))
    wrapped.shape = ImageShape(3, 18, 22)
    for _ in range(2):
        exact, plain = counted(lambda: (model.decode(latents).sample / 2 + 0.5).clamp(0, 1))
        autoencoders.decode(wrapped, latents, runtime)
        ours, fast = counted(lambda: autoencoders.decode(wrapped, latents, runtime))
        assert (ours - exact).norm() < error * (exact - 0.5).norm()
        assert fast < work * plain
        model.decoder.up_blocks[0].upsamplers[0].conv.weight.neg_()  # What was prepared from it is now stale.
