"""FID of a run's samples against its whole set, from latentgen and from torch-fidelity, with their times."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import torch
from torch_fidelity import calculate_metrics

import latentgen
from benchmarks.report import hardware, table
from latentgen.api.encoding.source import stored_images
from latentgen.autoencoders.weights import read_weights
from latentgen.evaluation import inception
from latentgen.images.pixels import to_image
from latentgen.progress import silent
from latentgen.runtime.device import Runtime
from latentgen.workdir.folder import Workdir
from latentgen.workdir.splits import SPLITS


def write_real_images(work: Workdir, folder: Path) -> None:
    """torch-fidelity gets them at the size that latentgen would bring them to."""
    folder.mkdir()
    keys = [key for split in SPLITS for key in work.cache().selected(split)]
    for index, pixels in enumerate(stored_images(work, silent).read(keys, work.settings().image_shape)[1]):
        to_image(pixels).save(folder / f"{index}.png", compress_level=1)


def write_weights(given: Path | None, path: Path) -> None:
    """torch-fidelity reads only its own layout, with a classifier that FID does not use."""
    weights = read_weights(given, "--feature-weights") if given else inception.published()
    classifier = {"fc.weight": torch.zeros(1008, 2048), "fc.bias": torch.zeros(1008)}
    torch.save(inception.reference_model(weights).state_dict() | classifier, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Workdir, help="a work folder with a finished run")
    parser.add_argument("--feature-weights", type=Path, help="Inception's, in place of the download")
    parser.add_argument("--samples", type=int, default=2000)
    options = parser.parse_args()
    runtime = Runtime.choose()
    with tempfile.TemporaryDirectory() as folder:
        real, samples, weights, work = (Path(folder, name) for name in ("real", "samples", "w.pth", "work"))
        shutil.copytree(options.workdir.path, work, ignore=shutil.ignore_patterns("features"))
        latentgen.sample(options.samples, samples, workdir=work)
        write_real_images(options.workdir, real)
        write_weights(options.feature_weights, weights)

        def ours() -> float:
            protocol = {"reference": "all", "features": "inception", "feature_weights": weights}
            return latentgen.evaluate(options.samples, workdir=work, images=samples, **protocol).fd

        def theirs() -> float:
            return calculate_metrics(
                input1=str(samples),
                input2=str(real),
                fid=True,
                cuda=runtime.device.type == "cuda",
                feature_extractor_weights_path=str(weights),
                cache=False,
                verbose=False,
            )["frechet_inception_distance"]

        rows = []
        for name, score in (("latentgen", ours), ("torch-fidelity", theirs)):
            started = time.monotonic()
            rows.append([name, f"{score():.3f}", f"{time.monotonic() - started:.0f} s"])
    print(f"{hardware(runtime)}.\n\n{table(['Tool', 'FID', 'Time'], rows)}")


if __name__ == "__main__":
    main()
