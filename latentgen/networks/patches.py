"""Trading resolution for channels on (N, H, W, C) tensors, by copies that keep the channels together."""

import torch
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


def area_means(features: Tensor, grid: tuple[int, int]) -> Tensor:
    """Adaptive average pooling of (N, C, H, W) as two products, since MPS pools only to divisors."""
    rows, columns = (
        _shares(side, cells, features) for side, cells in zip(features.shape[2:], grid, strict=True)
    )
    return rows.T @ features @ columns


def _shares(side: int, cells: int, like: Tensor) -> Tensor:
    """(side, cells): each position's weight in the mean of each cell that it overlaps."""
    positions = torch.arange(side, device=like.device)[:, None]
    numbers = torch.arange(cells, device=like.device)
    inside = ((positions + 1) * cells > numbers * side) & (positions * cells < (numbers + 1) * side)
    return (inside / inside.sum(0)).to(like.dtype)
