"""Train on CIFAR-10 with its classes for a given time, and print FID-50k beside CCF-GAN's."""

import argparse
import time
from pathlib import Path

import latentgen
from benchmarks.pictures.contenders import ENCODING
from benchmarks.report import hardware, table
from latentgen.cli.display import progress_display
from latentgen.config import MAX_SCORED, parse_budget
from latentgen.runtime.device import Runtime

CCF_GAN = 6.08


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the 50,000 training images, with their classes")
    parser.add_argument("--time-limit", default="1h", help="for `encode` and `fit` together")
    parser.add_argument("--feature-weights", type=Path, help="Inception's, in place of the download")
    parser.add_argument("--samples", type=int, default=MAX_SCORED)
    parser.add_argument("--output", type=Path, default=Path("benchmark-results/cifar"))
    options = parser.parse_args()
    seconds = parse_budget(None, options.time_limit)
    encoding = ENCODING["latentgen"] * seconds
    started = time.monotonic()
    with progress_display(quiet=False) as progress:
        shared = {"workdir": options.output / "work", "progress": progress}
        latentgen.encode(options.images, mirror=True, time_limit=encoding, **shared)
        latentgen.fit(conditional=True, all_images=True, time_limit=seconds - encoding, **shared)
        spent = time.monotonic() - started
        latentgen.sample(output=options.output / "samples", per_class=6, overwrite=True, **shared)
        protocol = {"reference": "all", "features": "inception", "feature_weights": options.feature_weights}
        result = latentgen.evaluate(options.samples, **protocol, **shared)
    ours = [f"{value:.2f}" for value in (result.fid, result.precision, result.recall, result.novelty)]
    rows = [["latentgen", f"{spent:,.0f} s", *ours], ["CCF-GAN, as published", "", CCF_GAN, "", "", ""]]
    print(f"{hardware(Runtime.choose())}.\n{result.protocol}.\n")
    print(table(["Method", "Training", "FID", "Precision", "Recall", "Novelty"], rows))


if __name__ == "__main__":
    main()
