"""The figures by which policies are compared: the mean, the CVaR and the chance of a low score.

Each comes under its name, with the ends of its 95% interval as `NAME_low` and `NAME_high`. Those
are None where there are too few episodes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from dopamine_gm.analysis import resampling
from dopamine_gm.basics import binomial

Figures = dict[str, float | None]
NAMES = ("mean", "cvar", "chance_below")
_MATERIAL = 0.05


def values(scores: np.ndarray, alpha: float, below: float | None) -> dict[str, float]:
    """For scores [E], with no intervals."""
    found = {"mean": float(scores.mean()), "cvar": float(resampling.cvar(scores, alpha))}
    return found if below is None else found | {"chance_below": float(np.mean(scores < below))}


def of_scores(scores: np.ndarray, alpha: float, below: float | None, seed: int = 0) -> Figures:
    """For one policy's scores [E]."""
    found = values(scores, alpha, below)
    ends = [_students_interval(scores), resampling.cvar_interval(scores, alpha, seed)]
    if below is not None:
        ends.append(binomial.interval(np.array(found["chance_below"]), len(scores)))
    return named({name: (found[name], each) for name, each in zip(found, ends, strict=True)})


def of_pairs(
    scores: np.ndarray, others: np.ndarray, alpha: float, below: float | None, seed: int = 0
) -> Figures:
    """How far the figures of `scores` [E] lie above those of `others` [E], from the same seeds."""
    own, other = values(scores, alpha, below), values(others, alpha, below)
    ends = [
        _students_interval(scores - others),
        resampling.cvar_interval(scores, alpha, seed, others),
    ]
    if below is not None:
        ends.append(_paired_shares_interval((scores < below).astype(int) - (others < below)))
    return named({x: (own[x] - other[x], each) for x, each in zip(own, ends, strict=True)})


def misses(predicted: float, low: float | None, high: float | None, size: float) -> bool:
    """Whether it lies outside that interval by enough to matter, for returns of that size."""
    return (
        low is not None
        and high is not None
        and max(low - predicted, predicted - high) > _MATERIAL * size
    )


def named(found: Mapping[str, tuple[Any, Any]]) -> Figures:
    """From each figure's value and its interval, which may be None."""
    figures: Figures = {}
    for name, (value, ends) in found.items():
        low, high = (None, None) if ends is None else map(float, ends)
        figures |= {name: float(value), f"{name}_low": low, f"{name}_high": high}
    return figures


def _students_interval(draws: np.ndarray) -> np.ndarray | None:
    return resampling.around(draws.mean(), draws.std() / len(draws) ** 0.5, len(draws))


def _paired_shares_interval(changes: np.ndarray) -> np.ndarray:
    """Bonett and Price's (2012), which has a width even if no pair differs."""
    count = len(changes) + 2
    up, down = ((np.sum(changes == sign) + 1) / count for sign in (1, -1))
    margin = stats.norm.ppf(0.975) * np.sqrt((up + down - (up - down) ** 2) / count)
    return np.clip([up - down - margin, up - down + margin], -1, 1)
