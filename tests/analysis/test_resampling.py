import numpy as np
import pytest
from scipy import stats

from dopamine_gm.analysis import calibration, resampling
from dopamine_gm.distributions import GaussianMixture


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 100)


def is_about_95_percent(hits):
    return stats.binomtest(sum(hits), len(hits), 0.95).pvalue > 0.01


@pytest.mark.parametrize("interval", [resampling.mean_interval, resampling.share_interval])
def test_an_interval_of_coverage_allows_for_states_that_agree(interval):
    """All the states of an episode hit or miss together, and episodes differ in length."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(200):
        episodes = np.repeat(np.arange(100), rng.integers(1, 30, 100))
        low, high = interval((rng.random(100) < 0.5)[episodes], episodes)
        hits.append(low <= 0.5 <= high)
    assert is_about_95_percent(hits)


@pytest.mark.parametrize("hits", [0, 1, 15, 29, 30])
@pytest.mark.parametrize("length", [1, 7])
def test_a_share_is_as_uncertain_as_that_of_so_many_episodes(hits, length, monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 2000)
    episodes = np.repeat(np.arange(30), length)
    exact = stats.binomtest(hits, 30).proportion_ci()
    assert resampling.share_interval(episodes < hits, episodes) == pytest.approx(exact, abs=0.02)


def test_an_interval_covers_a_rare_share_from_few_tries():
    rng, tries = np.random.default_rng(0), np.arange(30)
    low, high = resampling.share_interval(rng.random((30, 2000)) < 0.05, tries)
    assert np.mean((low <= 0.05) & (high >= 0.05)) >= 0.95


def test_an_interval_of_cvar_covers_the_normals():
    rng, truth = np.random.default_rng(0), -stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1
    ends = [resampling.cvar_interval(rng.normal(size=200), 0.1) for _ in range(200)]
    assert is_about_95_percent([low <= truth <= high for low, high in ends])
    assert resampling.cvar_interval(np.arange(19), 0.1) is None


def test_the_tail_shows_what_the_central_interval_hides():
    outcomes = np.random.default_rng(0).normal(size=20_000)
    right = GaussianMixture(*np.array([1.0, 0, 1])[:, None, None] + np.zeros((20_000, 1)))
    truth = -stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1
    figures = {name: x.mean(0) for name, x in calibration.by_state(right, outcomes).items()}
    assert figures["predicted_cvar"] == pytest.approx(truth)
    assert figures["realized_cvar"] == pytest.approx(truth, abs=0.04)
    assert figures["below_quantile"] == pytest.approx(0.1, abs=0.006)

    crashes = np.where(outcomes < stats.norm.ppf(0.04), -20, outcomes)
    figures = {name: x.mean(0) for name, x in calibration.by_state(right, crashes).items()}
    assert figures["coverage_90"] == pytest.approx(0.9, abs=0.006)
    assert figures["realized_cvar"] == pytest.approx(np.sort(crashes)[:2000].mean(), abs=0.01)
