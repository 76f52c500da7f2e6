"""Trading resolution for channels on (N, H, W, C) tensors, by copies that keep the channels together."""

from torch import Tensor
from torch.nn import functional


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


def to_positions(latents: Tensor, patch: int, multiple: int) -> Tensor:
    """Latents (N, C, H, W) as patches (N, h, w, patch² C), padded until `multiple` divides h and w."""
    height, width = latents.shape[2:]
    padding = (0, -width % (patch * multiple), 0, -height % (patch * multiple))
    return fold_patches(functional.pad(latents, padding).permute(0, 2, 3, 1), patch)


def from_positions(positions: Tensor, patch: int, shape: tuple[int, ...]) -> Tensor:
    """The inverse of `to_positions`, for latents of this `shape`."""
    return unfold_patches(positions, patch).permute(0, 3, 1, 2)[..., : shape[1], : shape[2]]
