import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, stats

from dopamine_gm import metrics, risk
from dopamine_gm.distributions import (
    Categorical,
    GaussianMixture,
    MultivariateGaussianMixture,
    Particles,
)
from dopamine_gm.errors import ConfigError
from tests.maths import random_mixture, random_multivariate

P = GaussianMixture([0.2, 0.0, 0.8], [-2.0, 50.0, 1.0], [0.5, 1.0, 1.5])
SCIPY = stats.Mixture(
    [stats.Normal(mu=-2, sigma=0.5), stats.Normal(mu=1, sigma=1.5)], weights=[0.2, 0.8]
)


def test_density_and_cdf():
    x = np.linspace(-6, 8, 29)
    np.testing.assert_allclose(P.pdf(x), SCIPY.pdf(x))
    np.testing.assert_allclose(P.cdf(x), SCIPY.cdf(x))
    assert float(P.shortfall(0.3)) == pytest.approx(integrate.quad(SCIPY.cdf, -20, 0.3)[0])


@pytest.mark.parametrize("order", range(1, 6))
def test_moments(order):
    assert float(P.moment(order)) == pytest.approx(SCIPY.moment(order))
    assert float(P.moment(order, central=True)) == pytest.approx(SCIPY.moment(order, "central"))


def test_samples_follow_the_cdf_and_the_seed():
    assert stats.kstest(P.sample(20_000, seed=0), SCIPY.cdf).pvalue > 0.01
    np.testing.assert_array_equal(P.sample(5, seed=1), P.sample(5, seed=1))
    assert random_mixture(np.random.default_rng(0), 3, (2, 4)).sample(7).shape == (7, 2, 4)


def test_a_terminal_target_is_a_point_mass():
    point = P.affine(shift=3.0, scale=0.0)
    assert (float(point.mean()), float(point.stddev())) == pytest.approx((3.0, 0.0))
    np.testing.assert_allclose(point.cdf([2.999, 3.0]), [0, 1])
    assert float(point.quantile(0.1)) == 3.0


def test_select_then_affine_by_hand():
    values = np.arange(12.0).reshape(2, 3, 2)
    moved = Particles(values).select([2, 0]).affine(shift=[1.0, -1.0], scale=[0.5, 0.0])
    np.testing.assert_array_equal(moved.values, [[3, 3.5], [-1, -1]])


def test_mix_keeps_both_sets_of_components():
    mixed = P.mix(GaussianMixture([1.0], [5.0], [1.0]), 0.25)
    np.testing.assert_allclose(mixed.weights, [0.15, 0, 0.6, 0.25])
    np.testing.assert_allclose(mixed.cdf(4.0), 0.75 * SCIPY.cdf(4.0) + 0.25 * stats.norm.cdf(-1))


def test_dtypes():
    assert GaussianMixture([1], np.float32([0]), [1]).dtype == tf.float32
    assert GaussianMixture([1], tf.constant([0.0]), np.ones(1)).dtype == tf.float64
    assert float(Particles([0.1]).mean()) == 0.1
    assert Particles(np.arange(3)).dtype == tf.float64


def test_iterating_ends():
    assert [float(x.mean()) for x in Particles(np.eye(2))] == [0.5, 0.5]


def test_multivariate_moments_density_and_weighted_sum():
    p = random_multivariate(np.random.default_rng(0), 3, 2)
    draws = p.sample(200_000, seed=1).numpy()
    np.testing.assert_allclose(p.mean(), draws.mean(0), atol=0.02)
    np.testing.assert_allclose(p.covariance(), np.cov(draws.T), atol=0.03)
    components = map(stats.multivariate_normal, p.means.numpy(), p.covariances.numpy(), strict=True)
    expected = np.dot(p.weights, [component.pdf(draws[:5]) for component in components])
    np.testing.assert_allclose(p.pdf(draws[:5]), expected)
    preference = np.array([0.3, -1.2])
    assert stats.kstest(p.weighted_sum(preference).cdf(draws @ preference), "uniform").pvalue > 0.01
    moved = p.affine([1.0, 2.0], 0.5)
    np.testing.assert_allclose(moved.mean(), [1, 2] + 0.5 * p.mean())
    np.testing.assert_allclose(moved.covariance(), 0.25 * p.covariance())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: GaussianMixture([0.5, 0.5], [0.0], [1.0]), "share one shape"),
        (lambda: GaussianMixture([], [], []), "K >= 1"),
        (lambda: GaussianMixture(1.0, 0.0, 1.0), "K >= 1"),
        (lambda: GaussianMixture([1.0, 1.0], [0, 0], [1, 1]), "sum to 1"),
        (lambda: GaussianMixture([1.0], [0.0], [-1.0]), "not be negative"),
        (lambda: Particles(np.zeros((3, 0))), "N >= 1"),
        (lambda: MultivariateGaussianMixture([1.0], [[0, 0]], np.ones((1, 3, 3))), "K, D, D"),
        (lambda: MultivariateGaussianMixture([1], [[0]], [[[1]]]).weighted_sum([1, 2]), "needs 1"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ConfigError, match=message):
        attempt()


def test_atoms_against_scipy():
    weights, values = [0.5, 0.0, 0.2, 0.3], [4, 9, -1, 2]
    ours, theirs = Categorical(weights, values), stats.rv_discrete(values=(values, weights))
    assert (float(ours.mean()), float(ours.variance())) == pytest.approx(theirs.stats())
    x = np.arange(-2, 10, 0.5)
    np.testing.assert_allclose(ours.cdf(x), theirs.cdf(x), atol=1e-12)
    for alpha in (0.1, 0.2, 0.3, 0.99):
        assert float(ours.quantile(alpha)) == theirs.ppf(alpha)
    assert float(risk.CVaR(0.4)(ours)) == pytest.approx((-1 * 0.2 + 2 * 0.2) / 0.4)
    energy = stats.energy_distance(values, [0, 3], weights)
    assert float(metrics.Cramer()(ours, Particles([0, 3]))) == pytest.approx(energy**2 / 2)
