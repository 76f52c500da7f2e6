"""Giving a new work folder an autoencoder that is already trained, at a size that suits it."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import product
from typing import Any

import torch

from latentgen import autoencoders, storage
from latentgen.api.encoding.shape import Size, within
from latentgen.api.encoding.spec import Choice
from latentgen.autoencoders import (
    Autoencoder,
    Builtin,
    Local,
    Pretrained,
    Sealed,
    hub,
    local,
    pretrained,
    pythae,
    trial,
)
from latentgen.config import MAX_SIDE, MIN_SIDE
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape, to_signed
from latentgen.images.reader import Reader
from latentgen.progress import Notice, Progress, first_line
from latentgen.runtime.device import Runtime, seeded
from latentgen.sampling import sampler
from latentgen.sampling.location import file_in
from latentgen.training.plan.autoencoder import largest_side
from latentgen.workdir import trusted_code
from latentgen.workdir.folder import Workdir

_TRIAL_IMAGES, _TRIAL_PIXELS = 16, 1 << 15
_USUAL_SIDES = (64, 32, 28, 128, 256, 96, 224, 48, 16, 512)
# Below 16 latent cells a side, diffusers' models garble even a plain reconstruction. None needs over 256 px.
_LEAST_CELLS, _ENOUGH_PIXELS = 16, 256


def frozen_for_images(
    choice: Choice, reader: Reader, keys: Sequence[bytes], size: Size | None, runtime: Runtime
) -> Autoencoder:
    """Load the chosen autoencoder for these images, settle their size, and try it out unless it is reused."""
    own, grey = reader.typical_size(keys), reader.all_grey(keys)
    autoencoder: Autoencoder
    if choice.kind in ("reused", "pythae"):
        reused = choice.kind == "reused"
        autoencoder = _reused(choice, encoder=True) if reused else pythae.load(choice.path, grey=grey)
        if size not in (None, autoencoder.shape.size):
            raise InputError(
                f"The autoencoder in {choice.spec} is for {autoencoder.shape} images. Drop --size."
            )
    elif choice.kind == "local":
        autoencoder = _sized_local(choice, own, size, runtime.tier, grey=grey)
    else:
        autoencoder = _sized_diffusers(_fetch(choice, reader.progress), own, size, runtime.tier, grey=grey)
    if min(autoencoder.channels, autoencoder.shape.channels) == 1 and not grey:
        raise InputError(f"--autoencoder {choice.spec} is for grey images, and some of these are in colour.")
    if choice.kind != "reused":
        _try_out(choice, autoencoder, reader, keys, runtime)
    return _recorded(choice, autoencoder)


def frozen_for_latents(choice: Choice, latent_shape: tuple[int, ...], progress: Progress) -> Autoencoder:
    """Load the chosen autoencoder to decode imported latents, and check that it takes their shape.

    The size of the images is whatever the decoder makes of such a latent.
    """
    if choice.kind in ("builtin", "timm"):
        raise InputError(
            f"{choice.spec} trains a decoder on images. With --latents, name one that is trained."
        )
    autoencoder: Autoencoder
    unknown = ImageShape(3, 1, 1)
    if choice.kind == "reused":
        autoencoder = _reused(choice, encoder=False)
    elif choice.kind == "local":
        autoencoder = Local(unknown, {}, choice.module)
    elif choice.kind == "pythae":
        autoencoder = pythae.load(choice.path, grey=False)
    else:
        autoencoder = Pretrained.wrap(_fetch(choice, progress))
        autoencoder.shape = unknown
    problem = f"The latents have shape {latent_shape}, which --autoencoder {choice.spec} cannot decode"
    if isinstance(autoencoder, Builtin) and autoencoder.latent_shape != latent_shape:
        raise InputError(f"{problem}. It takes {autoencoder.latent_shape}.")
    try:
        with torch.no_grad():
            count, channels, height, width = autoencoder.decode(torch.zeros(2, *latent_shape)).shape
    except InputError:
        raise
    except Exception as error:  # Models report a wrong shape in many ways.
        raise InputError(f"{problem} to images (N, C, H, W): {first_line(error)}") from error
    shape = ImageShape(channels, height, width)
    if (
        count != 2
        or channels not in (1, 3, autoencoder.shape.channels)
        or autoencoder.shape not in (unknown, shape)
    ):
        raise InputError(f"{problem} to grey or colour images of its own size.")
    autoencoder.shape = shape
    if choice.pixel_range:
        autoencoder.config["pixels"] = [choice.pixel_range] * 2
    return _recorded(choice, autoencoder)


def _try_out(
    choice: Choice, autoencoder: Autoencoder, reader: Reader, keys: Sequence[bytes], runtime: Runtime
) -> None:
    shape = autoencoder.shape
    count = min(_TRIAL_IMAGES, max(2, _TRIAL_PIXELS // (shape.height * shape.width)))
    batches = (reader.read(keys[start : start + count], shape)[1] for start in range(0, len(keys), count))
    if (pixels := next((batch for batch in batches if len(batch)), None)) is None:
        raise reader.nothing_readable()
    if choice.pixel_range:
        autoencoder.config["pixels"] = [choice.pixel_range] * 2
    images = to_signed(torch.from_numpy(pixels).to(runtime.device))
    with local.blamed_on(choice.spec) if choice.kind == "local" else nullcontext(), seeded(0, "trial"):
        trial.check(
            runtime.place(autoencoder), images, runtime, reader.progress, stated=bool(choice.pixel_range)
        )


def _recorded(choice: Choice, autoencoder: Autoencoder) -> Autoencoder:
    if choice.kind == "local" and isinstance(autoencoder, Local):
        with local.blamed_on(choice.spec):
            autoencoder.config["behaviour"] = autoencoder.cpu().behaviour()
        trusted_code.remember(autoencoder, choice.spec)
    return autoencoder


def _sized_diffusers(model: Any, own: Size, size: Size | None, tier: str, *, grey: bool) -> Autoencoder:
    autoencoder = Pretrained.wrap(model)
    cell = autoencoder.config["cell"]
    side = pretrained.only_side(model)
    if side and size not in (None, (side, side)):
        raise InputError(f"This autoencoder always decodes to {side}x{side}. Drop --size.")
    least = min(_LEAST_CELLS * cell, _ENOUGH_PIXELS)
    size = (
        (side, side)
        if side
        else size or within(own, least, max(least, largest_side(tier, pretrained=True)), cell)
    )
    if size[0] % cell or size[1] % cell:
        nearest = "x".join(str(max(1, round(side / cell)) * cell) for side in size)
        raise InputError(f"This autoencoder needs sides that are multiples of {cell}. Use --size {nearest}.")
    autoencoder.shape = ImageShape(1 if grey else 3, size[1], size[0])
    return autoencoder


def _sized_local(choice: Choice, own: Size, size: Size | None, tier: str, *, grey: bool) -> Autoencoder:
    """Wrap the user's own model at the first likely size whose images come out of it as they went in."""
    failures: list[str] = []
    likely = [] if size else _likely_sizes(choice.module, own, tier)
    for (width, height), channels in product([size] if size else likely, (1, 3) if grey else (3, 1)):
        shape = ImageShape(1 if grey else channels, height, width)
        autoencoder = Local(shape, {"channels": channels}, choice.module)
        try:
            with torch.no_grad(), seeded(0, "trial"):
                made = autoencoder.decode(
                    autoencoder.encode(torch.zeros(2, shape.channels, height, width))
                ).shape
        except Exception as error:  # Models report a wrong shape in many ways.
            failures.append(f"at {width}x{height} it raises {type(error).__name__}: {first_line(error)}")
            continue
        if made == (2, shape.channels, height, width):
            return autoencoder
        failures.insert(0, f"it turns {width}x{height} into {'x'.join(map(str, made[:1:-1] or made[1:]))}")
    advice = "Drop --size, or give another." if size else "Give the --size that it was trained at."
    problem = "does not return images of this size" if size else "works at none of the usual image sizes"
    raise InputError(f"--autoencoder {choice.spec} {problem}: {failures[0]}. {advice}")


