"""Samples of what a task shows and pays, from which units follow it. One outlier moves neither."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting import statistics
from dopamine_gm.basics.arrays import Arrays

_MOST_OBSERVATIONS, _FEWEST_OBSERVATIONS, _MOST_NUMBERS = 2048, 32, 2**21
_EXTREME = 0.005  # This share of a feature's values, at each end, is pulled in to the rest.
_EPISODES = 256
_TYPICAL = 0.75  # the quantile of the episodes' sizes that counts


class ReturnSurvey:
    """Of what a task pays. It holds only arrays, for checkpoints."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self.arrays: Arrays = {
            "steps": np.zeros((), int),
            # For each environment: its episode's sum of rewards, and the greatest size of that.
            "reward_sums": np.zeros((2, 0)),
            "reward_sizes": np.zeros(0),  # the latter for the latest episodes that paid anything
        }

    @property
    def steps(self) -> int:
        return int(self.arrays["steps"])

    def note_rewards(self, rewards: Sequence[Any], ends: Sequence[bool]) -> None:
        """Takes one step of each environment."""
        arrays, count = self.arrays, len(ends)
        arrays["steps"] += count
        if arrays["reward_sums"].shape[1] != count:
            arrays["reward_sums"] = np.zeros((2, count))
        sums, sizes = arrays["reward_sums"]
        paid = np.asarray(rewards, float)
        sums[:] = self._gamma * sums + (paid if paid.ndim == 1 else np.abs(paid).max(1))
        np.maximum(sizes, np.abs(sums), out=sizes)
        if any(ends):
            ended = np.asarray(ends)
            latest = np.append(arrays["reward_sizes"], sizes[ended & (sizes > 0)])
            arrays["reward_sizes"], arrays["reward_sums"][:, ended] = latest[-_EPISODES:], 0

    def typical_return(self) -> float | None:
        """How far from 0 an episode's sum of rewards commonly gets, if any has paid."""
        sizes = np.append(self.arrays["reward_sizes"], self.arrays["reward_sums"][1])
        return (
            float(np.quantile(sizes[sizes > 0], _TYPICAL, method="lower")) if sizes.any() else None
        )


class Survey(ReturnSurvey):
    """Also of its episodes' lengths and, if it is given their `shape`, of its observations."""

    def __init__(self, shape: Sequence[int] | None, dtype: Any, gamma: float) -> None:
        super().__init__(gamma)
        self._samples, shape = shape is not None, shape or ()
        rows = np.clip(_MOST_NUMBERS // math.prod(shape), _FEWEST_OBSERVATIONS, _MOST_OBSERVATIONS)
        self.arrays |= {
            "since_asked": np.zeros(2, int),  # the steps, and the episodes that have ended
            "sample": np.zeros((rows, *shape), dtype),  # drawn evenly from all steps so far
        }

    def note(self, observations: np.ndarray, rewards: Sequence[Any], ends: Sequence[bool]) -> None:
        """Takes one step of each environment."""
        if self._samples:
            self._sample(observations)
        self.arrays["since_asked"] += len(ends), sum(ends)
        self.note_rewards(rewards, ends)

    def mean_length_since_asked(self) -> float:
        """Of an episode, in steps. It forgets older ones, as lengths change with the policy."""
        steps, episodes = self.arrays["since_asked"].tolist()
        self.arrays["since_asked"][:] = 0
        return steps / max(episodes, 1)

    @property
    def means(self) -> np.ndarray:
        return self.arrays["sample"][: self.steps].mean(0)

    def normalization(self) -> tuple[np.ndarray, np.ndarray]:
        """As `statistics.normalization`, with each feature's most extreme values pulled in."""
        sample = self.arrays["sample"][: self.steps]
        is_graded = ((sample != 0) & (sample != 1)).any(0)
        graded, moments = sample[:, is_graded].astype(float), np.zeros((4, *is_graded.shape))
        moments[0], moments[3] = self.means, 1
        if graded.size:
            low, high = np.quantile(graded, [_EXTREME, 1 - _EXTREME], 0, method="nearest")
            # A feature that is nearly always the same has nothing but its rare values.
            kept = np.where(low < high, np.clip(graded, low, high), graded)
            moments[:, is_graded] = kept.mean(0), kept.var(0), kept.min(0), kept.max(0)
        mean, variance, least, greatest = moments
        return statistics.normalization(mean, variance, least, greatest, is_graded)

    def _sample(self, observations: np.ndarray) -> None:
        """Vitter's Algorithm R. Its draws depend on the count alone, so no generator is stored."""
        sample, rows = self.arrays["sample"], self.steps + np.arange(len(observations))
        drawn = (np.random.default_rng(self.steps).random(len(rows)) * (rows + 1)).astype(int)
        rows = np.where(rows < len(sample), rows, drawn)
        is_kept = rows < len(sample)
        sample[rows[is_kept]] = observations[is_kept]
