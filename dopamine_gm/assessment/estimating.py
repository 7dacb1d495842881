"""From a log and a policy's choices in it to that policy's figures, and to the fit's own check."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.units import TYPICAL_RETURN
from dopamine_gm.analysis import figures, resampling, stitching
from dopamine_gm.assessment.choosing import Choices
from dopamine_gm.assessment.fitting import ROUND, Fitter
from dopamine_gm.assessment.results import Finding
from dopamine_gm.basics import binomial
from dopamine_gm.experience.logged import Logged
from dopamine_gm.logs import support
from dopamine_gm.logs.columns import Column
from dopamine_gm.logs.episodes import Log
from dopamine_gm.logs.features import Features

# Each half of the episodes is judged by a fit to the other, which cannot have learned it by heart.
FITS = 2
_FEWEST_ROUNDS, _PASSES = 120, 2
_HELD_OUT = 0.2
_WEIGHT, _LEAST_SHARE = 3, 0.05  # A row's weight is the first over its action's logged share.
# An estimate plays this many steps, or this many for each row. A resample plays a tenth of that.
_FEWEST_STEPS, _STEPS_FOR_A_ROW, _MOST_EPISODES = 10**7, 8, 10**6


@dataclasses.dataclass
class Candidate:
    """A policy, as far as the log tells it."""

    log: Log
    choices: Choices

    @functools.cached_property
    def features(self) -> Features:
        log, memory = self.log, self.choices.memory
        return Features(log.observations | memory, log.steps) if memory else log.features

    @functools.cached_property
    def follows(self) -> np.ndarray:
        """The rows that can be learned from."""
        return (self.choices.actions.values == self.log.actions.values) & self.log.has_sequel

    @functools.cached_property
    def regions(self) -> list[support.Region]:
        seen = {"step": Column(self.log.steps)} | self.choices.memory
        chosen, logged = self.choices.actions.values, self.log.actions.values
        return support.regions(self.log.observations | seen, chosen, logged)

    @property
    def gaps(self) -> list[support.Region]:
        return [region for region in self.regions if region.is_gap]

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """Of each row that follows it, in whole numbers: more where the log seldom did."""
        weights = np.zeros(len(self.follows), np.int32)
        for _, rows, taken, _ in self.regions:
            weights[rows] = round(_WEIGHT * len(rows) / max(taken, _LEAST_SHARE * len(rows)))
        return weights * self.follows

    @property
    def size(self) -> int:
        return self.features.size + len(self.choices.actions.words or ())

    def logged(self, size: int, unit: float) -> Logged:
        """With `size` inputs, and rewards in that `unit`."""

        def inputs(rows: np.ndarray) -> np.ndarray:
            found = self.features.of(rows, size - self.features.size)
            found[np.arange(len(rows)), self.features.size + self.choices.actions.values[rows]] = 1
            return found

        return Logged(inputs, self.log.rewards / unit, self.follows, self.log.ends)


def rounds_for(log: Log, candidates: Sequence[Candidate]) -> int:
    """Of one fit: enough to see all rows, and to carry a reward back through a whole episode."""
    share = min(each.follows.mean() for each in candidates)
    stretches = 1 + (1 - share) * np.quantile(log.lengths, 0.99)
    return math.ceil(max(_FEWEST_ROUNDS, _PASSES * len(log.rewards) / FITS / ROUND, 3 * stretches))


def resamples_for(log: Log) -> int:
    """A small log needs more, as its estimates are more skewed."""
    return int(np.clip(2e7 / len(log.rewards), 50, 200))


class Estimator:
    """Call `check` first, as that completes the `totals` of episodes that the log cuts off."""

    def __init__(
        self,
        log: Log,
        candidates: Sequence[Candidate],
        levels: tuple[float, float | None],
        seed: int,
        advance: Callable[[], object],
    ) -> None:
        self._log, self._levels, self._seed, self._advance = log, levels, seed, advance
        self._behaviour, self.totals = Candidate(log, Choices(log.actions, {})), log.totals.copy()
        self._size = max(each.size for each in (*candidates, self._behaviour))
        self._fitter = Fitter(self._size, rounds_for(log, candidates), seed, advance)
        sizes = np.maximum.reduceat(np.abs(log.earned + log.rewards), log.firsts)
        self._unit = np.quantile(sizes[sizes > 0], 0.75) / TYPICAL_RETURN if sizes.any() else 1.0
        self._rng = np.random.default_rng(seed)
        self._ranks = self._rng.permutation(len(sizes))  # for random parts of the episodes
        self._halves = self._ranks[log.episodes] % FITS
        steps = max(_FEWEST_STEPS, _STEPS_FOR_A_ROW * len(log.rewards))
        self._count = int(min(steps / log.lengths.mean(), max(_MOST_EPISODES, len(sizes))))

    def check(self) -> dict[str, Any]:
        """Treats the logged behaviour as a policy, and sets it beside held-out episodes."""
        log, is_held_out = self._log, self._ranks < _HELD_OUT * len(self._ranks)
        stitcher = self._stitcher(self._behaviour, log.has_sequel & ~is_held_out[log.episodes])
        lasts = log.lasts[~log.is_whole]
        self.totals[~log.is_whole] = log.earned[lasts] + stitcher.play(lasts, self._rng)[0]
        played, _ = stitcher.play(self._starts(is_held_out, self._count), self._rng)
        real = self.totals[is_held_out]
        return {
            "episodes": len(real),
            "size": float(np.sqrt(np.mean(real**2))),
            "fitted": figures.values(played, *self._levels),
            "real": figures.of_scores(real, *self._levels, self._seed),
        }

    def estimate(self, policy: Candidate, most_in_gaps: float) -> Finding:
        """It has no figures if more than `most_in_gaps` of its episodes come to a gap."""
        log, is_gap = self._log, np.zeros(len(self._log.rewards), bool)
        for gap in policy.gaps:
            is_gap[gap.rows] = True
        if is_gap[log.firsts].all() or len(np.unique(self._halves[policy.follows])) < FITS:
            return Finding({}, in_gaps=1.0)
        stitcher, once = self._stitcher(policy, policy.weights), np.ones(len(log.lengths), int)
        totals, came = stitcher.play(self._starts(once, self._count), self._rng, marked=is_gap)
        if came.mean() > most_in_gaps:
            return Finding({}, in_gaps=came.mean())

        def with_logged(played: np.ndarray, times: np.ndarray) -> list[list[float]]:
            both = played, self.totals.repeat(times)
            return [list(figures.values(each, *self._levels).values()) for each in both]

        resampled = []
        for _ in range(resamples_for(log)):
            times = resampling.times_drawn(len(once), self._rng)
            starts = self._starts(times, self._count // 10)
            played, _ = stitcher.play(starts, self._rng, times[log.episodes])
            resampled.append(with_logged(played, times))
            self._advance()
        (own, logged), (owns, loggeds) = (
            np.array(with_logged(totals, once)),
            np.swapaxes(resampled, 0, 1),
        )
        found = _with_intervals(own, owns)
        if "chance_below" in found:
            chance, errors = own[-1], owns[:, -1].std()
            found["chance_below"] = chance, _chance_interval(chance, errors, len(once))
        difference = _with_intervals(own - logged, owns - loggeds)
        return Finding(figures.named(found), totals, figures.named(difference), came.mean())

    def _stitcher(self, policy: Candidate, weights: np.ndarray) -> stitching.Stitcher:
        log, logged = self._log, policy.logged(self._size, self._unit)
        moments, donors = np.empty((2, len(weights))), weights > 0
        for half in range(FITS):
            self._fitter.fit(logged, np.flatnonzero(donors & (self._halves != half)))
            rows = np.flatnonzero(self._halves == half)
            moments[:, rows] = self._unit * self._fitter.moments(logged, rows)
        groups = stitching.groups_of(self._halves, log.steps, moments[0], moments[1], donors)
        longest = 2 * log.lengths.max()
        return stitching.Stitcher(groups, weights, moments[0], log.rewards, log.ends, longest)

    def _starts(self, times: np.ndarray, count: int) -> np.ndarray:
        """About `count` first rows, which take each episode's in proportion to its `times` [E]."""
        firsts = self._log.firsts.repeat(times)
        return np.tile(firsts, math.ceil(count / len(firsts)))


def _with_intervals(values: np.ndarray, resampled: np.ndarray) -> dict[str, tuple[Any, Any]]:
    """By name, from the figures [F] and those of each resample [R, F]."""
    ends = resampling.around_skewed(values, resampled)
    return dict(zip(figures.NAMES, zip(values, ends.T, strict=True), strict=False))


def _chance_interval(chance: float, error: float, episodes: int) -> np.ndarray:
    """Clopper and Pearson's, for as many trials as have that error, and at most `episodes`."""
    trials = (
        min(chance * (1 - chance) / error**2, episodes) if 0 < chance < 1 and error else episodes
    )
    return binomial.interval(np.array(chance), trials)
