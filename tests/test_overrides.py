"""A subclass trains on its own formula, and what is no distribution gives no number."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given

from dopamine_gm import kernels, metrics, risk
from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture, Particles
from dopamine_gm.errors import ConfigError
from tests.maths import random_mixture, random_multivariate, seeds, value_and_gradients


class Cauchy(kernels.Kernel):
    def __call__(self, d):
        return 1 / (1 + d**2)


def assert_trains_as(metric, truth, p, q):
    np.testing.assert_allclose(metric(p, q), truth(p, q))
    ours, expected = (value_and_gradients(f, p, q)[1] for f in (metric.surrogate, truth))
    for mine, other in zip(ours[: len(p.parameters)], expected, strict=False):
        np.testing.assert_allclose(mine, other, atol=1e-9)


@pytest.mark.parametrize(
    "parent", [kernels.Energy, kernels.RBF, kernels.Laplacian, kernels.Multiquadric]
)
def test_a_kernel_that_replaces_only_its_value(parent):
    rng = np.random.default_rng(0)
    metric = metrics.MMD(type("Mine", (parent,), {"__call__": Cauchy.__call__})())
    for draw in (lambda: Particles(rng.normal(size=4)), lambda: random_mixture(rng, 2)):
        assert_trains_as(metric, metrics.MMD(Cauchy()), draw(), draw())
    with pytest.raises(ConfigError, match="no form for multivariate"):
        metric(*(random_multivariate(rng, 1, 2) for _ in range(2)))


@pytest.mark.parametrize("parent", [metrics.MMD, metrics.Cramer, metrics.JensenTsallis])
def test_a_metric_that_replaces_only_its_distance(parent):
    class Tripled(parent):
        def distance(self, p, q):
            return 3 * super().distance(p, q)

    rng = np.random.default_rng(0)
    p, q = random_mixture(rng, 2), random_mixture(rng, 3)
    assert_trains_as(Tripled(), lambda p, q: 3 * parent()(p, q), p, q)


def test_a_subclass_that_keeps_the_formula_keeps_the_closed_forms():
    assert type("Mine", (kernels.RBF,), {}).expectation is kernels.RBF.expectation


@pytest.mark.parametrize("convert", [list, tf.constant, tf.Variable])
@pytest.mark.parametrize(
    ("kind", "parameters", "message"),
    [
        (GaussianMixture, ([2.0, 2.0], [0.0, 1.0], [1.0, 1.0]), "sum to 1"),
        (GaussianMixture, ([1.0], [0.0], [-1.0]), "negative"),
        (MultivariateGaussianMixture, ([1.0], [[0.0] * 2], [[[1.0, 2], [2, 1]]]), "semidefinite"),
        (MultivariateGaussianMixture, ([1.0], [[0.0] * 2], [[[1.0, 0.5], [0, 1]]]), "symmetric"),
    ],
)
def test_what_is_no_distribution_is_refused(convert, kind, parameters, message):
    with pytest.raises(ConfigError, match=message):
        kind(*map(convert, parameters))


@given(seeds)
def test_a_singular_covariance_in_float32_is_accepted(seed):
    rng = np.random.default_rng(seed)
    factor = (rng.normal(size=(1, 4, 1)) * 10 ** rng.uniform(-3, 3)).astype(np.float32)
    p = MultivariateGaussianMixture([1.0], np.zeros((1, 4), np.float32), factor @ factor.mT)
    np.testing.assert_allclose(p.stddev(), np.abs(factor).ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    "measure",
    [
        risk.Quantile(0.2),
        risk.CVaR(0.2),
        risk.Expectile(0.2),
        risk.MeanStddev(1),
        lambda p: p.cdf(2),
    ],
)
def test_a_nan_gives_nan_in_its_own_row_only(measure):
    values = np.vstack([np.where(np.eye(3), np.nan, [1.0, 2.0, 3.0]), [1.0, 2.0, 3.0]])
    mixture = GaussianMixture(np.full((4, 3), 1 / 3), values, np.ones((4, 3)))
    for p in (Particles(values), mixture):
        for result in (measure(p), tf.function(measure, jit_compile=True, autograph=False)(p)):
            assert np.isnan(result).tolist() == [True, True, True, False]
