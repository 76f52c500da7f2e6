"""A round trip through a frozen autoencoder, to put its settings right before a long job relies on them."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import torch
from torch import Tensor

from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.local import Local, tensor_in
from latentgen.config import MAX_LATENT_SIZE, Range
from latentgen.errors import InputError
from latentgen.progress import Notice, Progress
from latentgen.runtime.device import Runtime

_RANGES: tuple[Range, ...] = ((-1, 1), (0, 1), (0, 255))
_PRECISION = 0.03
# Errors are shares of the images' variance. Above the first, a model does not reproduce them.
_RECOGNISABLE, _CLEAN = 0.5, 0.02


@torch.no_grad()
def check(
    autoencoder: Autoencoder, images: Tensor, runtime: Runtime, progress: Progress, *, stated: bool
) -> None:
    """Try the autoencoder on a few `images`, and correct its `config` to suit what it does.

    This settles which output is the latent, the pixel ranges, and whether it needs float32. A wrong pixel
    range that the user `stated` is refused.
    """
    if isinstance(autoencoder, Local):
        _choose_output(autoencoder, images)
    latents = autoencoder.encode(images)
    if not latents.is_floating_point() or len(latents) != len(images) or latents.ndim < 2:
        raise InputError(
            f"The encoder gives {latents.dtype} of shape {tuple(latents.shape)} for {len(images)} images. "
            "It must give floating-point latents (N, ...)."
        )
    if latents[0].numel() > MAX_LATENT_SIZE:
        raise InputError(
            f"Each latent would have {latents[0].numel():,} numbers; the limit is {MAX_LATENT_SIZE:,}. "
            "Give a smaller --size."
        )
    copies = autoencoder.decode(latents)
    if not (latents.isfinite().all() and copies.isfinite().all()):
        raise InputError("The autoencoder gives NaN or infinite values, even in float32. Check its weights.")
    if _error(copies, images) > _CLEAN:
        latents, copies = _choose_ranges(autoencoder, images, latents, copies, progress, stated=stated)
    if _error(copies, images) > _RECOGNISABLE:
        advice = "Check that its weights are loaded, and that it was trained on such images at this size."
        progress(Notice(f"The autoencoder does not reproduce these images. {advice}"))
    halves = ((autoencoder.encode, images, latents), (autoencoder.decode, latents, copies))
    if runtime.dtype != torch.float32 and not _survives(halves, runtime):
        autoencoder.config["float32"] = True
        progress(Notice("bf16 spoils this autoencoder's results, so it runs in float32."))


def _choose_output(local: Local, images: Tensor) -> None:
    """Note which of the encoder's outputs is the latent.

    Of a draw, a mean and a log-variance, the mean is the first that comes out the same twice.
    """
    images = images.expand(-1, local.channels, -1, -1)
    for position, pair in enumerate(zip(local.outputs(images), local.outputs(images), strict=True)):
        first, second = map(tensor_in, pair)
        if first.ndim > 1 and torch.allclose(first, second, 1e-3, 1e-4):
            local.config["output"] = position
            return


def _choose_ranges(
    autoencoder: Autoencoder,
    images: Tensor,
    latents: Tensor,
    copies: Tensor,
    progress: Progress,
    *,
    stated: bool,
) -> tuple[Tensor, Tensor]:
    given = autoencoder.pixel_ranges
    results = {given: (_error(copies, images), latents, copies)}
    # A model that takes bytes would make nothing recognisable of pixels near 0, so its round trip is spared.
    for taken in _RANGES[:2] if results[given][0] < _RECOGNISABLE and given[0] in _RANGES[:2] else _RANGES:
        autoencoder.config["pixels"] = taken, given[1]
        encoded = latents if taken == given[0] else autoencoder.encode(images)
        decoded = copies if taken == given[0] else autoencoder.decode(encoded)
        raw = (decoded + 1) * ((given[1][1] - given[1][0]) / 2) + given[1][0]
        for low, high in _RANGES:
            rescaled = (raw - low) * (2 / (high - low)) - 1
            results[taken, (low, high)] = _error(rescaled, images), encoded, rescaled
    best = min(results, key=lambda ranges: results[ranges][0])
    if results[best][0] > min(_RECOGNISABLE, results[given][0] / 2):
        best = given
    autoencoder.config["pixels"] = best
    if best != given:
        found = f"takes pixels in {list(best[0])} and gives them in {list(best[1])}"
        if stated and given[0] not in best:
            raise InputError(
                f"This autoencoder {found}, to judge by its reconstructions. Drop --pixel-range."
            )
        progress(Notice(f"This autoencoder {found}, to judge by its reconstructions. Using those."))
    return results[best][1:]


def _survives(halves: Iterable[tuple[Callable[[Tensor], Tensor], Tensor, Tensor]], runtime: Runtime) -> bool:
    with suppress(RuntimeError, TypeError), runtime.autocast():  # Some operations have no bf16 kernel.
        return all(
            (half(inputs).float() - exact).norm() <= _PRECISION * (exact - exact.mean()).norm()
            for half, inputs, exact in halves
        )
    return False


def _error(copies: Tensor, images: Tensor) -> float:
    error = (copies.clamp(-1, 1) - images).square().mean() / images.var().clamp(min=1e-6)
    return float(error.nan_to_num(torch.inf))
