"""The statistics of Agarwal et al. (2021), with stratified-bootstrap intervals from SciPy.

A method's scores are a list with one array for each game, whose last axis is its runs. Games may
differ in their number of runs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000
_NUMBERS_AT_ONCE = 5_000_000


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN if any game has only one run."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def alone(cls, value: np.ndarray) -> Estimate:
        return cls(value, np.full_like(value, np.nan), np.full_like(value, np.nan))


def iqm(*games: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all runs."""
    runs = np.sort(np.concatenate(games, -1))
    cut = runs.shape[-1] // 4
    return runs[..., cut : runs.shape[-1] - cut].mean(-1)


def median(*games: np.ndarray) -> np.ndarray:
    """Over the games' mean scores."""
    return np.median([runs.mean(-1) for runs in games], 0)


def mean(*games: np.ndarray) -> np.ndarray:
    """Over the games' mean scores."""
    return np.mean([runs.mean(-1) for runs in games], 0)


STATISTICS = {"iqm": iqm, "median": median, "mean": mean}


def improvement(*games: np.ndarray) -> np.ndarray:
    """The chance that a run of one method beats one of another on a game; ties count half.

    It takes the first method's games and then the second's. Ranks spare it from listing all pairs
    (Mann and Whitney 1947).
    """
    chances = []
    for x, y in zip(games[: len(games) // 2], games[len(games) // 2 :], strict=True):
        count, ranks = x.shape[-1], stats.rankdata(np.concatenate([x, y], -1), axis=-1)
        chances.append((ranks[..., :count].mean(-1) - (count + 1) / 2) / y.shape[-1])
    return np.mean(chances, 0)


def estimate(
    statistic: Callable[..., np.ndarray], games: Sequence[np.ndarray], resamples: int = RESAMPLES
) -> Estimate:
    """Resamples each game's runs on their own. The same scores give the same interval."""
    value = statistic(*games)
    if min(runs.shape[-1] for runs in games) < 2:
        return Estimate.alone(value)
    # In order of score, so that the order in which runs were read does not matter.
    ordered = [runs[..., np.lexsort(np.atleast_2d(runs))] for runs in games]
    interval = stats.bootstrap(
        ordered,
        lambda *samples, axis: statistic(*samples),
        n_resamples=resamples,
        batch=np.clip(_NUMBERS_AT_ONCE // sum(runs.size for runs in games), 1, 250),
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, *interval)


def profile(games: Sequence[np.ndarray], thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold, averaged over games."""
    return estimate(mean, [(runs > thresholds[:, None]).astype(float) for runs in games])


def probability_of_improvement(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> Estimate:
    return estimate(improvement, [*first, *second])
