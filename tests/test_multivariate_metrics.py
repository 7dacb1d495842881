import numpy as np
import ot
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, special

from dopamine_gm import ground_costs, kernels, metrics
from dopamine_gm.distributions import MultivariateGaussianMixture
from dopamine_gm.errors import ConfigError
from tests.maths import (
    METRICS,
    assert_gradients_match_differences,
    random_mixture,
    random_multivariate,
    value_and_gradients,
)

MULTIVARIATE = {name: METRICS[name] for name in ("jt", "jt_x2", "mw2", "rbf", "mix_rbf")} | {
    "mw_f": metrics.MixtureWasserstein(ground_costs.FrobeniusCost())
}
RNG = np.random.default_rng(0)
P, Q = random_multivariate(RNG, 2, 2), random_multivariate(RNG, 3, 2)


@pytest.mark.parametrize("name", MULTIVARIATE)
class TestEachMetric:
    def test_agrees_with_the_univariate_metric_in_one_dimension(self, name):
        rng = np.random.default_rng(1)
        p, q = random_mixture(rng, 3, (6,)), random_mixture(rng, 4, (6,))
        q = q.affine(0.0, [1, 1, 1, 1, 0.5, 0])
        lifted = [
            MultivariateGaussianMixture(
                x.weights, x.means[..., None], x.stddevs[..., None, None] ** 2
            )
            for x in (p, q)
        ]
        np.testing.assert_allclose(MULTIVARIATE[name](*lifted), MULTIVARIATE[name](p, q), 1e-9)

    def test_gradients_match_finite_differences(self, name):
        rng = np.random.default_rng(2)
        p, q = random_multivariate(rng, 2, 3, (3,)), random_multivariate(rng, 3, 3, (3,))
        assert_gradients_match_differences(MULTIVARIATE[name], p, q)

    @pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
    def test_finite_for_equal_eigenvalues_and_terminal_targets(self, name, dtype):
        round_ = MultivariateGaussianMixture([1.0], [[0.0, 0.0]], [np.eye(2)]).cast(dtype)
        for target in (round_.affine([0, 0], 1), round_.affine([1.0, 0.0], 0.0)):
            value, gradients = value_and_gradients(MULTIVARIATE[name], round_, target)
            assert all(np.isfinite(x).all() for x in (value, *gradients))


@pytest.mark.parametrize("power", [0, 2])
def test_jensen_tsallis_against_a_grid(power):
    axis, step = np.linspace(-14, 14, 401, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), -1)
    integrand = np.linalg.norm(grid, axis=-1) ** power * (P.pdf(grid) - Q.pdf(grid)) ** 2
    assert float(metrics.JensenTsallis(power)(P, Q)) == pytest.approx(np.sum(integrand) * step**2)


def test_rbf_against_monte_carlo():
    x, x2, y, y2 = (d.sample(200_000, seed).numpy() for seed, d in enumerate((P, P, Q, Q)))

    def k(a, b):
        return np.exp(-np.square(a - b).sum(-1) / (2 * 1.5**2))

    terms = k(x, x2) + k(y, y2) - 2 * k(x, y)
    error = 4 * terms.std() / np.sqrt(len(terms))
    assert float(metrics.MMD(kernels.RBF(1.5))(P, Q)) == pytest.approx(terms.mean(), abs=error)


def test_energy_against_monte_carlo():
    x, x2, y, y2 = (d.sample(200_000, seed).numpy() for seed, d in enumerate((P, P, Q, Q)))
    terms = np.linalg.norm([x - y, x - x2, y - y2], axis=-1).T @ [2, -1, -1]
    error = 4 * terms.std() / np.sqrt(len(terms))
    assert float(METRICS["energy"](P, Q)) == pytest.approx(terms.mean(), abs=error)


@given(st.floats(0, 30), st.floats(0, 30), st.integers(-4, 4), st.sampled_from([1, 2, 5]))
def test_energy_against_the_noncentral_chi(offset, stddev, power, dimension):
    offset, stddev = offset * 10.0**power, (stddev + 0.01) * 10.0**power
    ratio = offset / stddev
    chi = special.hyp1f1(-0.5, dimension / 2, -(ratio**2) / 2) * special.poch(dimension / 2, 0.5)
    mean, covariance = np.full(dimension, offset / dimension**0.5), stddev**2 * np.eye(dimension)
    found = kernels.Energy().multivariate_expectation(tf.constant(mean), tf.constant(covariance))
    assert -float(found) == pytest.approx(stddev * 2**0.5 * chi, rel=2e-4)


def test_energy_has_the_univariate_gradient_and_a_finite_one_at_a_point():
    rng = np.random.default_rng(1)
    p, q = random_mixture(rng, 3, (6,)), random_mixture(rng, 4, (6,)).affine(0.0, [1] * 5 + [0])

    def lifted(*pair):
        return METRICS["energy"](
            *(
                MultivariateGaussianMixture(
                    x.weights, x.means[..., None], x.stddevs[..., None, None] ** 2
                )
                for x in pair
            )
        )

    for dtype in (tf.float32, tf.float64):
        pair = p.cast(dtype), q.cast(dtype)
        found, exact = (value_and_gradients(f, *pair)[1] for f in (lifted, METRICS["energy"]))
        for one, other in zip(found[:3], exact[:3], strict=True):
            np.testing.assert_allclose(one, other, atol=3e-3)
        assert all(np.isfinite(each).all() for each in found)


def test_wasserstein_against_pot_and_frobenius_by_hand():
    p, q = ([x.numpy() for x in d.parameters.values()] for d in (P, Q))
    expected = ot.gmm.gmm_ot_loss(p[1], q[1], p[2], q[2], p[0], q[0])
    assert float(MULTIVARIATE["mw2"](P, Q)) == pytest.approx(expected)
    cost = [
        [linalg.norm(m - n) ** 2 + np.trace((a - b) @ (a - b)) for n, b in zip(*q[1:], strict=True)]
        for m, a in zip(*p[1:], strict=True)
    ]
    assert float(MULTIVARIATE["mw_f"](P, Q)) == pytest.approx(ot.emd2(p[0], q[0], np.array(cost)))


def test_pairs_without_a_meaning():
    with pytest.raises(ConfigError, match="no form for multivariate"):
        metrics.MMD(kernels.Laplacian())(P, Q)
    with pytest.raises(ConfigError, match="differ in dimension"):
        METRICS["rbf"](P, random_multivariate(np.random.default_rng(3), 2, 3))
