"""Going backwards by gradient descent: from a picture to its latent, and on to the generator's noise."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from latentgen.autoencoders import Autoencoder
from latentgen.networks.generator import Generator
from latentgen.networks.normaliser import Normaliser
from latentgen.progress import Advance, Progress, silent
from latentgen.sampling.variations import Anchor

_STEPS = 80
_RATE = 0.2
# Weights on the size of the unknown, which keep it as ordinary as a good fit allows.
_LATENT_PRIOR = 0.002
_NOISE_PRIOR = 0.1
_MOST_CLASSES = 16


def find_latent(decoder: Autoencoder, normaliser: Normaliser, image: Tensor, progress: Progress) -> Tensor:
    """The normalised latent (1, ...) that decodes most nearly to an `image` (1, C, H, W) in [-1, 1]."""

    def loss(latent: Tensor) -> Tensor:
        error = decoder.decode(normaliser.restore(latent)) - image
        return _mean_square(error) + _LATENT_PRIOR * _mean_square(latent)

    return _minimise(loss, torch.zeros_like(normaliser.centre)[None], progress)[0]


def find_anchors(generator: Generator, latent: Tensor, classes: Sequence[int]) -> list[Anchor]:
    """For a normalised `latent` (1, ...): an anchor in each of the `classes`, or else in the likeliest."""
    labels = None
    if generator.means is not None:
        nearest = _mean_square(generator.means - latent.flatten(1)).argsort(stable=True)[:_MOST_CLASSES]
        labels = torch.tensor(classes, device=latent.device) if classes else nearest

    def loss(noise: Tensor) -> Tensor:
        return _mean_square(generator(noise, labels) - latent) + _NOISE_PRIOR * _mean_square(noise)

    start = latent.new_zeros(1 if labels is None else len(labels), *latent.shape[1:])
    noises, losses = _minimise(loss, start, silent)
    with torch.no_grad():
        offsets = latent - generator(noises, labels)
    return [
        Anchor(
            noises[row].cpu().numpy(), 0 if labels is None else int(labels[row]), offsets[row].cpu().numpy()
        )
        for row in (range(len(classes)) if classes else [int(losses.argmin())])
    ]


@torch.enable_grad()
def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor, progress: Progress) -> tuple[Tensor, Tensor]:
    """Adam on each row by itself. Returns the rows and their losses.

    torch's optimizers would take longer to import than this takes to run.
    """
    rows = start.clone().requires_grad_()
    momentum = torch.zeros_like(rows)
    energy = torch.zeros_like(rows)
    for step in range(1, _STEPS + 1):
        losses = loss(rows)
        [gradient] = torch.autograd.grad(losses.sum(), rows)
        direction = momentum.lerp_(gradient, 0.2) / (1 - 0.8**step)
        size = (energy.lerp_(gradient.square(), 0.01) / (1 - 0.99**step)).sqrt() + 1e-12
        rows.detach().sub_(direction / size, alpha=_RATE * min(1, 2 * (1 - step / _STEPS)))
        progress(Advance("Finding the picture's latent", step / _STEPS, step, "steps"))
    return rows.detach(), losses.detach()


def _mean_square(rows: Tensor) -> Tensor:
    return rows.float().flatten(1).square().mean(1)
