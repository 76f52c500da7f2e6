"""CCF-GAN Fig. 3: three von Mises-Fisher clusters on a circle, learned through the neural CF."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.papers.conditional import Conditional
from benchmarks.report import table
from latentgen.cf import LabelQueries, NeuralQueries
from latentgen.images.sheets import sheet_bytes

ANGLES, CONCENTRATION, POINTS, SIDE = torch.tensor([2 / 3, 4 / 3, 2]) * torch.pi, 30.0, 100_000, 200
COLOURS = np.array([[47, 126, 216], [217, 130, 43], [47, 158, 110]], np.uint8)


def scatter(points: Tensor, labels: Tensor) -> np.ndarray:
    picture, (x, y) = (
        np.full((SIDE, SIDE, 3), 255, np.uint8),
        ((points / 2.6 + 0.5) * SIDE).long().clamp(0, SIDE - 1).T,
    )
    picture[SIDE - 1 - y, x] = COLOURS[labels]
    return picture


def describe(points: Tensor, labels: Tensor) -> list[str]:
    turned = torch.view_as_complex(points.contiguous()) * (-1j * ANGLES[labels]).exp()
    angles, right = turned.angle(), (turned.angle().abs() < torch.pi / 3).float().mean()
    return [f"{right:.1%}", f"{angles.std():.3f}", f"{turned.abs().mean():.3f} ± {turned.abs().std():.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=16_000)
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"))
    options = parser.parse_args()
    torch.manual_seed(0)
    labels = torch.arange(POINTS) % 3
    angles = torch.distributions.VonMises(ANGLES[labels], CONCENTRATION).sample()
    real, generator = torch.stack([angles.cos(), angles.sin()], 1), Conditional(3, [2, 10, 10, 10, 2])
    queries = NeuralQueries(2, 64, width=10, learning_rate=5e-3, label_queries=LabelQueries(3, 64))
    generator.learn(real, labels, queries, options.steps, 5e-3)
    sets = {"Real": real, "Generated": generator(labels).detach()}
    options.output.mkdir(parents=True, exist_ok=True)
    pictures = np.stack([scatter(points[:6000], labels[:6000]) for points in sets.values()])
    (options.output / "circle.png").write_bytes(sheet_bytes(pictures, "circle", 2))
    rows = ([name, *describe(points, labels)] for name, points in sets.items())
    print(table(["Points", "In the right cluster", "Deviation of the angle", "Radius"], rows))


if __name__ == "__main__":
    main()
