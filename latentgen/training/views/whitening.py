"""Whitening a view's features, as far as the training set can pin them down."""

from torch import Tensor

from latentgen.networks.whitening import Whitening
from latentgen.runtime.device import Runtime

_ENOUGH_ROWS = 8192


def whitening(
    rows: Tensor,
    ridge: float,
    examples: int | None,
    runtime: Runtime,
    most: int | None = None,
    *,
    standardise: bool = False,
) -> Whitening:
    """A whitening on the device, which all ranks share, onto the `most` leading principal components.

    If `examples` is given, it keeps only as many as a set of that size determines. In the others, matching
    would learn the set's noise. `standardise` first evens out features whose sizes have no common unit.
    """
    rows = rows[:: len(rows) // _ENOUGH_ROWS | 1].float()
    if examples:
        most = min(most or rows.shape[1], max(8, examples**2 // 50_000 + examples // 50))
    scale = rows.new_ones(rows.shape[1])
    if standardise:
        scale = rows.std(0) + 0.1 * rows.std(0).mean() + 1e-12
    fitted = Whitening.fit(rows / scale, ridge, most)
    scale = scale.cpu()
    centre, matrix = (
        tensor.to(runtime.dtype).to(runtime.device)
        for tensor in (fitted.centre * scale, fitted.matrix / scale[:, None])
    )
    runtime.ranks.adopt([centre, matrix])
    return Whitening(centre, matrix, fitted.variances.float())
