"""Default `fit` on few images, a third of them with two re-saved copies, or with one class made rare."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import latentgen
from benchmarks import options as shared
from benchmarks.quality.contenders import CONTENDERS
from benchmarks.quality.judge import Judge, copying
from benchmarks.quality.trial import Trial
from benchmarks.report import table
from latentgen.config import Config
from latentgen.evaluation.scores import Overlap
from latentgen.images.pixels import to_image
from latentgen.images.reader import Reader
from latentgen.images.sources import open_source
from latentgen.progress import silent
from latentgen.workdir.folder import Workdir


def small_row(
    parent: Workdir, judge: Judge, config: Config, count: int, folder: Path, output: Path
) -> list[object]:
    """The parent's test split is the unseen data, since the small set's own is too small to judge by."""
    cache, shape, work = parent.cache(), parent.settings().image_shape, Workdir(folder / f"work-{count}")
    reader = Reader(
        open_source(Path(parent.settings().source)), strict=True, progress=silent, known=cache.hashes()
    )
    (images := folder / f"images-{count}").mkdir()
    for index, image in enumerate(map(to_image, reader.read(cache.selected("train")[:count], shape)[1])):
        image.save(images / f"{index}.png")
        if index % 3 == 0:
            image.save(images / f"{index} copy.jpg", quality=85)
            image.resize((2 * image.width, 2 * image.height), Image.Resampling.LANCZOS).save(
                images / f"{index} large.png"
            )
    encoded = latentgen.encode(images, workdir=work.path, autoencoder=parent.path)
    fitted, train = (
        latentgen.fit(workdir=work.path, config=config, device=str(judge.runtime.device)),
        work.cache().latents("train")[:, 0],
    )
    ours = judge.score(drawn := latentgen.load(work.path).latents(judge.samples), train=train)
    (output / f"small-{count}.png").write_bytes(judge.sheet(drawn, "small set"))
    trial = Trial(work, judge.runtime, config, None, 0, judge.samples)
    peer = judge.score(CONTENDERS["mixture-10"](trial)[0].latents, train=train)
    cells = (f"{s['excess']:.1f}, {s['novelty']:.2f}, {s['copy_rate']:.1%}" for s in (ours, peer))
    return [f"{count:,}", f"{encoded.duplicates:,} of {encoded.images - count:,}", fitted.kept, *cells]


def rare_rows(
    parent: Workdir, judge: Judge, config: Config, name: str, folder: Path, steps: int | None
) -> list[list[object]]:
    cache, work = parent.cache(), Workdir(folder / "rare")
    names, keys = cache.labels().by_key, cache.selected("train")
    common, own = ([key for key in keys if (names[key] == name) == wanted] for wanted in (False, True))
    keys = common + own[: len(common) // 99]
    np.savez(folder / "rare.npz", latents=cache.gather(keys)[:, 0], labels=[names[key] for key in keys])
    latentgen.encode(latents=folder / "rare.npz", workdir=work.path)
    latentgen.fit(
        workdir=work.path, conditional=True, config=config, steps=steps, device=str(judge.runtime.device)
    )
    unseen = cache.gather([key for key in cache.selected("test") if names[key] == name])[:, 0]
    sets = {
        "Other real images": cache.gather(own[-len(unseen) :])[:, 0],
        "Samples": latentgen.load(work.path).latents(len(unseen), classes=name),
    }
    reference, train, rows = judge.features(unseen), work.cache().latents("train")[:, 0], []
    for title, latents in sets.items():
        overlap, near = (
            Overlap.measure(judge.features(latents), reference, 3),
            copying(latents, unseen, train),
        )
        shares = (f"{value:.2f}" for value in (overlap.precision.mean(), overlap.recall.mean(), near.novelty))
        rows.append([title, *shares, f"{near.copy_rate:.1%}"])
    return rows


def main() -> None:
    parser = shared.parser(__doc__)
    parser.add_argument("--images", nargs="+", type=int, default=[200, 1000, 3670])
    parser.add_argument("--rare", metavar="CLASS", help="cut this class to 1%% of the data instead")
    parser.add_argument("--steps", type=int, help="for --rare")
    options = parser.parse_args()
    judge = shared.judge(options)
    config = shared.config(options)
    with tempfile.TemporaryDirectory() as folder:
        if options.rare:
            rows = rare_rows(options.workdir, judge, config, options.rare, Path(folder), options.steps)
            print(table(["Of that class", "Precision", "Recall", "Novelty", "Copy rate"], rows))
        else:
            rows = [
                small_row(options.workdir, judge, config, count, Path(folder), options.output)
                for count in options.images
            ]
            print("Each sampler's excess FD, novelty and copy rate:\n")
            print(table(["Images", "Copies found", "Stage kept", "latentgen", "Mixture of 10"], rows))


if __name__ == "__main__":
    main()
