"""The Mixture-Wasserstein projection onto K components (GM, Theorem 9 and Appendix D.10.2)."""

import numpy as np

from dopamine_gm.analysis import kmeans
from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture
from dopamine_gm.errors import ConfigError, check_integer

_CHUNK = 512


def project[M: (GaussianMixture, MultivariateGaussianMixture)](
    mixture: M, num_components: int, restarts: int = 16, seed: int = 0, start: M | None = None
) -> M:
    """The nearest mixture of `num_components`, for each of a batch. It keeps the mean.

    This is weighted k-means on (mean, stddev) under MW₂, or on (mean, covariance) under the F
    cost for multivariate mixtures. It is exact for up to 8 components of non-zero weight (12 if
    K = 2). Above that it is the best of `restarts` seeded searches and one from `start`.
    Components come back in order of mean, and spare ones have weight 0. It has no gradient.

    >>> p = GaussianMixture([1 / 3] * 3, [0.0, 4.0, 10.0], [1.0] * 3)
    >>> project(p, 2).means.numpy().round(6).tolist()
    [2.0, 10.0]
    """
    if not isinstance(mixture, GaussianMixture | MultivariateGaussianMixture):
        raise ConfigError(f"project takes a Gaussian mixture, not {type(mixture).__name__}.")
    check_integer("num_components", num_components, 1, 1024)
    check_integer("restarts", restarts, int(start is None))
    weights, points = as_points(mixture)
    starts = None if start is None else as_points(start)[1]
    new_weights = np.empty((len(weights), num_components))
    new_points = np.empty((len(weights), num_components, points.shape[2]))

    # Mixtures with the same number of components in use are solved together.
    counts = np.count_nonzero(weights > 0, 1)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        for rows in np.split(alike, range(_CHUNK, len(alike), _CHUNK)):
            used = weights[rows] > 0
            w = weights[rows][used].reshape(len(rows), count)
            x = points[rows][used].reshape(len(rows), count, -1)
            first = None if starts is None else starts[rows]
            labels = kmeans.assign(
                w, x, num_components, restarts, np.random.default_rng(seed), first
            )
            new_weights[rows], new_points[rows] = kmeans.centres(w, x, labels, num_components)

    order = np.argsort(new_points[..., 0], 1, kind="stable")
    shape = (*mixture.batch_shape, num_components)
    new_weights = np.take_along_axis(new_weights, order, 1).reshape(shape)
    new_points = np.take_along_axis(new_points, order[..., None], 1).reshape(*shape, -1)
    # A point holds the mean, and then the stddev or the covariance.
    _, means, spreads = mixture.parameters.values()
    event = means.shape[len(shape) :]
    new_means, new_spreads = np.split(new_points, [event.num_elements()], -1)
    return type(mixture)(
        new_weights,
        new_means.reshape(*shape, *event),
        new_spreads.reshape(*shape, *spreads.shape[len(shape) :]),
    ).cast(mixture.dtype)


def as_points(
    mixture: GaussianMixture | MultivariateGaussianMixture,
) -> tuple[np.ndarray, np.ndarray]:
    """Weights [B, K] and points [B, K, F], between which the ground cost is Euclidean."""
    weights, *others = (np.asarray(tensor, float) for tensor in mixture.parameters.values())
    weights = weights.reshape(-1, weights.shape[-1])
    return weights, np.concatenate([array.reshape(*weights.shape, -1) for array in others], 2)
