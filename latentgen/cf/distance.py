"""The empirical characteristic function (ECF) and the distance between two of them.

Equation numbers are those of Yu, Li and Mandic, "CF-GO-Net". Shapes: n samples, d dimensions, k queries.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Turns = tuple[Tensor | None, Tensor | None]


class ECF(NamedTuple):
    """φ(t) at k queries: `value` (2, k) holds the real and imaginary parts, averaged over `samples`.

    `energy` is the mean squared size of one sample's term, which is 1 unless that term is itself a mean.
    """

    value: Tensor
    samples: int
    energy: Tensor | float = 1.0

    @classmethod
    def of_terms(cls, terms: Tensor) -> "ECF":
        """From each sample's own term, (2, n, k)."""
        return cls(terms.mean(1), terms.shape[1], terms.square().sum(0).mean(0))


class _MeanPhasor(torch.autograd.Function):
    """Phases (..., n, k) to their mean cosine and sine (2, ..., k). The backward pass reuses both tables."""

    @staticmethod
    def forward(ctx: Any, phases: Tensor) -> Tensor:
        wide = phases.to(torch.promote_types(phases.dtype, torch.float32))
        cos, sin = wide.cos(), wide.sin()
        ctx.save_for_backward(cos, sin)
        ctx.dtype = phases.dtype
        return torch.stack([cos.mean(-2), sin.mean(-2)])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        cos, sin = ctx.saved_tensors
        real, imaginary = (grad / cos.shape[-2]).unsqueeze(-2)
        return (cos * imaginary).addcmul_(sin, real, value=-1).to(ctx.dtype)


def ecf(samples: Tensor, queries: Tensor, turns: Tensor | None = None) -> ECF:
    """φ(t) = mean over x of exp(i t·x), for samples (n, d) and queries (k, d). Eq. 5.

    Samples (n, r, d) are n independent groups of r rows, such as the positions in one image. `turns`
    (n, k) are added to the phases, which is how a label joins the CF.

    Under autocast the products t·x are bf16; cosines, sines and sums are always float32 or wider.
    """
    return ecf_of_phases(functional.linear(samples, queries), turns)


def ecf_of_phases(phases: Tensor, turns: Tensor | None = None) -> ECF:
    """The same from phases (n, k) or (n, r, k), however they were made."""
    if turns is not None:
        phases = phases + (turns if phases.ndim == 2 else turns[:, None])
    means = _MeanPhasor.apply(phases)
    return ECF(means, len(phases)) if phases.ndim == 2 else ECF.of_terms(means)


def ecf_pair(x: Tensor, y: Tensor, queries: Tensor, turns: Turns = (None, None)) -> tuple[ECF, ECF]:
    """The ECFs of two sets at the same queries, which autocast then converts only once."""
    if torch.is_autocast_enabled(kind := queries.device.type) and queries.dtype == torch.float32:
        queries = queries.to(torch.get_autocast_dtype(kind))
    return ecf(x, queries, turns[0]), ecf(y, queries, turns[1])


def cf_gap(x: ECF, y: ECF, *, amplitude: float = 1.0, phase: float = 1.0, unbiased: bool = False) -> Tensor:
    """The squared gap c(t) = |φx - φy|² at each query, shaped (k,). Eq. 7.

    Eq. 8 splits it into (|φx| - |φy|)², which measures spread, and 2|φx||φy|(1 - cos Δangle), which
    measures location. `amplitude` and `phase` weight those two terms.

    `unbiased` subtracts what sampling noise adds, (energy - |φ|²) / (n - 1) a side, so that equal
    distributions score zero on average. The paper does not. The correction is exact for equal weights;
    otherwise the noise is taken to fall evenly on the two terms.
    """
    gap = phase * (x.value - y.value).square().sum(0)
    if amplitude != phase:
        gap = gap + (amplitude - phase) * (safe_root(_power(x)) - safe_root(_power(y))).square()
    if unbiased:
        noise = (x.energy - _power(x)) / (x.samples - 1) + (y.energy - _power(y)) / (y.samples - 1)
        gap = gap - (amplitude + phase) / 2 * noise
    return gap


def cf_distance(
    x: Tensor, y: Tensor, queries: Tensor, *, amplitude: float = 1.0, phase: float = 1.0
) -> Tensor:
    """The CF distance, mean over t of √c(t), between samples x (n, d) and y (m, d). Eq. 6.

    >>> x, queries = torch.randn(256, 8), torch.randn(32, 8) / 3
    >>> bool(cf_distance(x, x, queries) < 1e-5 < cf_distance(x, x + 1, queries))
    True
    """
    return safe_root(cf_gap(*ecf_pair(x, y, queries), amplitude=amplitude, phase=phase)).mean()


def _power(phi: ECF) -> Tensor:
    return phi.value.square().sum(0)


def safe_root(value: Tensor) -> Tensor:
    """A square root with a finite gradient at zero."""
    return value.clamp(min=1e-12).sqrt()
