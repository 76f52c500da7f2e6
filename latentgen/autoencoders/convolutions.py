"""Speeding up a frozen model's wide convolutions: fewer multiplications, and the same results to rounding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# On narrower layers and smaller grids, moving the data costs what the arithmetic saves.
_LEAST_CHANNELS = 128
_LEAST_POSITIONS = 256
# So many tiles stay in a core's cache.
_TILES_AT_ONCE = 128

# F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks": Bᵀ, G and Aᵀ of eq. 15.
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FILTER = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
# After doubling, which of three taps meet the same pixel: for the two taps of an even row, then an odd one.
_MERGED = ((1, 0, 0), (0, 1, 1), (1, 1, 0), (0, 0, 1))


class FastConvolutions(TorchFunctionMode):
    """Inside it, and without gradients, `conv2d` takes one of these routes where it can:

    - In float32 on a CPU, Winograd's algorithm needs a quarter of the multiplications. bf16 has too few
      digits for it.
    - Otherwise, a 3x3 convolution of an image that was just doubled is four 2x2 ones of the original.
    - Under autocast, a weight is converted once, and not for every batch.

    The weights that it prepares last as long as it does. Winograd's are four times the size of the model's.
    """

    def __init__(self) -> None:
        super().__init__()
        self._prepared = WeakIdKeyDictionary()
        # The source of the latest doubling, its result, and the count of changes to both by then.
        self._doubled: tuple[Tensor, Tensor, int] | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.conv2d and len(args) == 7 and isinstance(args[1], nn.Parameter):
            return self._convolve(self._source_of(args[0]), *args)
        result = function(*args, **kwargs)
        if function is functional.interpolate and kwargs.get("mode") == "nearest":
            twice = result.shape[2:] == tuple(2 * side for side in args[0].shape[2:])
            traceable = twice and not result.is_inference()
            self._doubled = (args[0], result, args[0]._version + result._version) if traceable else None
        return result

    def _source_of(self, images: Tensor) -> Tensor | None:
        """What these images are the double of, if anything."""
        doubled, self._doubled = self._doubled, None
        same = doubled and doubled[1] is images and doubled[2] == doubled[0]._version + images._version
        return doubled[0] if doubled and same else None

    def _convolve(
        self, half: Tensor | None, images: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
    ) -> Tensor:
        kind = images.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else images.dtype
        plain = weight.shape[2:] == (3, 3) and rest == ((1, 1), (1, 1), (1, 1), 1)
        wide = min(weight.shape[:2]) >= _LEAST_CHANNELS and images[0, 0].numel() >= _LEAST_POSITIONS
        if plain and wide and bias is not None:
            if kind == "cpu" and dtype == torch.float32:
                return _winograd(images, self._prepare(weight, _winograd_weight, dtype), bias)
            if half is not None:
                return _doubling(half, self._prepare(weight, _doubling_weight, dtype), bias)
        return torch.conv2d(images, self._prepare(weight, Tensor.detach, dtype), bias, *rest)

    def _prepare(self, weight: Tensor, transform: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Tensor:
        """A weight keeps only the form in which it was last used."""
        key = transform, dtype, weight.data_ptr(), weight.is_inference() or weight._version
        if self._prepared.get(weight, (None,))[0] != key:
            with torch.autocast(weight.device.type, enabled=False):
                self._prepared[weight] = key, transform(weight).to(dtype)
        return self._prepared[weight][1]


def _on_both_axes(rows: tuple[tuple[float, ...], ...], like: Tensor) -> Tensor:
    matrix = like.new_tensor(rows)
    return torch.kron(matrix, matrix)


def _winograd_weight(weight: Tensor) -> Tensor:
    """(K, C, 3, 3) to (36, C, K)."""
    taps = weight.permute(2, 3, 1, 0)
    return (_on_both_axes(_FILTER, weight) @ taps.reshape(9, -1)).view(36, *taps.shape[2:])


def _winograd(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Each 6x6 tile of the input gives 4x4 of the output, by one product for each of its 36 components."""
    count, channels, height, width = images.shape
    padded = functional.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
    down, across = tiles.shape[3:5]
    output = images.new_empty(count, down, 4, across, 4, len(bias))
    into, out_of = (_on_both_axes(rows, images) for rows in (_INPUT, _OUTPUT))
    rows = max(1, _TILES_AT_ONCE // (count * across))
    for source, target in zip(
        tiles.split(rows, 3), output.permute(2, 4, 0, 1, 3, 5).split(rows, 3), strict=True
    ):
        products = torch.bmm((into @ source.reshape(36, -1)).view(36, -1, channels), weight)
        torch.add((out_of @ products.view(36, -1)).view(target.shape), bias, out=target)
    return output.view(count, 4 * down, 4 * across, -1)[:, :height, :width].permute(0, 3, 1, 2)


def _doubling_weight(weight: Tensor) -> Tensor:
    """(K, C, 3, 3) to (4 K, C, 2, 2): a 2x2 filter for each of the four pixels that one becomes."""
    merged = weight.new_tensor(_MERGED).view(2, 2, 3)
    filters = torch.einsum("ayi,bxj,kcij->abkcyx", merged, merged, weight)
    return filters.flatten(0, 2).contiguous(memory_format=torch.channels_last)


def _doubling(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    count, _, height, width = images.shape
    parts = torch.conv2d(images, weight, bias.repeat(4), 1, 1).permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))
    output = parts.new_empty(count, height, 2, width, 2, len(bias))
    for row in range(2):
        for column in range(2):
            output[:, :, row, :, column] = parts[:, row : row + height, column : column + width, row, column]
    return output.view(count, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
