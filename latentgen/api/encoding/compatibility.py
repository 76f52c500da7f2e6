"""Whether an `encode` may add to a used work folder. Latents of two kinds are never mixed."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from latentgen.api.encoding.latent_file import LatentFile
from latentgen.config import Alpha, AutoencoderConfig
from latentgen.errors import InputError
from latentgen.images.levels import BYTES
from latentgen.images.reader import Reader
from latentgen.progress import Notice
from latentgen.workdir.cache import Cache
from latentgen.workdir.folder import Settings, Workdir

_PLAIN = {BYTES: [0.0, 255.0]}
_LABEL_OPTIONS = ("labels", "label-column", "file-column")


def continued(
    work: Workdir,
    wanted: Settings,
    size: tuple[int, int] | None,
    alpha: Alpha | None,
    pixel_range: tuple[float, float] | None,
    cache: Cache,
    inputs: Reader | LatentFile,
    keys: Sequence[bytes],
) -> Settings:
    """Check that a request to encode these `keys` agrees with a used work folder, and return its settings.

    The settings come back with the request's paths, options, levels and bands.
    """
    stored, cached = work.settings(), set(cache.keys())
    given = stored.training | {"config": asdict(AutoencoderConfig(**stored.training.get("config", {})))}
    changed = [option for option, value in wanted.training.items() if given.get(option) != value]
    shape, held = stored.image_shape, None
    if wanted.imported != stored.imported or not _same_source(
        wanted.source, stored.source, inputs.keys, cached
    ):
        held = f"latents from another source, {stored.source}"
    elif (wanted.fingerprint or wanted.autoencoder) != (stored.fingerprint or stored.autoencoder):
        held = f"latents for another --autoencoder, {stored.autoencoder or 'none'}"
        held += " before it changed" if wanted.autoencoder == stored.autoencoder else ""
    elif shape and size not in (None, shape.size):
        held = f"latents of another --size, {shape.width}x{shape.height}"
    elif shape and alpha and (alpha == "keep") != shape.has_alpha:
        held = f"latents made {'with' if shape.has_alpha else 'without'} transparency"
    elif wanted.mirror != stored.mirror:
        held = f"latents made {'with' if stored.mirror else 'without'} --mirror"
    elif wanted.distinct and not stored.distinct:
        held = "splits made without --distinct"
    elif stored.levels is not None and wanted.bands != stored.bands:
        held = "latents made with other --bands"
    elif (
        stored.levels is not None
        and not (_PLAIN | (wanted.levels or {})).items() >= (_PLAIN | stored.levels).items()
    ):
        held = "latents made with other --levels"
    elif pixel_range and pixel_range not in work.autoencoder(encoder=False).pixel_ranges:
        held = "latents made with another --pixel-range"
    elif changed:
        held = f"an autoencoder trained with another --{changed[0]}"
    elif isinstance(inputs, LatentFile):
        held = f"latents of shape {cache.latent_shape}" if inputs.shape != cache.latent_shape else None
    elif shape and shape.channels == 1 and not inputs.all_grey([key for key in keys if key not in cached]):
        held = "latents of grey images, and some of these are in colour"
    if held:
        raise InputError(f"{work.path} already holds {held}. Give another work folder with -w.")
    if isinstance(inputs, Reader) and 0 < 4 * stored.trained_on < len(keys):
        advice = "A new work folder (-w) would train a better one on all of these."
        inputs.progress(Notice(f"The autoencoder was made for {stored.trained_on:,} images. {advice}"))
    # --limit holds for one command, and labels stay until others are asked for.
    relabelled = wanted.options.keys() & _LABEL_OPTIONS
    dropped = ("limit", *(_LABEL_OPTIONS if relabelled else ()))
    options = {name: word for name, word in stored.options.items() if name not in dropped} | wanted.options
    paths = replace(stored, source=wanted.source, autoencoder=wanted.autoencoder, options=options)
    return replace(paths, levels=wanted.levels, bands=wanted.bands)


def _same_source(path: str, stored_path: str, keys: Sequence[bytes], cached: set[bytes]) -> bool:
    """Whether a source is the one that filled the cache.

    One that was moved or copied is known by its content. A parent or a subfolder is another source.
    """
    if path == stored_path:
        return True
    nested = Path(path).is_relative_to(stored_path) or Path(stored_path).is_relative_to(path)
    return not nested and 2 * len(cached.intersection(keys)) > len(cached)