def _likely_sizes(model: object, own: Size, tier: str) -> Iterator[Size]:
    stated = getattr(model, "image_size", None)
    if isinstance(stated, int) and MIN_SIDE <= stated <= MAX_SIDE:
        yield stated, stated
    for multiple in (1, 8, 32):
        yield within(own, MIN_SIDE, largest_side(tier, pretrained=True), multiple)
    yield from ((side, side) for side in _USUAL_SIDES)


def _reused(choice: Choice, *, encoder: bool) -> Autoencoder:
    if (other := Workdir(choice.path)).exists:
        if encoder and not other.has_encoder():
            raise InputError(f"The work folder {choice.spec} has no encoder. Give another --autoencoder.")
        autoencoder = other.autoencoder(encoder=other.has_encoder())
    else:
        header, tensors = storage.read_tensors(file_in(choice.path), sampler.KIND, verify=True)
        if not header["decoder"] or (encoder and header["decoder"]["family"] != Local.family):
            raise InputError(
                f"The sampler {choice.spec} has no {'encoder' if header['decoder'] else 'autoencoder'}. "
                "Give --autoencoder the work folder that it came from."
            )
        autoencoder = autoencoders.rebuild(
            header["decoder"], storage.under_prefix("decoder", tensors), encoder=False
        )
    if isinstance(autoencoder := trusted_code.unseal(autoencoder), Sealed):
        autoencoder.refuse()
    return autoencoder


def _fetch(choice: Choice, progress: Progress) -> Any:
    progress(Notice(f"Loading {choice.spec}."))
    spec = str(choice.path) if choice.path.exists() else choice.spec
    return hub.fetch(spec, choice.revision, choice.subfolder, choice.variant)
