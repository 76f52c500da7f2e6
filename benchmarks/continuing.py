"""`fit --from`: a run in two parts against one whole run, or fine-tuning against a cold start."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import latentgen
from benchmarks import options as shared
from benchmarks.quality.judge import Judge, copying
from benchmarks.report import table
from latentgen.config import Config
from latentgen.evaluation.scores import Overlap, frechet_distance
from latentgen.workdir.folder import Workdir


def in_parts(
    work: Workdir, judge: Judge, config: Config, folder: Path, steps: int, seeds: list[int]
) -> Iterator[list[str]]:
    shutil.copytree(work.path, folder, ignore=shutil.ignore_patterns("runs"), dirs_exist_ok=True)
    for seed in seeds:
        fit = partial(
            latentgen.fit, workdir=folder, config=config, seed=seed, device=str(judge.runtime.device)
        )
        first = fit(steps=steps)
        runs = first, fit(from_=first.run, steps=2 * steps), fit(steps=3 * steps)
        drawn = (latentgen.load(folder, name=run.run).latents(judge.samples, seed) for run in runs)
        yield (row := [str(seed), *(f"{judge.score(latents)['excess']:.2f}" for latents in drawn)])
        print(*row, file=sys.stderr, flush=True)


def fine_tuned(
    work: Workdir, judge: Judge, config: Config, folder: Path, name: str, images: int, output: Path
) -> Iterator[list[str]]:
    """The sampler has seen every class but one. A few images of that one train, and the rest of it judge."""
    cache = work.cache()
    names = cache.labels().by_key
    keys = [key for split in ("train", "validation", "test") for key in cache.selected(split)]
    others, own = (
        cache.gather([k for k in keys if (names.get(k) == name) == is_own])[:, 0] for is_own in (False, True)
    )
    for title, latents in (("theirs", others), ("ours", own[:images])):
        np.save(folder / f"{title}.npy", latents)
        latentgen.encode(latents=folder / f"{title}.npy", workdir=folder / title, autoencoder=work.path)
    fit = partial(latentgen.fit, config=config, device=str(judge.runtime.device))
    fit(workdir=folder / "theirs")
    sampler = latentgen.export(folder / "theirs.safetensors", workdir=folder / "theirs").path
    unseen = own[images:][: judge.samples]
    reference = judge.features(unseen)
    runs = {"cold-start": {}, "fine-tuned": {"from_": sampler}}
    seconds = {
        title: fit(workdir=folder / "ours", name=title, **start).seconds for title, start in runs.items()
    }
    for title in ("their-sampler", *runs):
        opened = latentgen.load(folder / "ours", name=title) if title in runs else latentgen.load(sampler)
        features = judge.features(drawn := opened.latents(len(unseen)))
        overlap = Overlap.measure(features, reference, 3)
        near = copying(drawn, unseen, own[:images])
        (output / f"{title}.png").write_bytes(judge.sheet(drawn, title))
        figures = (
            frechet_distance(features, reference),
            overlap.precision.mean(),
            overlap.recall.mean(),
            near.novelty,
        )
        time = f"{seconds[title]:.0f} s" if title in runs else ""
        yield [title, time, *(f"{figure:.2f}" for figure in figures), f"{near.copy_rate:.1%}"]


def main() -> None:
    parser = shared.parser(__doc__)
    parser.add_argument(
        "--steps", type=int, default=3000, help="of the first part; the second has twice as many"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--fine-tune", metavar="CLASS", help="measure fine-tuning on this class instead")
    parser.add_argument("--images", type=int, default=300, help="for --fine-tune")
    options = parser.parse_args()
    judge = shared.judge(options)
    with tempfile.TemporaryDirectory() as name:
        if options.fine_tune:
            rows = fine_tuned(
                options.workdir,
                judge,
                shared.config(options),
                Path(name),
                options.fine_tune,
                options.images,
                options.output,
            )
            print(table(["Sampler", "Training", "FD", "Precision", "Recall", "Novelty", "Copy rate"], rows))
        else:
            steps = options.steps
            rows = in_parts(options.workdir, judge, shared.config(options), Path(name), steps, options.seeds)
            print(
                table(
                    ["Seed", f"{steps:,} steps", f"Then {2 * steps:,} more", f"{3 * steps:,} at once"], rows
                )
            )


if __name__ == "__main__":
    main()
