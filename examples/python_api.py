"""From images to a portable sampler, in Python. Writes into the current folder.

python examples/python_api.py [STEPS]
"""

import sys
from pathlib import Path

import latentgen

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None

encoded = latentgen.encode(Path(__file__).with_name("fashion-mnist.npz"), steps=steps)
print(f"{encoded.images} images as latents of shape {encoded.latent_shape}, PSNR {encoded.psnr} dB")

fitted = latentgen.fit(optimizer="gnn", steps=steps)
print(f"{fitted.run}: novelty {fitted.novelty:.2f}")

latentgen.export("fashion.safetensors")
images = latentgen.load("fashion.safetensors").sample(64, seed=0)
print(f"Sampled {tuple(images.shape)}")
