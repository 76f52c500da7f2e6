"""Tools that learn from pixels. Each takes uint8 images (N, H, W, C), and returns samples in [0, 1].

Their published sizes would finish only a few hundred steps on a CPU, so there both are made smaller.
"""

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from functools import partial
from sys import stderr
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.runtime.device import Runtime

SAMPLING_STEPS = 20


def diffusion(pixels: np.ndarray, seconds: float, count: int, runtime: Runtime) -> Tensor:
    """diffusers' `train_unconditional.py`: a U-Net, AdamW with a cosine schedule, and averaged weights.

    It predicts the velocity, since a briefly trained noise predictor gets the overall colour wrong.
    """
    from diffusers import DDIMScheduler, UNet2DModel
    from diffusers.training_utils import EMAModel

    on_cpu = runtime.device.type == "cpu"
    widths, batch, rate = ((16, 48, 96, 128), 8, 1.5e-3) if on_cpu else ((128, 256, 256, 256), 64, 2e-4)
    model = UNet2DModel(
        block_out_channels=widths,
        layers_per_block=1 if on_cpu else 2,
        down_block_types=["DownBlock2D"] * len(widths),
        up_block_types=["UpBlock2D"] * len(widths),
        norm_num_groups=8,
        attention_head_dim=32,
    )
    model.to(runtime.device)  # Its group norms are slower with the channels last.
    scheduler = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction", timestep_spacing="trailing"
    )
    optimizer = torch.optim.AdamW(model.parameters(), rate, (0.95, 0.999), weight_decay=1e-6, fused=True)
    average = EMAModel(model.parameters(), use_ema_warmup=True, power=0.75, foreach=True)
    batches = _batches(pixels, batch, runtime)
    for step, done in enumerate(_clock(seconds)):
        optimizer.param_groups[0]["lr"] = rate * min(1, (step + 1) / 100) * (1 + math.cos(math.pi * done)) / 2
        images = next(batches).contiguous() * 2 - 1
        noise = torch.randn_like(images)
        times = torch.randint(1000, (batch,), device=runtime.device)
        with runtime.autocast():
            predicted = model(scheduler.add_noise(images, noise, times), times).sample
        optimizer.zero_grad()
        functional.mse_loss(predicted.float(), scheduler.get_velocity(images, noise, times)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        average.step(model.parameters())
    average.copy_to(model.parameters())
    scheduler.set_timesteps(SAMPLING_STEPS)
    samples = []
    for images in torch.randn(count, *next(batches).shape[1:], device=runtime.device).split(batch):
        for time_step in scheduler.timesteps:
            with torch.no_grad(), runtime.autocast():
                predicted = model(images, time_step).sample
            images = scheduler.step(predicted.float(), time_step, images, eta=1.0).prev_sample
        samples.append(images.cpu() / 2 + 0.5)
    return torch.cat(samples)


def lightweight_gan(pixels: np.ndarray, seconds: float, count: int, runtime: Runtime) -> Tensor:
    """The package's own trainer, from `pip install lightweight-gan`, with its sheets and saving turned off.

    It averages weights only after 20,000 steps, so a shorter run is sampled from its last ones.
    """
    with patch.object(torch.cuda, "is_available", lambda: True), redirect_stdout(stderr):
        from lightweight_gan import lightweight_gan as package

    on_cpu = runtime.device.type == "cpu"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        if on_cpu:  # The discriminator's attention would otherwise take nine tenths of a step.
            narrow = partial(package.LinearAttention, heads=1, dim_head=16)
            patches.enter_context(patch.object(package, "LinearAttention", narrow))
        if runtime.device.type != "cuda":
            patches.enter_context(patch.object(Tensor, "cuda", lambda tensor, _: tensor.to(runtime.device)))
            patches.enter_context(patch.object(nn.Module, "cuda", lambda module, _: runtime.place(module)))
            patches.enter_context(patch.object(package, "torch", _TorchOn(runtime.device)))
        patches.enter_context(patch.object(package, "null_context", runtime.autocast))
        trainer = package.Trainer(
            base_dir=folder,
            image_size=pixels.shape[1],
            batch_size=8 if on_cpu else 16,
            fmap_max=64 if on_cpu else 512,
            lr=5e-4 if on_cpu else 2e-4,
            aug_prob=0.25,
            use_aim=False,
        )
        trainer.save = trainer.evaluate = lambda *_, **__: None
        trainer.loader = _batches(pixels, trainer.batch_size, runtime)
        for _ in _clock(seconds):
            trainer.train()
    generator = trainer.GAN.GE if trainer.steps > 25_000 else trainer.GAN.G
    noise = torch.randn(count, trainer.latent_dim, device=runtime.device)
    with torch.no_grad():
        return torch.cat([generator.eval()(part).cpu() for part in noise.split(50)])


class _TorchOn:
    """torch, for code that names a CUDA device outright."""

    def __init__(self, device: torch.device) -> None:
        self.device = lambda _: device

    def __getattr__(self, name: str) -> object:
        return getattr(torch, name)


def _batches(pixels: np.ndarray, size: int, runtime: Runtime) -> Iterator[Tensor]:
    images = torch.from_numpy(pixels).to(runtime.device)
    while True:
        yield (images[torch.randint(len(images), (size,))] / 255).permute(0, 3, 1, 2)


def _clock(seconds: float) -> Iterator[float]:
    """The share of the time that has passed, at each step until it is up."""
    started = time.monotonic()
    steps = 0
    while (done := (time.monotonic() - started) / seconds) < 1:
        yield done
        steps += 1
    print(f"{steps:,} steps", file=stderr)
