"""From a folder of images to samples: latentgen, an earlier release and other tools, in equal time.

Each contender's samples stay in the output folder, so a later command adds to the table and repeats nothing.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

from benchmarks.pictures.contenders import CONTENDERS, Contest
from benchmarks.pictures.real import RealImages
from benchmarks.report import hardware, table
from latentgen.config import parse_budget
from latentgen.images.pixels import ImageShape, to_bytes
from latentgen.images.sheets import sheet_bytes
from latentgen.runtime.device import Runtime

COLUMNS = {
    "fd": ("FD", "{:,.0f}"),
    "excess": ("Excess", "{:,.0f}"),
    "precision": ("Precision", "{:.2f}"),
    "recall": ("Recall", "{:.2f}"),
    "coverage": ("Coverage", "{:.2f}"),
    "novelty": ("Novelty", "{:.2f}"),
    "copy_rate": ("Copy rate", "{:.1%}"),
}
SHOWN = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("output", type=Path, help="a folder for this one comparison")
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=["latentgen", "mixture"])
    parser.add_argument("--time-limit", default="10m", help="in all, or with --autoencoder for `fit` alone")
    parser.add_argument("--autoencoder")
    parser.add_argument("--release", type=Path, help="a checkout of the version to compare with")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--limit", type=int, help="use only this many images")
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--device", dest="runtime", type=Runtime.choose, default="auto")
    options = parser.parse_args()
    output = options.output
    output.mkdir(parents=True, exist_ok=True)
    shape = ImageShape(3, options.size, options.size)
    real = RealImages(options.images, shape, options.limit, options.samples, output, options.runtime)
    seconds = parse_budget(None, options.time_limit)
    contest = Contest(real, output, seconds, options.autoencoder, options.release)
    for name in options.only:
        if not (output / f"{name}.json").exists():
            torch.manual_seed(0)
            np.save(output / f"{name}.npy", pixels := to_bytes(CONTENDERS[name](contest)))
            (output / f"{name}.json").write_text(json.dumps(real.score(pixels)))

    names = [name for name in CONTENDERS if (output / f"{name}.json").exists()]
    shown = np.concatenate([np.load(output / f"{name}.npy")[:SHOWN] for name in names])
    (output / "sheet.png").write_bytes(sheet_bytes(shown, "benchmark", columns=SHOWN // 2))
    scores = {name: json.loads((output / f"{name}.json").read_text()) for name in names}
    rows = ([name, *(form.format(scores[name][key]) for key, (_, form) in COLUMNS.items())] for name in names)
    print(f"{hardware(options.runtime)}. {output / 'sheet.png'} has two rows from each.\n")
    print(table(["Sampler", *(title for title, _ in COLUMNS.values())], rows))


if __name__ == "__main__":
    main()
