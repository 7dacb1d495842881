"""Two ways to put 95% intervals on the aggregates. docs/reports.md says what each really covers.

Scores are as in `aggregates`. An interval is NaN if any game has only one run.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from dopamine_gm.basics import binomial
from dopamine_gm.reports import aggregates
from dopamine_gm.reports.aggregates import Estimate

Games = Sequence[np.ndarray]
# On normal scores, the IQM's standard error is this many times the mean's.
_IQM_TO_MEAN = 1.1


def mean(games: Games) -> Estimate:
    """Student's interval, with Welch's (1947) degrees of freedom over several games."""
    shares = [1 / len(games)] * len(games)
    return _student(aggregates.mean(*games), games, shares)


def weighted_sum(games: Games, weights: Sequence[float]) -> Estimate:
    """The same for any sum of independent samples' means, such as a difference between methods."""
    total = sum(weight * runs.mean(-1) for weight, runs in zip(weights, games, strict=True))
    return _student(total, games, weights)


def iqm(games: Games) -> Estimate:
    """Student's interval from winsorised scores (Tukey and McLaughlin 1963), game by game."""
    pooled = np.sort(np.concatenate(games, -1))
    count = pooled.shape[-1]
    kept = count - count // 4 * 2
    if len(games) == 1 and count // 4 == 1:
        # Winsorising 4 runs would leave one degree of freedom, and far wider intervals.
        return _student(aggregates.iqm(*games), games, [_IQM_TO_MEAN])
    ends = pooled[..., count // 4, None], pooled[..., -1 - count // 4, None]
    # Yuen's (1974) correction, without which few runs give too small a variance.
    correction = np.sqrt(kept * (count - 1) / (count * max(kept - 1, 1)))
    shares = [runs.shape[-1] / kept * correction for runs in games]
    winsorised = [np.clip(runs, *ends) for runs in games]
    return _student(aggregates.iqm(*games), winsorised, shares, kept - 1)


def median(games: Games) -> Estimate:
    """The median of the ends of each game's own interval, as it rises with every game's mean."""
    if len(games) <= 2:
        return mean(games)
    return Estimate(*np.median([mean([runs]) for runs in games], 0))


def profile(games: Games, thresholds: np.ndarray) -> Estimate:
    share = aggregates.mean(*(runs > thresholds[:, None] for runs in games))
    return _binomial(share, list(map(len, games)))


def improvement(first: Games, second: Games) -> Estimate:
    """All pairs of runs vary less than as many disjoint pairs as there can be (Hoeffding 1963)."""
    pairs = [min(len(x), len(y)) for x, y in zip(first, second, strict=True)]
    return _binomial(aggregates.improvement(*first, *second), pairs)


def _student(value: Any, games: Games, shares: Sequence[float], most: float = np.inf) -> Estimate:
    """For a `value` that varies as the games' means times `shares`. `most` caps the degrees."""
    counts = np.array([runs.shape[-1] for runs in games])
    if counts.min() < 2:
        return Estimate.alone(value)
    variances = np.stack([runs.var(-1, ddof=1) for runs in games], -1) * np.square(shares) / counts
    total = variances.sum(-1)
    parts = variances / np.where(total > 0, total, 1)[..., None]
    degrees = 1 / np.maximum((parts**2 / (counts - 1)).sum(-1), 1e-9)
    margin = stats.t.ppf(0.975, np.minimum(degrees, most)) * np.sqrt(total)
    return Estimate(value, value - margin, value + margin)


def _binomial(share: Any, counts: Sequence[int]) -> Estimate:
    """Clopper and Pearson's (1934) interval, for a mean of shares of so many trials each."""
    if min(counts) < 2:
        return Estimate.alone(share)
    return Estimate(share, *binomial.interval(share, len(counts) * stats.hmean(counts)))


def _with_some_width(estimator: Callable[[Games], Estimate], games: Games) -> Estimate:
    """Takes the mean's margin where trimming, or a median, passes over all the runs that differ."""
    value, low, high = estimator(games)
    centre, _, upper = mean(games)
    margin = np.where(np.isclose(low, high, rtol=1e-9, atol=0), upper - centre, 0)
    return Estimate(value, low - margin, high + margin)


class Intervals(NamedTuple):
    """A function for each aggregate, and the names of the methods for scores and for shares."""

    of_scores: Mapping[str, Callable[[Games], Estimate]]
    profile: Callable[[Games, np.ndarray], Estimate]
    improvement: Callable[[Games, Games], Estimate]
    name: str
    name_for_shares: str


_BOOTSTRAP = "95% stratified-bootstrap intervals (Agarwal et al. 2021)"
KINDS = {
    "student": Intervals(
        {each.__name__: functools.partial(_with_some_width, each) for each in (iqm, median, mean)},
        profile,
        improvement,
        "95% Student's t intervals",
        "95% Clopper-Pearson intervals",
    ),
    "bootstrap": Intervals(
        {
            name: functools.partial(
                _with_some_width, functools.partial(aggregates.estimate, statistic)
            )
            for name, statistic in aggregates.STATISTICS.items()
        },
        aggregates.profile,
        aggregates.probability_of_improvement,
        _BOOTSTRAP,
        _BOOTSTRAP,
    ),
}
