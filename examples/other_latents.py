"""Latents that are not images: here, the joint angles of a robot arm whose tip rests on a table.

python examples/other_latents.py [STEPS]
"""

import sys

import numpy as np

import latentgen


def tip_height(angles: np.ndarray) -> np.ndarray:
    return np.sin(angles.cumsum(1)).sum(1)


poses = np.random.default_rng(0).uniform(-1.5, 1.5, (200_000, 6))
poses = poses[np.abs(tip_height(poses)) < 0.1]
np.save("poses.npy", poses)

latentgen.encode(latents="poses.npy")
latentgen.fit(steps=int(sys.argv[1]) if sys.argv[1:] else None)
new = latentgen.load("latentgen-work").latents(2000).numpy()
print(f"The tips of new poses are {np.abs(tip_height(new)).mean():.2f} from the table.")
