import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from scipy import stats

from benchmarks.coverage import coverage
from dopamine_gm.reports import aggregates, intervals
from tests.maths import seeds


def test_five_seeds_get_students_interval():
    found = intervals.mean([np.array([5, 40, 250, 600, 1000])])
    assert found == pytest.approx((379, -143, 901), abs=0.5)


@given(seeds)
def test_two_games_against_welchs_test(seed):
    rng = np.random.default_rng(seed)
    x, y = (rng.normal(size=rng.integers(2, 9)) * rng.lognormal() for _ in range(2))
    expected = stats.ttest_ind(x / 2, -y / 2, equal_var=False).confidence_interval()
    assert intervals.mean([x, y])[1:] == pytest.approx(expected)
    expected = stats.ttest_ind(x, 3 * y, equal_var=False).confidence_interval()
    assert intervals.weighted_sum([x, y], [1, -3])[1:] == pytest.approx(expected)


@given(seeds)
def test_one_games_iqm_against_yuens_test(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=rng.integers(8, 30))
    expected = stats.ttest_ind(x, np.zeros(9), equal_var=False, trim=0.25).confidence_interval()
    assert intervals.iqm([x])[1:] == pytest.approx(expected)


@pytest.mark.parametrize("games", [1, 2, 5, 26])
@pytest.mark.parametrize("count", [3, 4, 10])
def test_the_means_interval_holds_on_normal_scores(games, count):
    assert 0.92 <= coverage("student", "mean", "normal", games, count, 4000) < 0.985


@pytest.mark.parametrize("count", [3, 4, 5, 7, 8])
def test_the_iqms_interval_holds_on_one_game(count):
    assert 0.92 <= coverage("student", "iqm", "normal", 1, count, 4000) < 0.97


def test_the_same_check_fails_the_bootstrap():
    assert coverage("bootstrap", "mean", "normal", 1, 4, 1000) < 0.85


@pytest.mark.parametrize("hits", range(6))
def test_a_share_of_one_games_runs_against_the_binomial_test(hits):
    found = intervals.profile([np.arange(5.0)], np.array([4.5 - hits]))
    assert np.ravel(found) == pytest.approx([hits / 5, *stats.binomtest(hits, 5).proportion_ci()])


@given(seeds)
def test_improvement_against_all_pairs_with_ties(seed):
    rng = np.random.default_rng(seed)
    first, second = ([rng.integers(4, size=rng.integers(1, 6)) for _ in range(3)] for _ in range(2))
    pairs = [np.mean(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(first, second, strict=True)]
    assert intervals.improvement(first, second).value == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize(("games", "count"), [(1, 3), (5, 5)])
def test_the_interval_of_improvement_holds(games, count):
    draws = np.random.default_rng(0).normal(size=(300, 2, games, count))
    _, low, high = np.transpose([intervals.improvement(x + 1, y) for x, y in draws])
    truth = stats.norm.cdf(1 / np.sqrt(2))
    assert np.mean((low <= truth) & (truth <= high)) > 0.95
    assert np.mean(high - low) < 2 / np.sqrt(games * count)


def test_the_bootstrap_of_a_thousand_seeds_lists_no_pairs():
    x, y = np.random.default_rng(0).normal(size=(2, 1000))
    tracemalloc.start()
    found = aggregates.probability_of_improvement([x], [y])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.value == pytest.approx(stats.mannwhitneyu(x, y).statistic / 1e6)
    assert peak < 100e6  # One batch of pairs would be 2 GB.


def test_equal_scores_and_single_runs():
    for of_scores in intervals.KINDS["student"].of_scores.values():
        assert of_scores([np.full(4, 2.0)] * 3) == (2, 2, 2)
        assert np.isnan(of_scores([np.ones(1), np.arange(4.0), np.arange(4.0)]).low)
