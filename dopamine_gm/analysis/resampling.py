"""95% intervals by resampling whole episodes, as the states within one are not independent."""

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
    draws = (_times_drawn(len(sizes), rng) for _ in range(RESAMPLES))
    means = [times @ sums / (times @ sizes) for times in draws]
    return _around(values.mean(0), np.std(means, 0), len(sizes))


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


def cvar_interval(scores: np.ndarray, alpha: float, seed: int = 0) -> np.ndarray | None:
    """For the mean of the lowest `alpha` share of scores [E]. None if that is under two of them."""
    ordered, tail = np.sort(scores), round(alpha * len(scores), 9)
    if tail < 2:
        return None

    def cvar(times: np.ndarray) -> float:
        return np.diff(np.minimum(times.cumsum(), tail), prepend=0) @ ordered / tail

    rng = np.random.default_rng(seed)
    found = [cvar(_times_drawn(len(scores), rng)) for _ in range(RESAMPLES)]
    return _around(cvar(np.ones(len(scores))), float(np.std(found)), tail)


def _times_drawn(count: int, rng: np.random.Generator) -> np.ndarray:
    return np.bincount(rng.integers(count, size=count), minlength=count)


def _around(estimate: float | np.ndarray, error: float | np.ndarray, count: float) -> np.ndarray:
    """By Student's t. The resamples' own percentiles are too narrow for a few episodes."""
    margin = stats.t.ppf(0.975, count - 1) * error * np.sqrt(count / (count - 1))
    return np.array([estimate - margin, estimate + margin])
