"""95% intervals by resampling whole episodes, as the states within one are not independent."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, stats

from dopamine_gm.basics import binomial

RESAMPLES = 1000
_ROUNDING = 1e-24  # a variance this small is that of equal numbers


def mean_interval(values: np.ndarray, episodes: np.ndarray, seed: int = 0) -> np.ndarray | None:
    """For the mean of values [T, ...] over states, given each one's episode [T]: shape [2, ...].

    None for fewer than two episodes.
    """
    _, groups, sizes = np.unique(episodes, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    sums, rng = members @ values.astype(float), np.random.default_rng(seed)
    draws = (times_drawn(len(sizes), rng) for _ in range(RESAMPLES))
    means = [times @ sums / (times @ sizes) for times in draws]
    return around(values.mean(0), np.std(means, 0), len(sizes))


def share_interval(hits: np.ndarray, episodes: np.ndarray, seed: int = 0) -> np.ndarray | None:
    """As `mean_interval`, for hits [T, ...] that may be rare, or that may never have come.

    It is Clopper and Pearson's, for as many independent trials as would vary as much as these
    (Korn and Graubard 1998). Where nothing varies, each episode counts as one trial.
    """
    if (ends := mean_interval(hits, episodes, seed)) is None:
        return None
    share = hits.mean(0)
    variance = ((ends[1] - share) / stats.norm.ppf(0.975)) ** 2
    varies = variance > _ROUNDING
    trials = np.where(
        varies, share * (1 - share) / np.where(varies, variance, 1), len(np.unique(episodes))
    )
    return binomial.interval(share, trials)


def cvar(scores: np.ndarray, alpha: float) -> float:
    """The mean of the lowest `alpha` share of scores [E]."""
    return _cvar_of_draws(scores, alpha)(np.ones(len(scores)))


def cvar_interval(
    scores: np.ndarray, alpha: float, seed: int = 0, less: np.ndarray | None = None
) -> np.ndarray | None:
    """For that, or for it `less` the CVaR of other scores [E] that are paired with them.

    None if the tail is under two scores.
    """
    if (tail := round(alpha * len(scores), 9)) < 2:
        return None
    own = _cvar_of_draws(scores, alpha)
    other = (lambda _: 0.0) if less is None else _cvar_of_draws(less, alpha)
    rng, once = np.random.default_rng(seed), np.ones(len(scores))
    draws = (times_drawn(len(scores), rng) for _ in range(RESAMPLES))
    error = float(np.std([own(times) - other(times) for times in draws]))
    return around(own(once) - other(once), error, tail)


def around(estimate: Any, error: Any, count: float) -> np.ndarray | None:
    """By Student's t, as the resamples' own percentiles are too narrow for a few episodes."""
    if count < 2:
        return None
    margin = stats.t.ppf(0.975, count - 1) * error * np.sqrt(count / (count - 1))
    return np.array([estimate - margin, estimate + margin])


def around_skewed(estimates: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """For estimates [F] and their values in resamples [R, F]: shape [2, F].

    A log that met few disasters understates both their rate and its error. So the side to which the
    resamples are skewed reaches as far as the score interval of a Poisson count (Wilson 1927) does.
    """
    variance, t = resampled.var(0, ddof=1), stats.t.ppf(0.975, len(resampled) - 1)
    # For such a count, this is the effect of one event.
    size = np.mean((resampled - resampled.mean(0)) ** 3, 0) / np.maximum(variance, _ROUNDING)
    sizes = np.maximum([-size, size], 0)
    margins = t**2 * sizes / 2 + t * np.sqrt(variance + (t * sizes / 2) ** 2)
    return estimates + [[-1], [1]] * margins


def _cvar_of_draws(scores: np.ndarray, alpha: float) -> Callable[[np.ndarray], float]:
    """A function of the number of times [E] that each score was drawn."""
    order, tail = np.argsort(scores), alpha * len(scores)
    ordered = scores[order]
    return lambda times: (
        np.diff(np.minimum(times[order].cumsum(), tail), prepend=0) @ ordered / tail
    )


def times_drawn(count: int, rng: np.random.Generator) -> np.ndarray:
    """How often each of `count` episodes is in one resample."""
    return np.bincount(rng.integers(count, size=count), minlength=count)
