"""Each command as a new process, and through the API in this warm one."""

import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import latentgen
from benchmarks.speed.timing import process, seconds

HEADER = ["Job", "Command", "Peak memory", "Python API"]


def _row(folder: Path, words: str, device: str, title: str = "", api: float | None = None) -> list[str]:
    elapsed, peak = process(
        folder, "-m", "latentgen", *shlex.split(words), *["--device", device] * (words != "--help")
    )
    return [
        f"`{words}`{title and ', '}{title}",
        f"{elapsed:.1f} s",
        f"{peak:.1f} GB",
        f"{api:.2f} s" if api else "",
    ]


def usual(device: str, folder: Path, *, offline: bool) -> Iterator[list[str]]:
    images = folder / "images.npy"
    np.save(images, np.random.default_rng(0).integers(256, size=(5000, 32, 32, 3), dtype=np.uint8))
    work, output = {"workdir": folder / "api", "device": device}, folder / "api-samples"
    jobs = [
        ("encode images.npy --steps 20", "", lambda: latentgen.encode(images, steps=20, **work)),
        ("encode images.npy", "again", lambda: latentgen.encode(images, **work)),
        ("fit --steps 50", "", lambda: latentgen.fit(steps=50, **work)),
        ("sample -n 64", "", lambda: latentgen.sample(64, output, **work)),
        ("export", "", lambda: latentgen.export(folder / "api.safetensors", workdir=work["workdir"])),
    ]
    if not offline:
        jobs += [("eval -n 100", title, lambda: latentgen.evaluate(100, **work)) for title in ("", "again")]
    elapsed, peak = process(folder, "-c", "import torch")
    yield ['`python -c "import torch"`', f"{elapsed:.1f} s", f"{peak:.1f} GB", ""]
    yield _row(folder, "--help", device)
    for words, title, call in jobs:
        yield _row(folder, words, device, title, seconds(call))


def jobs(device: str, folder: Path, work: Path) -> Iterator[list[str]]:
    """Variations and labelled sets, from the conditional run in the work folder `work`."""
    shutil.copytree(work, folder / "latentgen-work", dirs_exist_ok=True)
    shared = {"workdir": folder / "latentgen-work", "device": device, "overwrite": True}
    picture = latentgen.sample(1, folder / "first", **shared).path / "000000.png"
    shutil.copy(picture, folder / "picture.png")
    model = latentgen.export(folder / "sampler.safetensors", workdir=shared["workdir"], overwrite=True).path
    cases = {
        "-n 64": {},
        "--like 17": {"like": 17},
        "--like picture.png": {"like": picture},
        "--like picture.png --model sampler.safetensors": {"like": picture, "model": model},
        "--like picture.png -n 5000": {"like": picture, "n": 5000},
        "--per-class 10 --folders": {"per_class": 10, "folders": True},
        "--per-class 1000 --folders": {"per_class": 1000, "folders": True},
    }
    for words, options in cases.items():
        api = seconds(partial(latentgen.sample, output=folder / "api-jobs", **shared, **options))
        row = _row(folder, f"sample {words} --overwrite", device, api=api)
        yield [f"`sample {words}`", *row[1:]]


def large(device: str, folder: Path) -> Iterator[list[str]]:
    """Follows `usual`, whose sampler it uses."""
    yield _row(folder, "sample -n 50000", device)
    np.save(folder / "latents.npy", np.random.default_rng(0).standard_normal((2_000_000, 128), np.float32))
    (folder / "tight.toml").write_text("[resources]\nlatent_megabytes = 100\n")
    yield _row(folder, "encode --latents latents.npy -w big", device, "2 million of 128")
    yield _row(folder, "fit --steps 100 -w big", device)
    yield _row(folder, "fit --steps 600 -w big --config tight.toml", device, "100 MB of 820 at a time")


def folders(device: str, folder: Path, autoencoder: Path, counts: list[int]) -> Iterator[list[str]]:
    """Folders of distinct JPEG files, of the size of CelebA's."""
    (images := folder / "jpegs").mkdir()
    random, made = np.random.default_rng(0), 0
    for count in sorted(counts):
        for index in range(made, count):
            small = Image.fromarray(random.integers(256, size=(22, 18, 3), dtype=np.uint8))
            small.resize((178, 218), Image.Resampling.BILINEAR).save(images / f"{index}.jpg")
        made, words = count, f"encode jpegs --autoencoder {shlex.quote(str(autoencoder))} -w jpeg-work"
        for title in (f"{count:,} files", "again"):
            yield [f"`encode jpegs`, {title}", *_row(folder, words, device)[1:]]
        shutil.rmtree(folder / "jpeg-work")
