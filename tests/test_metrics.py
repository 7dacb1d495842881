import itertools

import numpy as np
import ot
import pytest
import tensorflow as tf
from scipy import integrate, stats

from dopamine_gm import kernels, metrics
from dopamine_gm.distributions import GaussianMixture, Particles
from dopamine_gm.errors import ConfigError
from tests.maths import (
    METRICS,
    REFERENCE,
    assert_gradients_match_differences,
    random_mixture,
    stack_cases,
    value_and_gradients,
)

MIXTURE_METRICS = METRICS | {"mw2_pot": metrics.MixtureWasserstein(solver="pot")}
PARTICLE_KERNELS = {
    "multiquadric_h1": kernels.Multiquadric(1.0),
    "multiquadric_h10": kernels.Multiquadric(10.0),
    "rbf_mixture": kernels.RBFMixture(kernels.MQ_BANDWIDTHS),
    "energy": kernels.Energy(),
}
ALL_KERNELS = [
    *PARTICLE_KERNELS.values(),
    kernels.Multiquadric(3.0, scaled=True),
    kernels.RBF(2.0),
    kernels.Laplacian(0.5),
    *(kernels.Unrectified(beta) for beta in (0.5, 1.5, 2.0)),
]


def compile_(metric):
    return tf.function(metric, jit_compile=metric.compilable, autograph=False)


@pytest.mark.parametrize("name", MIXTURE_METRICS)
class TestOnMixtures:
    def test_reference_values(self, name):
        metric = MIXTURE_METRICS[name]
        cases = REFERENCE["mixture_distances"]
        expected = [case["expected"][name.removesuffix("_pot")] for case in cases]
        own_sizes = [metric(GaussianMixture(**c["p"]), GaussianMixture(**c["q"])) for c in cases]
        np.testing.assert_allclose(own_sizes, expected, rtol=1e-6, atol=1e-13)
        # In float32, rounding the inputs (2.01 - 2) already moves the distance by 1e-5.
        for dtype, tolerance in [(np.float64, 1e-6), (np.float32, 2e-5)]:
            p, q = (stack_cases([case[side] for case in cases], dtype) for side in "pq")
            for result in (metric(p, q), compile_(metric)(p, q)):
                assert result.dtype == dtype
                np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-13)

    def test_gradients_match_finite_differences(self, name):
        rng = np.random.default_rng(1)
        p, q = random_mixture(rng, 3, (4,)), random_mixture(rng, 5, (4,))
        assert_gradients_match_differences(MIXTURE_METRICS[name], p, q)

    def test_surrogate_has_the_metrics_gradient(self, name):
        rng = np.random.default_rng(2)
        metric = MIXTURE_METRICS[name]
        p, q = random_mixture(rng, 5, (8,)), random_mixture(rng, 5, (8,))
        _, plain = value_and_gradients(lambda p: metric(p, q), p)
        _, fast = value_and_gradients(
            lambda p: metric.surrogate(p, q.cast(tf.float32)), p.cast(tf.float32)
        )
        np.testing.assert_allclose(fast, plain, atol=1e-5 * np.abs(plain).max())

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_extremes_stay_finite(self, name, dtype):
        metric = MIXTURE_METRICS[name]
        cases = [
            {"weights": weights, "means": [mean, mean + gap], "stddevs": [stddev, 1.0]}
            for weights in ([0.5, 0.5], [0.0, 1.0])
            for mean, gap in ((0.0, 0.0), (0.0, 1e3), (-1e3, 1.0))
            for stddev in (1e-3, 1.0, 1e3)
        ]
        terminal = {"weights": [0.5, 0.5], "means": [0.0, 0.0], "stddevs": [0.0, 0.0]}
        pairs = list(itertools.product([*cases, terminal], repeat=2))
        p, q = (stack_cases(side, dtype, 2) for side in zip(*pairs, strict=True))
        for function in (metric, metric.surrogate):
            value, gradients = value_and_gradients(function, p, q)
            assert all(np.isfinite(x).all() for x in (value, *gradients))
        assert np.min(metric(p, q)) >= 0

    def test_batch_shapes_broadcast(self, name):
        rng = np.random.default_rng(3)
        metric = MIXTURE_METRICS[name]
        p, q = random_mixture(rng, 2, (3, 1)), random_mixture(rng, 1, (2,))
        result = metric(p, q)
        assert result.shape == (3, 2)
        assert float(result[2, 1]) == pytest.approx(float(metric(p[2][0], q[1])))


