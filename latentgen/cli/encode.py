"""`latentgen encode`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from latentgen.cli import options
from latentgen.cli.display import dimensions
from latentgen.cli.session import run
from latentgen.config import Alpha
from latentgen.progress import listing, tally

if TYPE_CHECKING:
    from latentgen.api.encode import Encoded

_LISTED = 20


def encode(
    source: Annotated[
        Path | None, Argument(help="A folder of images, a zip or tar, an .npy or .npz, or Parquet.")
    ] = None,
    autoencoder: Annotated[
        str | None,
        Option(
            metavar="SPEC",
            help="A diffusers Hub id, folder or checkpoint, a pythae folder, timm:NAME, FILE.py:FUNCTION, "
            "'FILE.py:CLASS(ARGUMENTS)', or another work folder. [default: builtin]",
        ),
    ] = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="Resize and crop to this. [default: from the images]")
    ] = None,
    alpha: Annotated[
        Alpha | None,
        Option(help="Keep transparency, or lay it over white. [default: keep, if the set uses it]"),
    ] = None,
    levels: Annotated[
        str | None,
        Option(metavar="BLACK,WHITE", help="The stored values that mean those. [default: from the images]"),
    ] = None,
    bands: Annotated[
        str | None,
        Option(metavar="N[,N,N]", help="The bands to use as grey, or as RGB."),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A CSV, JSON Lines or text table of classes, or `folders`. [default: the source's]",
        ),
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that holds the class.")
    ] = None,
    file_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that names the files, if several could.")
    ] = None,
    distinct: Annotated[
        bool,
        Option("--distinct", help="Count near-copies, such as the frames of a burst, as separate examples."),
    ] = False,
    mirror: Annotated[
        bool, Option("--mirror", help="Also learn mirror images. Wrong for text and digits.")
    ] = False,
    limit: Annotated[
        int | None, Option(metavar="N", help="Use a fixed random sample of this many images.")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Stop at an unreadable image, and do not skip it.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Delete the latents of images that are not in use.")
    ] = False,
    tune_decoder: Annotated[
        bool,
        Option("--tune-decoder", help="Train the built-in decoder further. Latents and runs stay valid."),
    ] = False,
    latents: Annotated[
        Path | None, Option(metavar="FILE", help="Import ready latents (N, ...) from an .npy.")
    ] = None,
    revision: Annotated[
        str | None, Option(metavar="REF", help="A Hub autoencoder's branch, tag or commit.")
    ] = None,
    subfolder: Annotated[
        str | None, Option(metavar="DIR", help="Where a diffusers repository keeps it.")
    ] = None,
    variant: Annotated[str | None, Option(metavar="NAME", help="Which of its weights, such as fp16.")] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="A state dict for FILE.py:FUNCTION.")] = None,
    encoder_weights: Annotated[
        Path | None, Option(metavar="FILE", help="In place of that: the state dict of its `encoder`,")
    ] = None,
    decoder_weights: Annotated[Path | None, Option(metavar="FILE", help="and that of its `decoder`.")] = None,
    pixel_range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="Black and white for that model. [default: -1,1]")
    ] = None,
    steps: options.Steps = None,
    time_limit: options.TimeLimit = None,
    tensorboard: options.Tensorboard = None,
    workdir: options.Workdir = None,
    config: options.ConfigFile = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    debug: options.Debug = False,
) -> None:
    """Cache the latents of a set of images.

    Without --autoencoder, a compact one is first trained on the images, and then frozen.
    """
    run("encode", _describe, **locals())


def _describe(result: "Encoded") -> Iterator[str]:
    for word, entries in (("Skipped", result.skipped), ("Unlabelled", result.unlabelled)):
        yield from (f"{word} {entry.path}: {entry.reason}" for entry in entries[:_LISTED])
        if len(entries) > _LISTED:
            yield f"{word} {len(entries) - _LISTED:,} more; --json lists them all."
    if result.ignored:
        yield f"Other files: {tally(result.ignored)}."
    what = f"images at {result.image_shape}" if result.reconstructions else "examples"
    shape = dimensions(result.latent_shape)
    yield f"{result.images:,} {what}, {result.encoded:,} newly encoded. Latent shape: {shape}."
    splits = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    yield f"Splits: {splits}." + (
        f" Duplicates left out: {result.duplicates:,}." if result.duplicates else ""
    )
    if result.near_copies:
        yield f"Near-copies: {result.near_copies:,}. Each group shares a split, and counts as one example."
    for depth, (black, white) in result.levels.items():
        yield f"In {depth} images, {black:g} is black and {white:g} is white. --levels sets that."
    if result.classes:
        yield f"Classes: {listing([f'{name} ({count:,})' for name, count in result.classes.items()])}."
        yield "To choose the class of a sample, train with `fit --conditional`."
    if result.decoder_tuned:
        yield "The decoder is tuned, and every run now uses it. Export again to update a sampler."
    if result.pruned:
        yield f"Pruned {result.pruned:,} latents."
    if result.reconstructions:
        yield f"Samples can look no better than {result.reconstructions} (PSNR {result.psnr:.1f} dB)."
    yield from (f"Warning: {warning}" for warning in result.warnings)
    yield f"Next: {result.next}"
