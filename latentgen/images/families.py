"""Finding near-copies: the frames of a burst, shifted crops, other exposures, mirrored and re-saved files.

No fixed distance separates those from distinct images, since a set of parts with tiny scratches varies less
than one burst of photographs does. So two examples are near-copies if, seen from each of them, the other
lies before a clear gap in the distances to its neighbours.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from latentgen.images.pixels import RGBA

_SIDE = 12
# A gap is where one neighbour's distance is under this share of the next one's. A large set has more by
# chance, and needs a wider one.
_GAP, _WIDE_GAP = 0.7, 0.55
# Thumbnails cannot tell differences of under so many levels apart.
_NOISE = 1.5
# Distances between images are shares of their contrast. One that is farther than this is no copy.
_UNLIKE = 0.35
# Tight and loose links between frames, as shares of the distance to an ordinary neighbour.
_CHAINED, _LONGEST_CLIP = (0.2, 0.28), 256
# A set up to this size is searched whole, with more neighbours. A larger one is searched in parts, twice.
_WHOLE, _PART = 10_000, 4096
_MANY_NEIGHBOURS, _NEIGHBOURS, _LATENT_FAMILY = 128, 32, 16
_ROWS_AT_ONCE = 256
# The zooms and turns that are tried in a small set, where a missed near-copy matters most.
_POSES = [(zoom, turn) for zoom in (1, 0.88) for turn in (0, -0.22, 0.22)]
# Thumbnails of one picture differ, in root mean square, by at most this share of their contrast plus half a
# level, and by at most this many levels in any one cell.
_TOLERANCE, _WORST_CELL = 0.05, 12

#: From some rows and the rows to search, to the sorted distances and numbers of each one's neighbours.
Search = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
#: From those distances (rows, K) to whether each but the last passes some tests, (tests, rows, K - 1).
Judge = Callable[[Tensor], Tensor]


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Shrink images to the thumbnails by which they are compared, which recompression barely changes.

    uint8 (N, H, W, C) becomes uint8 (N, C, 12, 12).
    """
    parts = torch.from_numpy(pixels).split(max(1, (1 << 22) // math.prod(pixels.shape[1:])))
    thumbs = torch.cat([functional.adaptive_avg_pool2d(_shown(part), _SIDE) for part in parts])
    if thumbs.shape[1] == 3:  # JPEG keeps luma well and chroma badly, so chroma counts for less.
        luma = (thumbs * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
        thumbs = torch.lerp(luma, thumbs, 0.3)
    return thumbs.round().to(torch.uint8).contiguous().numpy()


def _shown(pixels: Tensor) -> Tensor:
    """Float (N, C, H, W) from 0 to 255, with colours counting as far as they are opaque."""
    images = pixels.permute(0, 3, 1, 2).float()
    if images.shape[1] == RGBA:
        images[:, :3] *= images[:, 3:] / 255
    return images


def look_the_same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of thumbnails, whether they agree as closely as a picture and its re-saved copy do."""
    difference = np.abs(first.astype(np.float32) - second)
    allowed = _TOLERANCE * first.std((1, 2, 3), dtype=np.float32) + 0.5
    return (difference.max((1, 2, 3)) <= _WORST_CELL) & (np.square(difference).mean((1, 2, 3)) <= allowed**2)


def similar_images(thumbs: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Find the pairs (2, P) of near-copies among thumbnails, for at least those that are marked `new`."""
    if not (most := len(thumbs) // 4):
        return np.empty((2, 0), int)
    grey = torch.cat([part.float().mean(1, True) for part in torch.from_numpy(thumbs).split(_PART)])
    coarse = _unit(functional.avg_pool2d(grey, 4, 2).flatten(1))
    flipped = coarse.view(-1, 5, 5).flip(2).flatten(1)
    smooth = functional.avg_pool2d(grey, 2, 1)
    inner = _unit(smooth[..., 1:-1, 1:-1].flatten(1))
    noise = _NOISE / smooth.flatten(1).std(1, keepdim=True).clamp(min=_NOISE)
    hues = functional.normalize(torch.from_numpy(thumbs.mean((2, 3), dtype=np.float32)) + 1)
    count = _MANY_NEIGHBOURS if len(thumbs) <= _WHOLE else _NEIGHBOURS
    poses = _POSES if len(thumbs) <= _PART else _POSES[:1]
    gap = _GAP if len(thumbs) <= _PART else _WIDE_GAP

    def search(rows: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
        others = coarse[among].T
        likeness = torch.maximum(coarse[rows] @ others, flipped[rows] @ others)
        near = _others(rows, among, likeness, count)
        bases = torch.cat([_variations(_posed(smooth[rows], *pose)) for pose in poses], 2)
        explained = (inner[near] @ bases).square().unflatten(2, (2 * len(poses), -1)).sum(3).amax(2)
        recoloured = (hues[near] - hues[rows, None]).square().sum(2)
        distances, order = (
            (1 - explained + recoloured).clamp(min=noise[rows] ** 2).sqrt().sort(dim=1, stable=True)
        )
        return distances, near.gather(1, order)

    def judge(distances: Tensor) -> Tensor:
        usual = distances[:, min(most, distances.shape[1] - 1), None]
        close = (distances[:, :-1] < share * usual for share in _CHAINED)
        return torch.stack([_before_gap(distances, gap, most, _UNLIKE), *close])

    apart, chained, loosely = _mutual(search, judge, coarse + flipped, new)
    # A clip's frames drift, and leave no gap. It shows as a short chain that looser links do not lengthen.
    numbers = (groups(len(thumbs), pairs) for pairs in (chained, loosely))
    tight, loose = (np.bincount(number)[number] for number in numbers)
    return np.concatenate(
        [apart, chained[:, ((tight >= _GAP * loose) & (loose <= min(most, _LONGEST_CLIP)))[chained[0]]]], 1
    )


def similar_latents(latents: Tensor, new: np.ndarray) -> np.ndarray:
    """Find the pairs (2, P) of near-copies among latents (N, D), for at least those marked `new`.

    Only small groups count, since a larger tight cluster may be a class.
    """
    points = (latents - latents.mean(0)).double()
    half_lengths = points.square().sum(1) / 2

    def search(rows: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
        near = _others(rows, among, points[rows] @ points[among].T - half_lengths[among], _NEIGHBOURS)
        distances, order = (points[near] - points[rows, None]).norm(dim=2).sort(dim=1, stable=True)
        return distances, near.gather(1, order)

    if len(points) <= _NEIGHBOURS:
        return np.empty((2, 0), int)
    # In d dimensions, chance leaves a gap g after the nearest neighbour with probability g^d, and twice as
    # many neighbours reach 2^(1/d) times as far. This gap has a chance of one in a thousand.
    everything = torch.arange(len(points))
    reach = search(everything[:: -(-len(points) // _ROWS_AT_ONCE)], everything)[0]
    gap = min(_GAP, float((reach[:, _NEIGHBOURS // 2 - 1] / reach[:, -1]).nan_to_num(1).median()) ** 10)
    most = min(_LATENT_FAMILY - 1, len(points) // 4)
    return _mutual(search, lambda distances: _before_gap(distances, gap, most)[None], points, new)[0]


def groups(count: int, pairs: np.ndarray) -> np.ndarray:
    """Give each of `count` rows a group number, so that rows connected by `pairs` (2, P) share one."""
    # Each row points to the least row that it is known to share a group with.
    least = np.arange(count)
    while ((ends := least[pairs])[0] != ends[1]).any():
        np.minimum.at(least, ends.max(0), ends.min(0))
        while (least != (further := least[least])).any():
            least = further
    return np.unique(least, return_inverse=True)[1]


def _mutual(search: Search, judge: Judge, outlines: Tensor, new: np.ndarray) -> list[np.ndarray]:
    """For each of the `judge`'s tests, the pairs (2, P) that pass it from both sides.

    Rows with similar `outlines` are searched together.
    """

    def passing(rows: Tensor, among: Tensor) -> Iterator[Tensor]:
        for block in rows.split(_ROWS_AT_ONCE) if len(rows) else ():
            distances, near = search(block, among)
            test, row, rank = judge(distances).nonzero().T
            yield torch.stack([test, block[row], near[row, rank]])

    fresh, total, found = torch.from_numpy(new), len(outlines), [torch.empty(3, 0, dtype=torch.long)]
    for part in _parts(outlines):
        own = torch.cat([found[0], *passing(part[fresh[part]], part)], 1)
        test, first, second = both = torch.cat([own, *passing(own[2, ~fresh[own[2]]].unique(), part)], 1)
        forth, back = ((test * total + a) * total + b for a, b in ((first, second), (second, first)))
        found.append(both[:, torch.isin(forth, back)])
    pairs = torch.cat(found, 1).numpy()
    return [pairs[1:, pairs[0] == test] for test in range(len(judge(torch.ones(1, 2))))]


def _before_gap(distances: Tensor, gap: float, most: int, unlike: float = math.inf) -> Tensor:
    """Which of each row's sorted neighbours lie before its last gap, among the nearest `most`."""
    nearer, farther = distances[:, :-1], distances[:, 1:]
    gaps = (nearer < gap * farther) & (nearer < unlike) & (torch.arange(nearer.shape[1]) < most)
    return gaps.flip(1).cumsum(1).flip(1) > 0


def _parts(outlines: Tensor) -> Iterator[Tensor]:
    """The whole of a small set. A large one is halved along random directions, so the work is n log n."""
    random, whole = torch.Generator().manual_seed(0), torch.arange(len(outlines))
    waiting, most = ([whole], _WHOLE) if len(whole) <= _WHOLE else ([whole, whole], _PART)
    while waiting:
        if len(rows := waiting.pop()) <= most:
            yield rows
        else:
            first, second = outlines[rows[torch.randint(len(rows), (2,), generator=random)]]
            waiting += rows[(outlines[rows] @ (first - second)).argsort(stable=True)].chunk(2)


def _others(rows: Tensor, among: Tensor, likeness: Tensor, count: int) -> Tensor:
    """The `count` of `among` that each row is most like, apart from itself."""
    likeness.masked_fill_(rows[:, None] == among, -math.inf)
    return among[likeness.topk(min(count, len(among) - 1), sorted=False).indices]


def _posed(images: Tensor, zoom: float, turn: float) -> Tensor:
    if (zoom, turn) == _POSES[0]:
        return images
    cosine, sine = zoom * math.cos(turn), zoom * math.sin(turn)
    warp = torch.tensor([[cosine, -sine, 0], [sine, cosine, 0]]).expand(len(images), 2, 3)
    grid = functional.affine_grid(warp, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)


def _variations(images: Tensor) -> Tensor:
    """For images (N, 1, S, S), orthonormal bases (N, (S - 2)², 22) of what small changes make of them.

    Eleven columns span shifts of up to a cell, blur, zoom and rotation, at any exposure. The other eleven
    are for the mirror image.
    """
    shifts, side = functional.unfold(images, 3), images.shape[-1] - 2
    y, x = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2).T
    across, down = shifts[:, 5] - shifts[:, 3], shifts[:, 7] - shifts[:, 1]
    span = torch.cat([shifts, torch.stack([across * x + down * y, across * y - down * x], 1)], 1)
    span = (span - span.mean(2, keepdim=True)).double()
    # The ridge leaves out directions that a plain image does not really have.
    root = torch.linalg.cholesky(span @ span.mT + 1e-2 * torch.eye(span.shape[1]))
    basis = torch.linalg.solve_triangular(root, span, upper=False).float()
    return torch.cat([basis, basis.unflatten(2, (side, side)).flip(3).flatten(2)], 1).mT


def _unit(rows: Tensor) -> Tensor:
    return functional.normalize(rows - rows.mean(1, keepdim=True), eps=1e-3)
