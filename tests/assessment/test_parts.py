"""Stretches, stitching and gaps, each against plain loops or exact answers."""

import numpy as np
import pytest
from hypothesis import given

from dopamine_gm.analysis import resampling, stitching
from dopamine_gm.experience.logged import Logged
from dopamine_gm.logs import episodes, support
from tests import fleet, press
from tests.maths import seeds


@given(seeds)
def test_a_stretch_follows_the_log_for_as_long_as_the_policy_would(seed):
    rng = np.random.default_rng(seed)
    rewards, follows, ends = rng.normal(size=60), rng.random(60) < 0.7, rng.random(60) < 0.2
    follows[0] = ends[-1] = True
    logged, starts = Logged(np.float32, rewards, follows, ends), np.flatnonzero(follows)
    steps = next(logged.batches(starts, len(starts), lambda state: state.frames, rng))
    firsts = steps.states[0].frames[:, 0].astype(int)
    assert sorted(firsts) == list(starts)
    for index, row in enumerate(firsts):
        total = rewards[row]
        while not ends[row] and follows[row + 1]:
            total += rewards[row := row + 1]
        assert (steps.rewards[index, 0], steps.ends[index]) == (
            pytest.approx(total, abs=1e-5),
            ends[row],
        )
        assert ends[row] or steps.states[1].outputs[index, 0] == row + 1


@given(seeds)
def test_every_group_has_a_donor_and_equal_states_share_one(seed):
    rng = np.random.default_rng(seed)
    keys = rng.integers([2, 8, 6, 3], size=(3000, 4))
    donors = rng.random(3000) < rng.uniform(0.02, 1) * (keys[:, 2] < 5)
    groups = stitching.groups_of(*keys.T, donors)
    assert set(groups) == set(groups[donors]) == set(range(groups.max() + 1))
    assert len(np.unique(np.c_[keys, groups], axis=0)) == len(np.unique(keys, axis=0))
    assert not set(groups[keys[:, 0] == 0]) & set(groups[keys[:, 0] == 1])


def test_stitching_equals_the_counted_model_and_ends_on_the_fitted_mean():
    log, rng = episodes.read(press.logs(1500, 0)), np.random.default_rng(0)
    wear = log.observations["wear"].values
    donors = (log.actions.values == np.where(wear < 3, press.GENTLE, press.SERVICE)) & (wear < 4)
    groups, means = np.minimum(wear, 3), rng.normal(0, 1e4, 4)[np.minimum(wear, 3)]
    donors &= ~log.ends
    stitcher = stitching.Stitcher(groups, donors, means, log.rewards, log.ends, 5)
    totals, came = stitcher.play(np.zeros(200_000, int), rng, marked=groups == 2)

    moves, pays = np.zeros((4, 4)), np.zeros(4)
    for group in range(4):
        rows = np.flatnonzero(donors & (groups == group))
        moves[group], pays[group] = (
            np.bincount(groups[rows + 1], None, 4) / len(rows),
            log.rewards[rows].mean(),
        )
    chances = [np.linalg.matrix_power(moves, n)[0] for n in range(6)]
    last = [means[groups == group][0] for group in range(4)]
    assert totals.mean() == pytest.approx(sum(chances[:5]) @ pays + chances[5] @ last, abs=100)
    moves[2] = np.eye(4)[2]
    assert came.mean() == pytest.approx(np.linalg.matrix_power(moves, 4)[0, 2], abs=0.004)


def test_a_resample_draws_each_step_as_often_as_it_counts():
    rng, ends = np.random.default_rng(0), np.ones(4, bool)
    stitcher = stitching.Stitcher(
        np.array([0, 0, 0, 1]), ends, np.zeros(4), np.arange(4.0), ends, 1
    )
    totals, _ = stitcher.play(np.tile([0, 3], 20_000), rng, np.array([1, 0, 3, 0]))
    np.testing.assert_allclose(
        np.bincount(totals.astype(int)) / 20_000, [0.25, 0, 0.75, 1], atol=0.01
    )


def test_fitted_means_give_no_total_that_the_task_cannot_pay():
    rng, ends = np.random.default_rng(0), np.ones(100, bool)
    means, rewards = rng.uniform(0.7, 0.9, 100), (np.arange(100) >= 20) * 1.0
    stitcher = stitching.Stitcher(np.zeros(100, int), ends, means, rewards, ends, 1)
    totals, _ = stitcher.play(np.arange(20_000) % 100, rng)
    assert (set(totals), totals.mean()) == ({0, 1}, pytest.approx(0.8, abs=0.01))


def test_the_interval_of_a_few_losses_reaches_as_far_as_poissons_score_interval():
    losses = -100.0 * np.random.default_rng(0).poisson(2, (100_000, 1))
    ((low,), (high,)) = resampling.around_skewed(np.array([-200.0]), losses)
    rate = -low / 100
    assert (rate - 2) / rate**0.5 == pytest.approx(1.96, abs=0.03)
    assert high == pytest.approx(-200 + 196 * 2**0.5, abs=3)


def test_a_gap_is_found_among_idle_features_and_a_covered_policy_has_none():
    table = fleet.played(fleet.habit, 600, 0)
    is_never = (table.site == "harbour") & (table.wear > 0.4)
    log = episodes.read(table.assign(action=table.action.mask(is_never, "ease")))
    run, ease = (np.full(len(table), log.actions.words.index(x)) for x in ("run", "ease"))
    regions = support.regions(log.observations, run, log.actions.values)
    gap, *_ = gaps = [region for region in regions if region.is_gap]
    assert "site = harbour" in gap.where
    assert "wear > 0.4" in gap.where or "wear > 0.39" in gap.where
    assert sum(len(each.rows) for each in gaps) == pytest.approx(is_never.sum(), rel=0.05)
    chosen = np.where(log.observations["wear"].values < 1, ease, log.actions.values)
    assert not any(x.is_gap for x in support.regions(log.observations, chosen, log.actions.values))
