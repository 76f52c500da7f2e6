"""Reading and the SD-VAE, against the loops that people usually write."""

import copy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from benchmarks.speed.timing import milliseconds, process, seconds
from latentgen import autoencoders
from latentgen.autoencoders import Pretrained, hub
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Reader, reading_threads
from latentgen.images.sources import open_source
from latentgen.progress import silent
from latentgen.runtime.device import Runtime

HEADER = ["Job", "Plain loop", "latentgen", "Gain", "Difference"]


def _row(title: str, plain: float, ours: float, difference: str) -> list[str]:
    return [title, f"{plain:.1f} images/s", f"{ours:.1f} images/s", f"{ours / plain:.1f}x", difference]


def photographs(folder: Path, count: int = 48) -> list[str]:
    from torchvision import datasets, transforms

    random, root = np.random.default_rng(0), folder / "photos" / "all"
    root.mkdir(parents=True)
    grain = random.integers(12, size=(3000, 4000, 3), dtype=np.uint8)
    for index in range(count):
        small = Image.fromarray(random.integers(240, size=(30, 40, 3), dtype=np.uint8))
        Image.fromarray(np.asarray(small.resize((4000, 3000), Image.Resampling.BILINEAR)) + grain).save(
            root / f"{index}.jpg", quality=90
        )
    steps = transforms.Compose([transforms.Resize(64), transforms.CenterCrop(64), transforms.ToTensor()])
    loader = DataLoader(datasets.ImageFolder(root.parent, steps), 4, num_workers=reading_threads())

    def ours() -> None:
        reader = Reader(open_source(root), strict=True, progress=silent)
        reader.read(reader.keys, ImageShape(3, 64, 64))

    return _row(
        "Reading 12-megapixel JPEGs", count / seconds(lambda: list(loader)), count / seconds(ours), ""
    )


def sd_vae(runtime: Runtime, clothes: np.ndarray) -> Iterator[list[str]]:
    side, count = (256, 64) if runtime.device.type == "cuda" else (128, 4)
    images = torch.nn.functional.interpolate(
        to_signed(torch.from_numpy(clothes[:count, ..., None])), side, mode="bicubic"
    )
    images = images.clamp(-1, 1).repeat(1, 3, 1, 1).to(runtime.device)
    plain = hub.fetch("stabilityai/sd-vae-ft-mse", None, None, None).to(runtime.device)
    ours = runtime.place(Pretrained.wrap(copy.deepcopy(plain)))
    ours.shape = ImageShape(3, side, side)
    with torch.no_grad():
        latents = plain.encode(images).latent_dist.mean
        jobs = {
            "encoding": (
                lambda: plain.encode(images).latent_dist.mean,
                lambda: autoencoders.encode(ours, images, runtime),
            ),
            "decoding": (
                lambda: (plain.decode(latents).sample / 2 + 0.5).clamp(0, 1),
                lambda: autoencoders.decode(ours, latents, runtime),
            ),
        }
        for name, pair in jobs.items():
            made: list[torch.Tensor] = []
            rates = [
                1000 * count / milliseconds(lambda job=job, made=made: made.append(job()), runtime, 1, 1)
                for job in pair
            ]
            error = made[-1] - made[0]
            share, decibels = error.norm() / made[0].norm(), -10 * error.square().mean().log10()
            yield _row(
                f"SD-VAE {name} at {side} px",
                *rates,
                f"{share:.2%}" if name == "encoding" else f"{decibels:.0f} dB",
            )


_PLAIN_ENCODE = """
import sys, numpy, torch
from diffusers import AutoencoderKL
model = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").to(sys.argv[1])
images = torch.from_numpy(numpy.load("images.npy")).permute(0, 3, 1, 2)
with torch.no_grad():
    parts = [model.encode(part.to(sys.argv[1]) / 127.5 - 1).latent_dist.mean for part in images.split(8)]
torch.save(torch.cat(parts), "latents.pt")
"""


def sd_vae_command(device: str, folder: Path, clothes: np.ndarray, count: int) -> list[str]:
    """`encode` as a new process, with its start-up, trial batch and reconstructions, against a script."""
    enlarged = [Image.fromarray(image).resize((128, 128)).convert("RGB") for image in clothes[:count]]
    np.save(folder / "images.npy", np.stack(enlarged))
    words = ["encode", "images.npy", "-w", "sd-vae", "--autoencoder", "stabilityai/sd-vae-ft-mse"]
    plain, _ = process(folder, "-c", _PLAIN_ENCODE, device)
    ours, _ = process(folder, "-m", "latentgen", *words, "--device", device)
    return _row(f"`encode` of {count:,} images, with start-up", count / plain, count / ours, "")
