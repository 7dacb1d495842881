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


def test_an_interval_of_coverage_allows_for_states_that_agree():
    """All the states of an episode hit or miss together, and episodes differ in length."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(200):
        episodes = np.repeat(np.arange(100), rng.integers(1, 30, 100))
        low, high = resampling.mean_interval((rng.random(100) < 0.5)[episodes], episodes)
        hits.append(low <= 0.5 <= high)
    assert is_about_95_percent(hits)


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
