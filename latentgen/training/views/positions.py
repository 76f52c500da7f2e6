"""Turning a grid of features into a table, with a row for each of some positions."""

import torch
from torch import Tensor

from latentgen.networks.patches import fold_patches
from latentgen.runtime.device import Stream

_ROWS_PER_LATENT = 16


def some_positions(table: Tensor, stream: Stream) -> Tensor:
    """A few random rows of each latent's (N, positions, d), since neighbours say much the same."""
    count, positions, _ = table.shape
    if positions <= _ROWS_PER_LATENT:
        return table
    chosen = stream.indices(positions, count * _ROWS_PER_LATENT).view(count, -1)
    chosen = chosen + positions * torch.arange(count, device=table.device)[:, None]
    return table.flatten(0, 1).index_select(0, chosen.flatten()).view(count, _ROWS_PER_LATENT, -1)


def some_patches(grid: Tensor, side: int, most_features: int, stream: Stream) -> Tensor:
    """Squares of a grid (N, H, W, C), of up to `side` positions a side and `most_features` numbers."""
    _, height, width, channels = grid.shape
    while side > 1 and (side > min(height, width) or side**2 * channels > most_features):
        side //= 2
    patches = fold_patches(grid[:, : height - height % side, : width - width % side], side).flatten(1, 2)
    return at_most(some_positions(patches, stream), most_features)


def at_most(table: Tensor, features: int) -> Tensor:
    """Evenly spaced columns. More would make whitening and queries dearer than the network itself."""
    return table[..., :: -(-table.shape[-1] // features)]
