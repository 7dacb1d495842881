import types

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from dopamine_gm.analysis import calibration
from dopamine_gm.distributions import Categorical, GaussianMixture, Particles

COUNT = 20_000
OUTCOMES = np.random.default_rng(0).normal(size=COUNT)


def calibrate(predictions, outcomes, **options):
    figures = calibration.by_state(predictions, outcomes, **options)
    return types.SimpleNamespace(**{name: x.mean(0).tolist() for name, x in figures.items()})


def predicted(stddev, particles):
    if particles:
        return Particles(np.tile(stats.norm.ppf((np.arange(50) + 0.5) / 50, 0, stddev), (COUNT, 1)))
    return GaussianMixture(np.ones((COUNT, 1)), np.zeros((COUNT, 1)), np.full((COUNT, 1), stddev))


@pytest.mark.parametrize("particles", [False, True])
@pytest.mark.parametrize("stddev", [1.0, 0.5])
def test_coverage_and_crps_of_a_normal(stddev, particles):
    result = calibrate(predicted(stddev, particles), OUTCOMES)
    coverages = 2 * stats.norm.cdf(stddev * stats.norm.ppf([0.75, 0.95])) - 1
    assert (result.coverage_50, result.coverage_90) == pytest.approx(tuple(coverages), abs=0.02)
    crps = np.sqrt(2 / np.pi * (1 + stddev**2)) - stddev / np.sqrt(np.pi)
    assert result.crps == pytest.approx(crps, abs=0.01)
    assert np.allclose(result.pit_histogram, 0.1, atol=0.015) == (stddev == 1)


def test_a_few_random_draws_are_calibrated():
    draws = Particles(np.random.default_rng(1).normal(size=(COUNT, 8)))
    result = calibrate(draws, OUTCOMES, drawn=True)
    assert (result.coverage_50, result.coverage_90) == pytest.approx((0.5, 0.9), abs=0.02)


@pytest.mark.parametrize("count", [1, 2, 9, 32])
@pytest.mark.parametrize("side", [-1, 1])
def test_no_interval_holds_an_outcome_beyond_all_the_particles(count, side):
    far = Particles(np.tile(side * (100.0 + np.arange(count)), (COUNT, 1)))
    result = calibrate(far, OUTCOMES, alpha=0.01)
    assert (result.coverage_50, result.coverage_90, result.below_quantile) == (0, 0, side > 0)


def test_an_exact_point_prediction_is_calibrated():
    result = calibrate(Particles(np.ones((COUNT, 4))), np.ones(COUNT))
    assert (result.coverage_50, result.crps) == pytest.approx((0.5, 0), abs=0.02)


def test_a_lost_life_ends_a_return():
    returns = calibration.discounted_returns([1, 2, 4, 8], [False, True, False, False], 0.5)
    assert list(returns) == [2, 2, 8, 8]
    assert 0.99 ** calibration.horizon(0.99) < 0.01 < 0.99 ** (calibration.horizon(0.99) - 1)


@pytest.mark.parametrize(("width", "coverage"), [(1, 0.9), (0.5, 2 * stats.norm.cdf(0.83) - 1)])
def test_atoms_are_calibrated_when_they_are_the_projected_truth(width, coverage):
    outcomes = np.random.default_rng(0).normal(size=4000)
    quantiles = width * stats.norm.ppf((np.arange(500) + 0.5) / 500)
    one = Categorical(np.full(500, 1 / 500), quantiles).project(-5, 5, 51)
    found = calibrate(one.map(lambda x: tf.tile(x[None], (4000, 1))), outcomes)
    assert found.coverage_90 == pytest.approx(coverage, abs=0.025)
