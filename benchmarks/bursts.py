"""Default `encode` and `fit` on photographs that are saved several times, with small shifts."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torchvision.utils import save_image

import latentgen
from benchmarks.report import table
from latentgen.evaluation.scores import Copying, nearest

_SIDE, _SHIFT, _EXPOSURE, _UNSEEN = 64, 4, 0.1, 1000


def frames(files: list[Path], count: int) -> np.ndarray:
    random, found = np.random.default_rng(0), []
    for file in files:
        photo = Image.open(file).convert("RGB").resize((_SIDE, _SIDE))
        for x, y in random.integers(_SHIFT + 1, size=(count, 2)).tolist():
            crop = photo.resize(photo.size, box=(x, y, x + _SIDE - _SHIFT, y + _SIDE - _SHIFT))
            found.append(ImageEnhance.Brightness(crop).enhance(1 + random.uniform(-_EXPOSURE, _EXPOSURE)))
    return np.stack(found)


def row(files: list[Path], subjects: int, count: int, distinct: bool, output: Path) -> list[object]:
    """Distances are between pixels, so the row does not rest on the latents that `fit` checks itself by."""
    images, unseen = frames(files[:subjects], count), frames(files[-_UNSEEN:], 1)
    with tempfile.TemporaryDirectory() as folder:
        np.save(source := Path(folder, "frames.npy"), images)
        encoded = latentgen.encode(source, workdir=(work := Path(folder, "work")), distinct=distinct)
        fitted = latentgen.fit(workdir=work)
        samples = latentgen.load(work).sample(_UNSEEN)
    sources, others = (torch.from_numpy(x).permute(0, 3, 1, 2) / 255 for x in (images, unseen))
    (ours, places), (theirs, _) = (
        nearest(x, [(torch.arange(len(sources)), sources)], 1) for x in (samples, others)
    )
    name = f"{subjects} x {count}{', --distinct' * distinct}"
    save_image(torch.cat([samples[:12], sources[places[:12, 0]]]), output / f"bursts {name}.png", nrow=12)
    near = Copying.measure(ours, theirs).copy_rate
    return [name, encoded.images - encoded.near_copies, f"{fitted.novelty:.2f}", f"{near:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of over 1,100 JPEGs")
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"), help="for the sheets")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    files = sorted(options.photos.rglob("*.jpg"))
    sets = ((60, 1, False), (60, 5, False), (60, 5, True))
    rows = [row(files, *sizes, options.output) for sizes in sets]
    print(
        table(["Photographs x frames", "Examples counted", "`fit`'s novelty", "Samples near a source"], rows)
    )


if __name__ == "__main__":
    main()