@pytest.mark.parametrize("name", PARTICLE_KERNELS)
@pytest.mark.parametrize("dtype", [pytest.param(np.float64, marks=pytest.mark.slow), np.float32])
def test_particle_reference_values(name, dtype):
    metric = metrics.MMD(PARTICLE_KERNELS[name])
    compiled = compile_(metric)
    for case in REFERENCE["particle_distances"]:
        x, y = (Particles(np.array(case[side], dtype)) for side in "xy")
        # Float32 rounds 300.575 by 1e-5, and 6.149 - 6.139 by 2e-5 of itself.
        expected = pytest.approx(
            case["expected"][name], 1e-6 if dtype == np.float64 else 5e-5, 1e-13
        )
        assert metric(x, y).dtype == dtype
        assert float(metric(x, y)) == expected
        assert float(compiled(x, y)) == expected


@pytest.mark.parametrize("kernel", ALL_KERNELS, ids=lambda kernel: str(kernel)[:30])
@pytest.mark.parametrize("unbiased", [False, True])
def test_particle_gradients(kernel, unbiased):
    rng = np.random.default_rng(4)
    metric = metrics.MMD(kernel, unbiased)
    x, y = Particles(rng.normal(size=(3, 6))), Particles(rng.normal(size=(3, 9)))
    assert_gradients_match_differences(metric, x, y, step=1e-7)
    coinciding = Particles(np.tile([1.0, 1.0, 2.0], (3, 1)))
    for prediction, target in [(x, y), (coinciding, coinciding.affine(0, 1)), (coinciding, y)]:
        _, plain = value_and_gradients(metric, prediction, target)
        _, fast = value_and_gradients(metric.surrogate, prediction, target)
        assert np.isfinite(plain[0]).all()
        np.testing.assert_allclose(fast[0], plain[0], atol=1e-12)


def test_unbiased_estimate_averages_to_the_exact_distance():
    rng = np.random.default_rng(5)
    p, q = random_mixture(rng, 2), random_mixture(rng, 3)
    x = Particles(np.reshape(p.sample(100_000, rng), (20_000, 5)))
    y = Particles(np.reshape(q.sample(80_000, rng), (20_000, 4)))
    kernel = kernels.Multiquadric(1.0)
    exact = float(metrics.MMD(kernel)(p, q))
    estimates = metrics.MMD(kernel, unbiased=True)(x, y).numpy()
    assert abs(estimates.mean() - exact) < 4 * stats.sem(estimates)
    assert np.mean(metrics.MMD(kernel)(x, y)) - exact > 20 * stats.sem(estimates)


def test_float32_does_not_cancel():
    p = GaussianMixture(*np.float32([[0.5, 0.5], [-100, 100], [1, 1]]))
    q = p.affine(shift=2**-7, scale=1)
    # A small shift s changes the cdf by s * pdf, and ∫ pdf² = 1 / (4 √π) here.
    expected = 2 * 2**-14 / (4 * np.sqrt(np.pi))
    assert float(METRICS["energy"](p, q)) == pytest.approx(expected, rel=1e-4)


