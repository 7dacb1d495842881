import numpy as np
import ot
import pytest
import tensorflow as tf
from scipy import linalg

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
        METRICS["energy"](P, Q)
    with pytest.raises(ConfigError, match="differ in dimension"):
        METRICS["rbf"](P, random_multivariate(np.random.default_rng(3), 2, 3))
