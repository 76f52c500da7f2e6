"""Trading resolution for channels on (N, H, W, C) tensors, by copies that keep the channels together."""

from torch import Tensor


def fold_patches(grid: Tensor, side: int) -> Tensor:
    """(N, H, W, C) to (N, H / side, W / side, side² C)."""
    count, height, width, channels = grid.shape
    patches = grid.reshape(count, height // side, side, width // side, side * channels)
    return patches.transpose(2, 3).flatten(3)


def unfold_patches(grid: Tensor, side: int) -> Tensor:
    """The inverse of `fold_patches`."""
    count, height, width, _ = grid.shape
    patches = grid.reshape(count, height, width, side, -1)
    return patches.transpose(2, 3).reshape(count, height * side, width * side, -1)