def test_cramer_is_the_integral_of_the_squared_cdf_gap():
    p, q = GaussianMixture([0.3, 0.7], [0, 2], [1, 0.5]), GaussianMixture([1.0], [1.0], [2.0])

    def gap(z):
        return 0.3 * stats.norm.cdf(z) + 0.7 * stats.norm.cdf(z, 2, 0.5) - stats.norm.cdf(z, 1, 2)

    expected, _ = integrate.quad(lambda z: gap(z) ** 2, -20, 20)
    assert float(metrics.Cramer()(p, q)) == pytest.approx(expected)
    x, y = [0.0, 1.0, 5.0], [0.5, 2.0]
    result = metrics.Cramer()(Particles(x), Particles(y))
    assert float(result) == pytest.approx(stats.energy_distance(x, y) ** 2 / 2)


def test_a_mixture_against_one_particle_gives_the_crps():
    z = 0.7
    crps = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)
    result = metrics.Cramer()(GaussianMixture([1.0], [0.0], [1.0]), Particles([z]))
    assert float(result) == pytest.approx(crps)


def test_plan_is_not_the_sorted_matching():
    p = GaussianMixture([0.5, 0.5], [0.0, 1.0], [0.1, 5.0])
    q = GaussianMixture([0.5, 0.5], [0.0, 1.0], [5.0, 0.1])
    np.testing.assert_allclose(metrics.MixtureWasserstein().plan(p, q), [[0, 0.5], [0.5, 0]])


def test_own_ground_cost():
    rng = np.random.default_rng(6)
    p, q = random_mixture(rng, 4), random_mixture(rng, 3)

    def mean_gap(p, q):
        return tf.abs(p.means[..., :, None] - q.means[..., None, :])

    expected = stats.wasserstein_distance(p.means, q.means, p.weights, q.weights)
    assert float(metrics.MixtureWasserstein(mean_gap)(p, q)) == pytest.approx(expected)


@pytest.mark.parametrize("solver", ["simplex", "pot"])
def test_float32_weights_that_do_not_sum_alike(solver):
    rng = np.random.default_rng(7)
    p, q = (random_mixture(rng, 5, (50,)) for _ in range(2))
    costs = metrics.MixtureWasserstein().cost(p, q).numpy()
    expected = list(map(ot.emd2, p.weights.numpy(), q.weights.numpy(), costs, strict=True))
    result = metrics.MixtureWasserstein(solver=solver)(p.cast(tf.float32), q.cast(tf.float32))
    np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.parametrize("solver", ["simplex", "pot"])
def test_gradient_of_a_zero_weight_is_the_one_sided_derivative(solver):
    metric = metrics.MixtureWasserstein(solver=solver)
    q = GaussianMixture([0.3, 0.7], [0.0, 3.0], [1.0, 1.0])

    def with_weight(weight):
        return GaussianMixture([0.6 - weight, weight, 0.4], [1.0, 7.0, 2.0], [1.0, 2.0, 0.5])

    value, (weights, *_) = value_and_gradients(metric, with_weight(0), q)
    slope = (metric(with_weight(1e-6), q) - value) / 1e-6
    assert float(weights[1] - weights[0]) == pytest.approx(float(slope))


ONE = GaussianMixture([1.0], [0.0], [1.0])
PAIR = Particles([0.0, 1.0])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: metrics.JensenTsallis()(PAIR, PAIR), "no meaning for Particles"),
        (lambda: metrics.MixtureWasserstein()(ONE, PAIR), "no meaning for Particles"),
        (lambda: metrics.MMD()(ONE, np.zeros(3)), "no meaning for ndarray"),
        (lambda: metrics.MMD(unbiased=True)(ONE, ONE), "at least 2 particles"),
        (lambda: metrics.MMD(unbiased=True)(PAIR, Particles([1.0])), "at least 2 particles"),
        (lambda: metrics.MMD()(Particles(np.eye(2)), Particles(np.eye(3))), "batch shapes"),
        (lambda: metrics.MMD(kernels.Energy), "with the parentheses"),
        (lambda: metrics.JensenTsallis(weight_power=1), "0 or 2"),
        (lambda: metrics.MixtureWasserstein(solver="sinkhorn"), "solver cannot be"),
        (lambda: metrics.MixtureWasserstein(lambda p, q: p.means)(ONE, ONE), "each pair"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ConfigError, match=message):
        attempt()
