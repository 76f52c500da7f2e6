"""Whitening: decorrelating features by principal component analysis, and scaling them to a like variance."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Whitening:
    """A fitted whitening, which maps rows x (..., d) to (x - `centre`) @ `matrix`.

    The matrix's k columns run from the least principal component up. A component of variance λ is divided by
    √(λ + ridge · mean λ), so that those which hold only noise are not magnified. `variances` (k,) are the
    components' variances after that, which are under 1.
    """

    centre: Tensor
    matrix: Tensor
    variances: Tensor

    @classmethod
    def fit(cls, rows: Tensor, ridge: float, most: int | None = None) -> "Whitening":
        """Fit to `rows` (n, d), keeping the `most` leading components. The result is float64, on the CPU."""
        values, vectors = torch.linalg.eigh(rows.T.cov().cpu().double())
        values = values.clamp(min=0)
        padded = values + ridge * values.mean() + 1e-30
        leading = slice(-most if most else 0, None)
        matrix = (vectors * padded.rsqrt())[:, leading].contiguous()
        return cls(rows.mean(0).cpu().double(), matrix, (values / padded)[leading])

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows - self.centre) @ self.matrix
