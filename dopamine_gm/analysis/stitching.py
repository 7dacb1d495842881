"""Plays new episodes out of logged steps, as in model-free Monte Carlo (Fonteneau et al. 2013).

At each state, an episode takes a logged step of the policy's own action from a like state, and
goes on from where that led. Two states are alike if the policy's fitted returns from them are. A
total is the first state's fitted mean plus the surprise of each step, which makes up for what
differs between like states (Abadie and Imbens 2011). So the fit's own errors largely cancel, and a
rare loss comes exactly as often as in the log.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_AT_A_TIME, _IN_A_GROUP = 40, 10  # about the fewest steps to draw from


def groups_of(
    apart: np.ndarray, steps: np.ndarray, means: np.ndarray, stddevs: np.ndarray, donors: np.ndarray
) -> np.ndarray:
    """A number for each of N rows, shared by like ones, of which at least one is among `donors`.

    All arguments have shape [N]. Rows that differ in `apart` are never alike.
    """
    groups = _split(apart, steps, donors, lambda count: count // _AT_A_TIME)
    groups = _split(groups, means, donors, lambda count: (count / _IN_A_GROUP) ** (2 / 3))
    return _split(groups, stddevs, donors, lambda count: count // _IN_A_GROUP)


@dataclasses.dataclass
class Stitcher:
    """For N rows, with each episode's together and in order. Every array has shape [N]."""

    groups: np.ndarray
    weights: np.ndarray  # how many chances the row's step has to be drawn. A donor has some.
    means: np.ndarray  # of the fitted return from its state
    rewards: np.ndarray
    ends: np.ndarray  # whether its episode ends there
    longest: int  # An episode that outlasts so many steps ends on its fitted mean.

    def play(
        self,
        firsts: np.ndarray,
        rng: np.random.Generator,
        times: np.ndarray | None = None,
        marked: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The total from each of those rows [M], and whether its episode came to a `marked` row.

        `times` [N] say how often each row counts, in a resampled log.
        """
        pool, sizes = self._pool(times)
        offsets, surprises = sizes.cumsum() - sizes, self._surprises
        totals, came = self.means[firsts], np.zeros(len(firsts), bool)
        playing, rows, paid = np.arange(len(firsts)), firsts, np.zeros(len(firsts))
        for _ in range(self.longest):
            if marked is not None:
                came[playing] |= marked[rows]
            groups = self.groups[rows]
            drawn = pool[offsets[groups] + (rng.random(len(rows)) * sizes[groups]).astype(int)]
            totals[playing] += surprises[drawn]
            paid[playing] += self.rewards[drawn]
            goes_on = ~self.ends[drawn]
            playing, rows = playing[goes_on], drawn[goes_on] + 1
            if not len(rows):
                break
        paid[playing] += self.means[rows]
        return _nearest(totals, paid), came

    @functools.cached_property
    def _surprises(self) -> np.ndarray:
        return self.rewards + np.roll(self.means, -1) * ~self.ends - self.means

    @functools.cached_property
    def _ordered_donors(self) -> np.ndarray:
        rows = np.flatnonzero(self.weights)
        return rows[np.argsort(self.groups[rows], kind="stable")]

    def _pool(self, times: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows to draw from, in the order of their groups, and how many each group has."""
        rows = self._ordered_donors
        groups, counts = self.groups[rows], self.weights[rows].astype(int)
        if times is not None:
            is_empty = np.bincount(groups, times[rows]) == 0
            counts *= times[rows] + is_empty[groups]
        return rows.repeat(counts), np.bincount(groups, counts).astype(int)


def _nearest(totals: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """So that a task which pays only 0 or 1 gets no total between those, or beyond them."""
    known = np.unique(possible)
    return known[np.searchsorted((known[1:] + known[:-1]) / 2, totals)]


def _split(
    groups: np.ndarray, keys: np.ndarray, donors: np.ndarray, parts: Callable[[np.ndarray], Any]
) -> np.ndarray:
    """Cuts each group by its keys, into parts with about equally many donors, but not at ties."""
    order = np.lexsort((keys, groups))
    groups, keys, donors = groups[order], keys[order], donors[order]
    is_first = np.diff(groups, prepend=-1) != 0
    firsts, places = np.flatnonzero(is_first), is_first.cumsum() - 1
    before = donors.cumsum() - donors
    ranks = np.maximum.accumulate(before * (is_first | (np.diff(keys, prepend=keys[0]) != 0)))
    ranks -= before[firsts][places]
    # A row above all of its group's donors joins the last of them.
    ranks = np.minimum(ranks, np.maximum.reduceat(ranks * donors, firsts)[places])
    counts = np.bincount(places, donors).astype(int)
    bins = ranks * np.maximum(parts(counts), 1).astype(int)[places] // counts[places]
    found = np.empty(len(order), np.int32)
    found[order] = (is_first | (np.diff(bins, prepend=0) != 0)).cumsum() - 1
    return found
