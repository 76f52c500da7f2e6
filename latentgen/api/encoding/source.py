"""Opening a source of images for a work folder, with one scale of brightness for the whole set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latentgen.api.outputs import own_files
from latentgen.config import Range
from latentgen.images import levels
from latentgen.images.levels import BYTES, SURVEYED, Reading
from latentgen.images.masks import find_masks
from latentgen.images.reader import Reader
from latentgen.images.sources import open_source
from latentgen.progress import Notice, Progress
from latentgen.workdir.folder import Workdir

_DARK = 32


def stored_images(work: Workdir, progress: Progress) -> Reader:
    """A work folder's images, read as `encode` read them."""
    settings = work.settings()
    source = open_source(Path(settings.source), own_files, settings.reading)
    return Reader(
        source, strict=False, progress=progress, known=work.cache().hashes(), reading=settings.reading
    )


def open_samples(path: Path, work: Workdir, progress: Progress) -> Reader:
    """Open images that are to be compared with a work folder's, on its scale of brightness if deep."""
    reading = work.settings().reading_of_others
    reader = Reader(open_source(path, own_files, reading), strict=False, progress=progress, reading=reading)
    scales = dict(reading.levels)
    for depth, keys in ({} if reader.source.levels else reader.depths(sorted(reader.deep))).items():
        if depth != BYTES:
            scales |= _deep_levels(reader, depth, keys, scales.get(depth))
    reader.reading = replace(reading, levels=scales)
    return reader


def open_images(
    path: Path,
    work: Workdir,
    asked: Range | None,
    bands: tuple[int, ...] | None,
    *,
    strict: bool,
    progress: Progress,
) -> Reader:
    """Open the images at `path` for `encode`, and settle their levels: the values for black and white.

    The levels are those `asked` for, or else the work folder's, or else the set's own.
    """
    stored = work.settings() if work.started else None
    before = stored.reading if stored else Reading()
    reading = Reading(
        dict.fromkeys((BYTES, "integer", "float"), asked) if asked else before.levels,
        bands or before.bands,
        before.pixel_art,
    )
    # Files are hashed again if their depths were never noted.
    known = work.cache().hashes() if stored and stored.levels is not None else None
    reader = Reader(
        open_source(path, own_files, reading), strict=strict, progress=progress, known=known, reading=reading
    )
    reader.set_aside(find_masks(reader), "masks of other images")
    scales = {**before.levels, **reader.source.levels}
    if reader.source.levels.get(BYTES) == (0, 255) and not (stored or asked):
        _dark_levels(reader)
    if not reader.source.levels:
        deep = {depth: keys for depth, keys in reader.depths(sorted(reader.deep)).items() if depth != BYTES}
        scales |= dict.fromkeys([*scales, *deep] or [BYTES], asked) if asked else {}
        for depth, keys in deep.items():
            scales |= _deep_levels(reader, depth, keys, scales.get(depth))
        if not (stored or scales):
            scales = _dark_levels(reader)
        if stored and stored.levels is None and deep:
            advice = "A new work folder (-w) would give them all the same one."
            progress(
                Notice(f"The images already in {work.path} each had a brightness scale of its own. {advice}")
            )
    reader.reading = replace(reading, levels=scales)
    return reader


def _deep_levels(reader: Reader, depth: str, keys: Sequence[bytes], fixed: Range | None) -> dict[str, Range]:
    if not (extents := list(reader.extents(keys[:SURVEYED]))):
        return {}
    black, white = scale = fixed or levels.choose(levels.bulk(extents), depth)
    if clipped := sum(levels.is_clipped(extent, scale) for extent in extents):
        reader.progress(
            Notice(
                f"{clipped:,} of {len(extents):,} {depth} images looked at go well beyond the set's levels, "
                f"{black:g} to {white:g}, and are clipped. A new work folder can have other --levels."
            )
        )
    return {depth: scale}


def _dark_levels(reader: Reader) -> dict[str, Range]:
    """Levels for an 8-bit set: none, so it is taken as it looks, unless it is masks of 0 and 1."""
    peak = 0.0
    for keys in (reader.in_reading_order(reader.keys)[:2], reader.keys[:SURVEYED]):
        for _, high in reader.extents(keys):
            if (peak := max(peak, high)) >= _DARK:
                return {}
    if peak > 1:
        reader.progress(
            Notice(f"These images are nearly black. If {peak:g} means white, add --levels 0,{peak:g}.")
        )
    return {BYTES: (0, 1)} if peak == 1 else {}
