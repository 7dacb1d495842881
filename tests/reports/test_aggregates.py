import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from scipy import stats

from dopamine_gm.reports import aggregates
from tests.maths import seeds

# What rliable gave for the scores in the file, whose "source" says how.
RLIABLE = json.loads((Path(__file__).parent.parent / "fixtures/rliable.json").read_text())
FIRST, SECOND = (list(np.transpose(RLIABLE[name])) for name in ("first", "second"))
ESTIMATES = {
    "iqm": lambda: aggregates.estimate(aggregates.iqm, FIRST),
    "median": lambda: aggregates.estimate(aggregates.median, FIRST),
    "mean": lambda: aggregates.estimate(aggregates.mean, FIRST),
    "profile": lambda: aggregates.profile(FIRST, np.array([1.0])),
    "improvement": lambda: aggregates.probability_of_improvement(FIRST, SECOND),
}


@pytest.mark.parametrize("name", ESTIMATES)
def test_against_rliable(name):
    value, low, high = RLIABLE[name]
    ours = np.ravel(ESTIMATES[name]())
    assert ours[0] == pytest.approx(value)
    # From 2,000 resamples an end has a standard error of 1.5% of the width.
    assert ours[1:] == pytest.approx([low, high], abs=0.06 * (high - low))


@given(seeds)
def test_iqm_of_unequal_games_is_scipys_trimmed_mean(seed):
    rng = np.random.default_rng(seed)
    games = [rng.normal(size=rng.integers(1, 6)) for _ in range(rng.integers(1, 5))]
    assert aggregates.iqm(*games) == pytest.approx(stats.trim_mean(np.concatenate(games), 0.25))


def test_intervals_repeat_in_any_order_of_runs_and_need_two_runs():
    reordered = aggregates.estimate(aggregates.iqm, [runs[::-1] for runs in FIRST])
    assert reordered == ESTIMATES["iqm"]()
    assert np.isnan(aggregates.estimate(aggregates.iqm, [np.ones(1), np.ones(5)]).low)


def test_games_are_resampled_on_their_own():
    constant = aggregates.estimate(aggregates.mean, [np.zeros(3), np.full(4, 10.0)])
    assert constant == (5, 5, 5)
