"""CCF-GAN Fig. 1: a generator trained on pixels, by 128 fresh Gaussian queries and no critic."""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier

from benchmarks.papers.conditional import Conditional
from benchmarks.report import table
from latentgen.cf import LabelQueries, PaperQueries
from latentgen.images.pixels import to_bytes
from latentgen.images.sheets import sheet_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=Path(__file__).parents[2] / "examples" / "fashion-mnist.npz")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"))
    options = parser.parse_args()
    data = np.load(options.data)
    real, labels = torch.from_numpy(data["images"]).flatten(1) / 255, torch.from_numpy(data["labels"]).long()
    judge, asked = RidgeClassifier().fit(real[1000:], labels[1000:]), torch.arange(1000) % 10
    rows, shown = [["Real images", f"{judge.score(real[:1000], labels[:1000]):.0%}"]], []
    for deviation in (1, 0.1):
        torch.manual_seed(0)
        generator = Conditional(10, [32, 256, 256, 784])
        generator.layers.append(torch.nn.Sigmoid())
        queries = PaperQueries(
            784, 128, steering=None, deviation=28 * deviation, label_queries=LabelQueries(10, 128)
        )
        generator.learn(real, labels, queries, options.steps, 3e-3)
        made = generator(asked).detach()
        rows.append([f"Queries from N(0, {deviation}² I)", f"{judge.score(made, asked):.0%}"])
        shown.append(made[:30].view(-1, 1, 28, 28))
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "pixels.png").write_bytes(sheet_bytes(to_bytes(torch.cat(shown)), "pixels", 10))
    print(table(["Images", "A linear classifier agrees with the class"], rows))


if __name__ == "__main__":
    main()
