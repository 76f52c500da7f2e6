"""Made-up pictures, and the files that tests put them in."""

from pathlib import Path

import numpy as np
from PIL import Image

from latentgen.workdir.folder import Workdir

# An autoencoder that changes nothing, so that the cache shows which pixels were used.
_IDENTITY = """import torch
class Same(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.one = torch.nn.Parameter(torch.ones(1))
    def encode(self, images): return images * self.one
    def decode(self, latents): return latents
"""


def picture(seed, size=(32, 32)):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def burst(seed, frames, turn=0):
    """Crops that shift by up to 6% of the side and turn by up to `turn` degrees, at exposures within 10%."""
    random, scene, found = np.random.default_rng(seed), Image.fromarray(picture(seed, (80, 80))), []
    for _ in range(frames):
        x, y = (6 + 4 * random.random(2)).tolist()
        frame = scene.rotate(random.uniform(-turn, turn)).resize((32, 32), box=(x, y, x + 64, y + 64))
        found.append((np.asarray(frame) * random.uniform(0.9, 1.1)).clip(0, 255).astype(np.uint8))
    return found


def write(images):
    """Save each array of a mapping under its path."""
    for name, image in images.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(name)


def identity():
    Path("same.py").write_text(_IDENTITY)
    return "same.py:Same"


def pixels_used(workdir=None):
    """The images (N, C, H, W) that went through `identity`, from 0 to 255."""
    cache = Workdir(workdir).cache()
    return (cache.gather(cache.keys())[:, 0].numpy() + 1) * 127.5
