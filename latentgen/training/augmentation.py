"""Small random changes to images, which keep a network from learning them by their exact pixels."""

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.images.pixels import RGBA
from latentgen.runtime.device import Stream


def distort(
    images: Tensor, stream: Stream, size: tuple[int, int] | None = None, tint: float = 0.08
) -> Tensor:
    """Zoom, turn, shear, shift and tint each image (N, C, H, W) a little. `size` is a new (W, H)."""
    count, channels, height, width = images.shape
    width, height = size or (width, height)
    with torch.autocast(images.device.type, enabled=False):
        warp = torch.eye(2, 3, device=images.device) + 0.055 * stream.normal(count, 2, 3)
        grid = functional.affine_grid(warp, [count, channels, height, width], align_corners=False)
        warped = functional.grid_sample(
            images.float().contiguous(), grid, padding_mode="reflection", align_corners=False
        )
    gain, offset = (
        tint * (stream.normal(count, 1, 1, 1) + 0.3 * stream.normal(count, min(channels, 3), 1, 1))
        for _ in range(2)
    )
    if channels != RGBA:
        return torch.addcmul(offset, warped, 1 + gain)
    colours, alpha = warped.split(3, 1)
    return torch.cat([torch.addcmul(offset * (1 + alpha) / 2, colours, 1 + gain), alpha], 1)


def grounded(batches: list[Tensor], stream: Stream) -> list[Tensor]:
    """Lay images that have alpha over random colours, the same in each batch, so that any outline shows."""
    if batches[0].shape[1] != RGBA:
        return batches
    count = len(batches[0])
    grounds = (stream.normal(count, 1, 1, 1) + 0.3 * stream.normal(count, 3, 1, 1)).tanh()
    return [images[:, :3] + grounds * (1 - images[:, 3:].clamp(-1, 1)) / 2 for images in batches]


def shifted(batches: list[Tensor], stream: Stream, reach: int) -> list[Tensor]:
    """Roll all the images (N, C, H, W) by one random offset, of under `reach` pixels each way."""
    height, width = batches[0].shape[2:]
    rows, columns = (
        (torch.arange(side, device=stream.device) + stream.indices(reach, 1)) % side
        for side in (height, width)
    )
    places = (rows[:, None] * width + columns).flatten()
    return [images.flatten(2).index_select(2, places).view(images.shape) for images in batches]
