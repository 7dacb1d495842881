"""Finds the states in which a policy's action was seldom or never logged.

For each action, a decision tree splits the states in which the policy would take it, by how often
the log took it there. A leaf in which the log hardly ever did is a gap.
"""

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from dopamine_gm.logs.columns import Column

FEWEST_TIMES = 5
LEAST_SHARE = 0.01
_BINS = 256
_MOST_SPLITS = 200  # for one action
_LEAST_GAIN = 10.0  # in log-likelihood, which chance hardly ever gives


class Region(NamedTuple):
    """States in which the policy takes one action, and the log did so about equally often."""

    action: int
    rows: np.ndarray
    taken: int  # in how many of those rows the action was logged
    where: str  # such as 'wear > 3'

    @property
    def is_gap(self) -> bool:
        return self.taken < max(FEWEST_TIMES, LEAST_SHARE * len(self.rows))


class _Binned(NamedTuple):
    title: str
    bins: np.ndarray  # [N]
    labels: list[object]  # each bin's word, or its greatest number
    is_ordered: bool


def regions(columns: Mapping[str, Column], chosen: np.ndarray, logged: np.ndarray) -> list[Region]:
    """For the policy's actions [N] and the log's [N], with the largest first."""
    binned, agrees = [_binned(*each) for each in columns.items()], chosen == logged
    found = [
        Region(action, rows, int(agrees[rows].sum()), _describe(conditions))
        for action in np.unique(chosen).tolist()
        for rows, conditions in _leaves(binned, np.flatnonzero(chosen == action), agrees)
    ]
    return sorted(found, key=lambda region: -len(region.rows))


def _binned(title: str, column: Column) -> _Binned:
    if column.words is not None:
        return _Binned(title, column.values, column.words, False)
    edges = np.unique(column.values)
    if len(edges) > 4 * _BINS:
        edges = np.unique(np.quantile(column.values, np.linspace(0, 1, _BINS), method="higher"))
    return _Binned(title, edges.searchsorted(column.values).astype(np.int16), edges.tolist(), True)


def _leaves(
    binned: list[_Binned], rows: np.ndarray, agrees: np.ndarray
) -> Iterator[tuple[np.ndarray, dict[str, str]]]:
    """The rows of each, and the conditions that lead to it."""
    waiting, splits = collections.deque([(rows, dict[str, str]())]), 0
    while waiting:
        rows, conditions = waiting.popleft()
        offers = (_best_split(column, rows, agrees[rows]) for column in binned)
        gain, column, place, is_threshold = max(offers, key=lambda offer: offer[0])
        if gain < _LEAST_GAIN or (splits := splits + 1) > _MOST_SPLITS:
            yield rows, conditions
            continue
        bins, label = column.bins[rows], column.labels[place]
        is_inside = bins <= place if is_threshold else bins == place
        shown = f"{label:g}" if isinstance(label, float) else str(label)
        for side, sign in zip((is_inside, ~is_inside), "≤>" if is_threshold else "=≠", strict=True):
            # A tighter threshold takes the place of an earlier one.
            text = f"{column.title} {sign} {shown}"
            key = f"{column.title} {sign}" if is_threshold else text
            waiting.append((rows[side], conditions | {key: text}))


def _best_split(
    column: _Binned, rows: np.ndarray, agrees: np.ndarray
) -> tuple[float, _Binned, int, bool]:
    """Its gain, its column and bin, and whether it takes the lower bins too or that one alone."""
    bins, size = column.bins[rows], len(column.labels)
    alone = np.array([np.bincount(bins[agrees], None, size), np.bincount(bins, None, size)])
    sides = np.hstack([alone.cumsum(1) * column.is_ordered, alone])
    whole = alone.sum(1, keepdims=True)
    gains = _likelihood(*sides) + _likelihood(*(whole - sides)) - _likelihood(*whole)
    best = int(gains.argmax())
    return gains[best], column, best % size, best < size


def _likelihood(hits: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The logarithm, for trials that hit at their own rate."""
    return (
        special.xlogy(hits, hits)
        + special.xlogy(count - hits, count - hits)
        - special.xlogy(count, count)
    )


def _describe(conditions: dict[str, str]) -> str:
    texts = list(conditions.values())
    exact = {text.partition(" = ")[0] for text in texts if " = " in text}
    kept = [x for x in texts if " = " in x or not any(x.startswith(f"{y} ") for y in exact)]
    return " and ".join(kept[:6]) + " and more" * (len(kept) > 6)
