"""The stock: one more input, through which `EpisodeCVaR` remembers an episode's rewards so far.

It starts at c₀ and moves as c ← (c + r) / γ. So c + Z is below 0 exactly where the whole
episode's return ends below -c₀ (Bäuerle and Ott 2011; Pires et al. 2025).
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.agents.actor import Actor
from dopamine_gm.agents.state import WEIGHTS, Arrays, Reader

CANDIDATES = 256  # for c₀
_MARGIN = 0.1  # of the range's width, on each side
_NEGLIGIBLE = 1e-4  # a discount past which rewards are left out of a sum
LARGEST = 1e30  # A stock grows as γ⁻ᵗ, and must stay finite.


class StockRange:
    """The stocks at which the episode could still end on either side of its goal.

    Beyond them the best action no longer depends on the stock. They are found from the least and
    the greatest discounted sum of rewards in a row, and so widen as training meets new records.
    """

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma = gamma
        # Row k holds each environment's discounted sum of rewards from k steps ago until now.
        self._sums, self._records = np.zeros((0, num_envs)), np.zeros(2)
        self.variable = tf.Variable(tf.zeros(2))

    def note(self, rewards: Sequence[float], ends: Sequence[bool]) -> None:
        """Takes one reward for each environment. As in a return, later rewards count for less."""
        discounts = self._gamma ** np.arange(1, len(self._sums) + 1)[:, None]
        # A sum of 0 is dropped for good: a later start then gives the same, less discounted.
        goes_on = (self._sums != 0) & (discounts > _NEGLIGIBLE)
        sums = np.vstack([rewards, (self._sums + discounts * rewards) * goes_on])
        least, greatest = sums.min(), sums.max()
        sums *= np.logical_not(ends)
        self._sums = sums[: np.flatnonzero(sums.any(1)).max(initial=-1) + 1]
        if least < self._records[0] or greatest > self._records[1]:
            self._records[:] = min(self._records[0], least), max(self._records[1], greatest)
            self.variable.assign(self._ends())

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The task does not depend on the stock, so a replayed transition can be given any."""
        low, high = self._ends()
        return rng.uniform(low, high, count)

    def candidates(self) -> tf.Tensor:
        return tf.linspace(self.variable[0], self.variable[1], CANDIDATES)

    def attach(self, states: tf.Tensor, stocks: tf.Tensor) -> tf.Tensor:
        """States [B, F, 1] with stocks [B] as a last feature, from -2 to 2: shape [B, F + 1, 1]."""
        low, high = self.variable[0], self.variable[1]
        place = tf.math.divide_no_nan(tf.clip_by_value(stocks, low, high) - low, high - low)
        return tf.concat([tf.cast(states, tf.float32), 4 * place[:, None, None] - 2], 1)

    def state(self) -> Arrays:
        return {f"{WEIGHTS}stock/records": self._records, "stock/sums": self._sums}

    def restore(self, read: Reader, weights_only: bool) -> None:
        read(f"{WEIGHTS}stock/records", out=self._records)
        if not weights_only:
            self._sums = read("stock/sums")
        self.variable.assign(self._ends())

    def _ends(self) -> np.ndarray:
        least, greatest = self._records
        margin = _MARGIN * (greatest - least)
        return np.array([-greatest - margin, -least + margin], np.float32)


class StockActor(Actor):
    """Its states are [N, F + 1, 1]: an observation, and then the stock in the task's units.

    Args:
        first_stock: c₀ for a first observation, of shape [F, 1].
    """

    def __init__(
        self,
        features: int,
        num_actions: int,
        gamma: float,
        first_stock: Callable[[np.ndarray], Any],
    ) -> None:
        super().__init__((features + 1,), np.float32, 1, num_actions)
        self._gamma, self._first_stock = gamma, first_stock
        self._stocks = np.zeros(1)

    @property
    def observations(self) -> np.ndarray:
        return super().observations[:, :-1]

    def see(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        rows = np.asarray(observations, np.float32).reshape(len(starts), -1)
        if len(rows) != len(self._stocks):
            self._stocks = np.zeros(len(rows))
        for lane in itertools.compress(itertools.count(), starts):
            self._stocks[lane] = self._first_stock(rows[lane, :, None])
        return super().see(np.column_stack([rows, self._stocks]), starts)

    def earn(self, lanes: Sequence[int], rewards: Sequence[Any]) -> None:
        for lane, reward in zip(lanes, rewards, strict=True):
            stock = (self._stocks[lane] + reward) / self._gamma
            self._stocks[lane] = min(max(stock, -LARGEST), LARGEST)

    def state(self, prefix: str = "phase/") -> Arrays:
        return super().state(prefix) | {f"{prefix}stocks": self._stocks}

    def restore(self, read: Reader, prefix: str = "phase/") -> None:
        super().restore(read, prefix)
        self._stocks = read(f"{prefix}stocks")
