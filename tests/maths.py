"""What the tests of the maths share."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

from dopamine_gm import kernels, metrics
from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture

# From quadrature, linear programming and bisection, not from the closed forms.
REFERENCE = json.loads((Path(__file__).parent / "fixtures/reference_values.json").read_text())

METRICS = {
    "jt": metrics.JensenTsallis(),
    "jt_x2": metrics.JensenTsallis(weight_power=2),
    "mw2": metrics.MixtureWasserstein(),
    "energy": metrics.MMD(kernels.Energy()),
    "rbf": metrics.MMD(kernels.RBF(1.0)),
    "mix_rbf": metrics.MMD(kernels.RBFMixture(kernels.GM_BANDWIDTHS)),
    "laplacian": metrics.MMD(kernels.Laplacian(1.0)),
    "multiquadric_h1": metrics.MMD(kernels.Multiquadric(1.0)),
    "multiquadric_h10": metrics.MMD(kernels.Multiquadric(10.0)),
}

seeds = st.integers(0, 2**32 - 1)


def random_mixture(rng, components, batch=()):
    shape = (*batch, components)
    weights = rng.dirichlet(np.ones(components), batch)
    return GaussianMixture(weights, rng.normal(0, 2, shape), rng.uniform(0.2, 2, shape))


def random_multivariate(rng, components, dimension, batch=()):
    factors = rng.normal(0, 0.7, (*batch, components, dimension, dimension))
    return MultivariateGaussianMixture(
        rng.dirichlet(np.ones(components), batch),
        rng.normal(size=(*batch, components, dimension)),
        factors @ np.swapaxes(factors, -1, -2) + 0.2 * np.eye(dimension),
    )


def stack_cases(cases, dtype, size=5):
    """Mixtures as one batch, filled up to one size with components of weight 0."""
    fill = {"weights": 0.0, "means": 0.0, "stddevs": 1.0}
    return GaussianMixture(
        **{
            name: np.array([c[name] + [value] * (size - len(c[name])) for c in cases], dtype)
            for name, value in fill.items()
        }
    )


def add_independent(p, noise):
    """The mixture of X + A, for batches of the same shape."""

    def pairs(name, combine):
        both = combine(p.parameters[name][..., None], noise.parameters[name][..., None, :])
        return np.reshape(both, (*p.batch_shape, -1))

    return GaussianMixture(
        pairs("weights", np.multiply), pairs("means", np.add), pairs("stddevs", np.hypot)
    )


def value_and_gradients(function, *distributions):
    """The gradients come in the order of each distribution's parameters."""
    parameters = tf.nest.flatten(distributions)
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        value = function(*distributions)
    return value, tape.gradient(value, parameters, unconnected_gradients="zero")


def assert_gradients_match_differences(function, *distributions, step=1e-6, tolerance=1e-5):
    """Central differences along one random direction for each parameter, for each batch item."""
    rng = np.random.default_rng(0)
    _, gradients = value_and_gradients(function, *distributions)
    parameters = tf.nest.flatten(distributions)
    names = [name for distribution in distributions for name in distribution.parameters]
    batch_rank = distributions[0].batch_shape.rank
    for index, name in enumerate(names):
        direction = rng.normal(size=parameters[index].shape)
        if name == "weights":
            direction -= direction.mean(-1, keepdims=True)
        if name == "covariances":
            direction += np.swapaxes(direction, -1, -2)
        ends = []
        for sign in (1, -1):
            moved = list(parameters)
            moved[index] = moved[index] + sign * step * direction
            ends.append(function(*tf.nest.pack_sequence_as(distributions, moved)).numpy())
        axes = tuple(range(batch_rank, direction.ndim))
        np.testing.assert_allclose(
            np.sum(gradients[index] * direction, axes),
            (ends[0] - ends[1]) / (2 * step),
            rtol=tolerance,
            atol=tolerance / 100,
            err_msg=name,
        )
