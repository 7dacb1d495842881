"""The stock: one more input, through which `EpisodeCVaR` remembers an episode's rewards so far.

It starts at c₀ and moves as c ← (c + r) / γ. So c + Z is below 0 exactly where the whole
episode's return ends below -c₀ (Bäuerle and Ott 2011; Pires et al. 2025).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.state import State, only_legal
from dopamine_gm.acting.stock_axis import Axis
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader
from dopamine_gm.networks import compiled
from dopamine_gm.risk import EpisodeCVaR

_CANDIDATES = 256  # for c₀
_MARGIN = 0.1  # of the range's width, on each side
_NEGLIGIBLE = 1e-4  # a discount past which rewards are left out of a sum
_LARGEST = 1e30  # A stock grows as γ⁻ᵗ, and must stay finite.


class Stock:
    """How stocks start and move, and the range of them in which an episode's goal is in doubt.

    Beyond that range the best action no longer depends on the stock. It comes from the least and
    the greatest return seen, and so widens as training meets new records.

    Args:
        returns_of: from a `State` to the returns that choose actions.

    Attributes:
        range: a variable that holds its two ends.
    """

    def __init__(
        self,
        measure: EpisodeCVaR,
        gamma: float,
        returns_of: Callable[[State], Any],
        placed: compiled.Placement,
        axis: Axis,
    ) -> None:
        self.measure, self._gamma, self._returns_of = measure, gamma, returns_of
        self._axis = axis
        # Row k holds each environment's discounted sum of rewards from k steps ago until now.
        self._sums, self._records = np.zeros((0, 1)), np.zeros(2)
        self.range = tf.Variable(tf.zeros(2))
        self._first = compiled.Function(lambda *parts: self.best_first(State(*parts)), placed)

    def first(self, states: State) -> list[float]:
        """c₀ for each of some episodes' first states, as arrays. Equal ones are worked out once."""
        found: dict[bytes, float] = {}

        def of_row(row: int) -> float:
            state = states._replace(stock=None).map(lambda part: part[row : row + 1])
            if (key := b"".join(x.tobytes() for x in state if x is not None)) not in found:
                found[key] = self._first(*state).numpy()[0]
            return found[key]

        return list(map(of_row, range(len(states.frames))))

    def best_first(self, states: State) -> tf.Tensor:
        """The same for B states of tensors, in TensorFlow's ops: shape [B]."""
        candidates = self.at(np.linspace(0, 1, _CANDIDATES, dtype=np.float32))

        def for_each_candidate(part: tf.Tensor) -> tf.Tensor:
            rows = tf.range(tf.shape(part)[0] * _CANDIDATES) // _CANDIDATES
            return tf.gather(part, rows)

        tried = states.map(for_each_candidate)
        tried = tried._replace(stock=tf.tile(candidates, tf.shape(states.frames)[:1]))
        bounds = only_legal(self.measure.bounds(tried.stock, self._returns_of(tried)), tried.legal)
        best = tf.argmax(tf.reshape(tf.reduce_max(bounds, -1), [-1, _CANDIDATES]), -1)
        return tf.gather(candidates, best)

    def varied(self, first: float, epsilon: float, rng: np.random.Generator) -> float:
        """A first stock to learn from: any in the range with chance `epsilon`, or one near that."""
        low, high, best = self._axis.place_of(np.array([*self._ends, first]))
        if rng.random() < epsilon:
            return self._axis.stock_at(rng.uniform(low, high))
        return self._axis.stock_at(rng.normal(best, self._axis.noise(low, high)))

    def after(self, stocks: Any, rewards: Any) -> Any:
        """For arrays or tensors of shape [B]."""
        clip = tf.clip_by_value if tf.is_tensor(stocks) else np.clip
        return clip((stocks + rewards) / self._gamma, -_LARGEST, _LARGEST)

    def at(self, shares: tf.Tensor) -> tf.Tensor:
        """The stocks that lie those shares of the way through the range, along the axis."""
        low, high = self._places_of_ends
        return self._axis.stock_at(low + shares * (high - low))

    def feature(self, stocks: tf.Tensor) -> tf.Tensor:
        """As the network sees them."""
        within = tf.clip_by_value(stocks, self.range[0], self.range[1])
        return self._axis.feature(self._axis.place_of(within), *self._places_of_ends)

    def note(self, rewards: Sequence[float], ends: Sequence[bool]) -> None:
        """Takes one reward for each environment. As in a return, later rewards count for less."""
        discounts = self._gamma ** np.arange(1, len(self._sums) + 1)[:, None]
        # A sum of 0 is dropped for good: a later start then gives the same, less discounted.
        goes_on = (self._sums != 0) & (discounts > _NEGLIGIBLE)
        sums = np.vstack([rewards, (self._sums + discounts * rewards) * goes_on])
        records = min(self._records[0], sums.min()), max(self._records[1], sums.max())
        sums *= np.logical_not(ends)
        if self._gamma == 1:
            sums = np.array([sums.min(0), sums.max(0)])  # No other can ever set a record.
        self._sums = sums[: np.flatnonzero(sums.any(1)).max(initial=-1) + 1]
        if records != tuple(self._records):
            self._set_records(records)

    def state(self) -> Arrays:
        return {f"{WEIGHTS}stock/records": self._records, "stock/sums": self._sums}

    def restore(self, read: Reader, weights_only: bool) -> None:
        self._set_records(read(f"{WEIGHTS}stock/records"))
        if not weights_only:
            self._sums = read("stock/sums")

    def _set_records(self, records: Any) -> None:
        self._records = np.array(records)
        self.range.assign(np.array(self._ends, np.float32))

    @property
    def _places_of_ends(self) -> list[tf.Tensor]:
        return tf.unstack(self._axis.place_of(self.range.value()))

    @property
    def _ends(self) -> tuple[float, float]:
        least, greatest = self._records
        margin = _MARGIN * (greatest - least)
        return -greatest - margin, -least + margin
