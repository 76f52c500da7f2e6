"""A researcher's own VAE, given a better sampler than its prior.

    python examples/own_autoencoder.py [STEPS]

trains the VAE, and then does in Python what these commands do:

    latentgen encode examples/fashion-mnist.npz --autoencoder examples/own_autoencoder.py:load \\
        --weights vae.pt --pixel-range 0,1
    latentgen fit
    latentgen sample
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import latentgen

IMAGES = Path(__file__).with_name("fashion-mnist.npz")


class VAE(nn.Module):
    def __init__(self, size: int = 24) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.SiLU(), nn.Linear(256, 2 * size))
        self.decoder = nn.Sequential(nn.Linear(size, 256), nn.SiLU(), nn.Linear(256, 784), nn.Sigmoid())

    def encode(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.encoder(images).chunk(2, 1)  # The mean, which latentgen uses, and the log-variance.

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        return self.decoder(latents).view(-1, 1, 28, 28)


def load() -> VAE:
    return VAE()


def train(steps: int) -> VAE:
    images, model = torch.from_numpy(np.load(IMAGES)["images"])[:, None] / 255, VAE()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    for _ in range(steps):
        batch = images[torch.randint(len(images), (128,))]
        mean, log_variance = model.encode(batch)
        copies = model.decode(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean.square() + log_variance.exp() - log_variance).sum()
        optimizer.zero_grad()
        ((copies - batch).square().sum() + 0.05 * divergence).backward()
        optimizer.step()
    return model


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else None
    torch.manual_seed(0)
    torch.save(train(steps or 3000).state_dict(), "vae.pt")
    encoded = latentgen.encode(IMAGES, autoencoder=f"{__file__}:load", weights="vae.pt", pixel_range=(0, 1))
    latentgen.fit(steps=steps)
    print(f"PSNR {encoded.psnr} dB. See {latentgen.sample(64).sheet}.")
