import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dopamine_gm import risk
from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture, Particles
from dopamine_gm.errors import ConfigError
from tests.maths import (
    REFERENCE,
    assert_gradients_match_differences,
    random_mixture,
    random_multivariate,
    seeds,
    stack_cases,
    value_and_gradients,
)

AT_LEVEL = {"quantile": risk.Quantile, "expectile": risk.Expectile, "cvar": risk.CVaR}
MEASURES = [risk.Mean(), risk.MeanStddev(-0.5), *(kind(0.3) for kind in AT_LEVEL.values())]


@pytest.mark.parametrize("name", AT_LEVEL)
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [pytest.param(np.float64, 1e-6, marks=pytest.mark.slow), (np.float32, 2e-6)],
)
def test_reference_values(name, dtype, tolerance):
    cases = REFERENCE["risk"]

    def every_case(mixtures):
        return [AT_LEVEL[name](c["alpha"])(p) for c, p in zip(cases, mixtures, strict=True)]

    mixtures = [GaussianMixture(**case["p"]).cast(dtype) for case in cases]
    compiled = tf.function(every_case, jit_compile=True, autograph=False)
    for results in (every_case(mixtures), compiled(mixtures)):
        assert results[0].dtype == dtype
        np.testing.assert_allclose(results, [case[name] for case in cases], tolerance, 1e-12)


@given(seeds, st.integers(1, 40), st.integers(1, 99))
def test_particles_against_numpy_and_scipy(seed, count, percent):
    alpha = percent / 100
    values = np.random.default_rng(seed).normal(size=count).round(1)
    x = Particles(values)
    # Repeated 100 times, the lowest share is a whole number of values.
    lowest = np.sort(np.repeat(values, 100))[: percent * count]
    assert float(risk.Quantile(alpha)(x)) == lowest[-1]
    assert float(risk.CVaR(alpha)(x)) == pytest.approx(lowest.mean())
    assert float(risk.Expectile(alpha)(x)) == pytest.approx(stats.expectile(values, alpha))
    assert float(risk.MeanStddev(2.0)(x)) == pytest.approx(values.mean() + 2 * values.std())


@given(seeds, st.integers(2, 200), st.floats(0.3, 8), st.booleans())
def test_the_expectiles_fixed_steps_reach_scipys_value_in_heavy_tails(seed, count, digits, upper):
    """Newton is slowest where each step leaves only one far value behind."""
    rng, alpha = np.random.default_rng(seed), abs(upper - 10**-digits)
    values = rng.choice([-1, 1], count) * 10 ** rng.uniform(-3, 6, count)
    found = float(risk.Expectile(alpha)(Particles(values)))
    assert found == pytest.approx(stats.expectile(values, alpha), abs=1e-7 * values.std())


def test_mean_stddev_is_the_papers_sum_over_components():
    p = GaussianMixture([0.25, 0.75], [-4.0, 4.0], [1.0, 3.0])
    assert float(risk.MeanStddev(2.0)(p)) == 0.25 * (-4 + 2) + 0.75 * (4 + 6)


@pytest.mark.parametrize("alpha", [1e-6, 0.05, 0.6, 1 - 1e-6])
def test_roots_between_well_separated_components(alpha):
    rng = np.random.default_rng(0)
    shape = (500, 5)
    p = GaussianMixture(
        rng.dirichlet(np.ones(5), 500), rng.normal(0, 300, shape), 10 ** rng.uniform(-3, 1, shape)
    )
    np.testing.assert_allclose(p.cdf(risk.Quantile(alpha)(p)), alpha, rtol=1e-7)
    expectile = risk.Expectile(alpha)(p)
    below = p.shortfall(expectile)
    above = below + p.mean() - expectile
    np.testing.assert_allclose(alpha * above, (1 - alpha) * below, rtol=1e-6)


@pytest.mark.parametrize("measure", MEASURES, ids=str)
def test_gradients_match_finite_differences(measure):
    rng = np.random.default_rng(1)
    assert_gradients_match_differences(measure, random_mixture(rng, 4, (5,)))
    assert_gradients_match_differences(measure, Particles(rng.normal(size=(5, 11))))


@pytest.mark.parametrize("measure", MEASURES, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_stay_finite(measure, dtype):
    cases = [
        {"weights": [weight, 1 - weight], "means": [0.0, gap], "stddevs": [stddev, stddev]}
        for weight, gap, stddev in itertools.product((0, 0.3, 0.5), (0, 1e3), (0, 1e-3, 1e3))
    ]
    for p in (stack_cases(cases, dtype, 2), Particles(np.ones((2, 4), dtype))):
        value, gradients = value_and_gradients(measure, p)
        assert all(np.isfinite(x).all() for x in (value, *gradients))


@pytest.mark.parametrize("kind", AT_LEVEL.values())
@pytest.mark.parametrize("alpha", [0, 1, -0.1, 5, float("nan"), "0.5"])
def test_alpha_outside_the_unit_interval(kind, alpha):
    with pytest.raises(ConfigError, match=rf"{kind.__name__}.alpha must be a number in \(0, 1\)"):
        kind(alpha)


def test_pareto_dominance_against_monte_carlo():
    p = random_multivariate(np.random.default_rng(2), 3, 2, (2, 3))
    draws = p.sample(100_000, seed=3).numpy()
    expected = (draws >= draws.max(-2, keepdims=True)).all(-1).mean(0)
    np.testing.assert_allclose(risk.ParetoDominance(8192).probabilities(p), expected, atol=0.01)


def test_pareto_ties_go_to_the_preferred_mean():
    means = np.array([[[9.0, 0.0]], [[0.0, 9.0]], [[4.0, 4.0]]])
    p = MultivariateGaussianMixture(np.ones((3, 1)), means, np.tile(np.eye(2) / 100, (3, 1, 1, 1)))
    assert not np.any(risk.ParetoDominance().probabilities(p))
    assert np.argmax(risk.ParetoDominance(preference=[0.2, 0.8])(p)) == 1
    assert np.argmax(risk.ParetoDominance()(p)) == 0
