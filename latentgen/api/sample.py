"""`sample`: images or latents from a trained generator, streamed to disk."""

from pathlib import Path
from typing import get_args

from latentgen.api.load import from_workdir, open_sampler, with_code
from latentgen.api.sampling.layout import Layout
from latentgen.api.sampling.writing import Sampled, Writer
from latentgen.config import DEFAULT_SAMPLES, MAX_ANIMATION_PIXELS, ImageFormat, check_choice, check_positive
from latentgen.errors import InputError
from latentgen.progress import Notice, Progress, listing, silent
from latentgen.runtime.device import Runtime
from latentgen.sampling.draws import FRAMES, Classes, Draws
from latentgen.sampling.likeness import Like, Likeness
from latentgen.sampling.sampler import Sampler
from latentgen.workdir.folder import PathLike, Workdir

_USUAL_COUNT = 64


def sample(
    n: int | None = None,
    output: PathLike = DEFAULT_SAMPLES,
    *,
    workdir: PathLike | None = None,
    model: PathLike | None = None,
    name: str | None = None,
    autoencoder: str | None = None,
    classes: Classes = None,
    per_class: int | None = None,
    folders: bool = False,
    like: Like = None,
    strength: float | None = None,
    truncation: float = 1.0,
    interpolate: bool = False,
    frames: int | None = None,
    animation: PathLike | None = None,
    format: ImageFormat = "png",
    latents: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    distributed: bool = False,
    progress: Progress = silent,
) -> Sampled:
    """Write `n` images into the folder `output` with a contact sheet beside it, or `latents.npy`.

    `n` is 64 unless it or `per_class` is given. `like` asks for variations of a picture or of a sample.
    """
    check_positive("-n", n)
    check_positive("--per-class", per_class)
    check_choice("--format", format, get_args(ImageFormat))
    folder, runtime = Path(output), Runtime.choose(device, precision, distributed=distributed)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give -o a folder.")
    if model is None:
        sampler = from_workdir(Workdir(workdir), name, runtime)
        if not latents or like not in (None, [], ()):
            sampler = with_code(sampler, autoencoder, remembered=True)
    else:
        sampler = open_sampler(model, name, autoencoder, runtime)
    on_path = bool(interpolate or animation or frames is not None)
    if per_class or folders:
        _check_classes(sampler, latents=latents and folders)
    if per_class:
        if n or on_path or like not in (None, [], ()):
            raise InputError("--per-class sets the images by itself. Drop -n, --like and --interpolate.")
        asked = sampler.draws(seed, classes).asked
        names = list(sampler.classes)
        classes = [names[number] for number in dict.fromkeys(asked)] or names
        n = per_class * len(classes)
    n = n or _USUAL_COUNT
    likeness = Likeness.of(like, strength, n if on_path else None)
    if likeness and frames is not None:
        raise InputError("With --like, -n is the number of images on the whole path. Drop --frames.")
    if film := Path(animation) if animation else None:
        _check_animation(film, n, sampler, latents=latents)
    if likeness:
        draws: Draws = likeness.draws(sampler, sampler.draws(seed, classes, truncation), progress)
    else:
        draws = sampler.draws(seed, classes, truncation, FRAMES if on_path and frames is None else frames)
    writer = Writer(sampler, draws, n, folder, overwrite, progress)
    if latents:
        return runtime.ranks.lead(writer.latents)
    if sampler.required_decoder().shape.has_alpha and (format == "jpg" or str(film).lower().endswith(".gif")):
        progress(
            Notice("JPEG and GIF files show these images over white. PNG and WebP keep their transparency.")
        )
    layout = Layout(folder, draws, format, by_class=folders)
    if renamed := [f"{new} for {name}" for name, new in layout.subfolders.items() if new != name]:
        progress(Notice(f"Some classes' folders have safer names: {listing(renamed)}."))
    return writer.images(layout, film)


def _check_classes(sampler: Sampler, *, latents: bool) -> None:
    if not sampler.classes:
        raise InputError(
            "--per-class and --folders need a generator with classes. Run `latentgen fit --conditional`."
        )
    if latents:
        raise InputError("--latents writes one file. Drop --folders.")


def _check_animation(path: Path, n: int, sampler: Sampler, *, latents: bool) -> None:
    if latents or path.suffix.lower() not in (".gif", ".webp"):
        raise InputError(f"--animation {path} must end in .gif or .webp, and cannot go with --latents.")
    shape = sampler.required_decoder().shape
    if n > (most := MAX_ANIMATION_PIXELS // (shape.height * shape.width)):
        raise InputError(f"An animation of this size holds at most {most:,} frames. Give a smaller -n.")
