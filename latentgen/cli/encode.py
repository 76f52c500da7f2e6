"""`latentgen encode`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from latentgen.cli import options
from latentgen.cli.display import dimensions
from latentgen.cli.session import run

if TYPE_CHECKING:
    from latentgen.api.encode import Encoded

_SKIPS_LISTED = 20


def encode(
    source: Annotated[
        Path | None, Argument(help="A folder of images, or an .npy or .npz file of them.")
    ] = None,
    autoencoder: Annotated[
        str | None,
        Option(
            metavar="SPEC", help="A diffusers Hub id or folder, or another work folder. [default: builtin]"
        ),
    ] = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="Resize and crop to this. [default: from the images]")
    ] = None,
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
    latents: Annotated[
        Path | None, Option(metavar="FILE", help="Import ready latents (N, ...) from an .npy.")
    ] = None,
    steps: options.Steps = None,
    time_limit: options.TimeLimit = None,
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
    for skipped in result.skipped[:_SKIPS_LISTED]:
        yield f"Skipped {skipped.path}: {skipped.reason}"
    if len(result.skipped) > _SKIPS_LISTED:
        yield f"Skipped {len(result.skipped) - _SKIPS_LISTED:,} more; --json lists them all."
    what = f"images at {result.image_shape}" if result.reconstructions else "examples"
    shape = dimensions(result.latent_shape)
    yield f"{result.images:,} {what}, {result.encoded:,} newly encoded. Latent shape: {shape}."
    splits = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    yield f"Splits: {splits}." + (
        f" Duplicates left out: {result.duplicates:,}." if result.duplicates else ""
    )
    if result.pruned:
        yield f"Pruned {result.pruned:,} latents."
    if result.reconstructions:
        yield f"Samples can look no better than {result.reconstructions} (PSNR {result.psnr:.1f} dB)."
    yield f"Next: {result.next}"
