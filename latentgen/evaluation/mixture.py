"""The Gaussian mixture that a generator has to beat."""

import warnings

import numpy as np
import torch
from torch import Tensor

_COMPONENTS, _ITERATIONS, _MOST_DIMENSIONS = 10, 30, 256


def mixture_samples(latents: Tensor, count: int, seed: int) -> Tensor:
    """Fit up to 10 full covariances to the leading principal components, and draw `count` latents.

    A set gets no more components and dimensions than it can pin down. The rest is independent noise.
    """
    from sklearn.decomposition import PCA
    from sklearn.mixture import GaussianMixture

    flat, seed = latents.flatten(1).double().numpy(), seed % 2**32
    dimensions = min(flat.shape[1], _MOST_DIMENSIONS, len(flat) // 4)
    components = min(_COMPONENTS, len(flat) // (4 * dimensions))
    with warnings.catch_warnings(action="ignore"):  # The iterations are capped on purpose.
        leading = (pca := PCA(dimensions, random_state=seed)).fit_transform(flat)
        ridge = 1e-4 * leading.var(0).mean()
        model = GaussianMixture(components, max_iter=_ITERATIONS, reg_covar=ridge, random_state=seed).fit(
            leading
        )
    random, rest = np.random.default_rng(seed), (flat - pca.inverse_transform(leading)).std(0)
    drawn = pca.inverse_transform(random.permutation(model.sample(count)[0]))
    return (
        torch.from_numpy(drawn + rest * random.normal(size=drawn.shape)).float().view(-1, *latents.shape[1:])
    )
