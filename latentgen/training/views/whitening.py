"""Whitening a view's features, as far as the training set can pin them down."""

import torch
from torch import Tensor

from latentgen.networks.whitening import Whitening
from latentgen.runtime.device import Runtime


def whitening(
    rows: Tensor, ridge: float, examples: int | None, runtime: Runtime, dtype: torch.dtype
) -> Whitening:
    """A whitening on the device, which all ranks share.

    If `examples` is given, it keeps only as many principal components as a set of that size determines. In
    the others, matching would learn the set's noise.
    """
    fitted = Whitening.fit(rows.float(), ridge, examples and max(8, examples**2 // 50_000 + examples // 50))
    centre, matrix = (tensor.to(dtype).to(runtime.device) for tensor in (fitted.centre, fitted.matrix))
    runtime.ranks.adopt([centre, matrix])
    return Whitening(centre, matrix, fitted.variances.float())
