"""What training saw at each step of its episodes, which tells the step of an observation alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader

_MOST_NUMBERS = 2**20  # in the table. Steps past its last row share that row.
_ROWS_TRIED = 32


class Timeline:
    """The least and the greatest value of each feature, at each step.

    Attributes:
        length: that of the longest episode so far, whether or not it has ended.
    """

    def __init__(self, observation_shape: Sequence[int]) -> None:
        self._size, self.length = math.prod(observation_shape), 0
        self._most_rows = max(1, _MOST_NUMBERS // self._size)
        self._bounds = np.zeros((2, 0, self._size))

    def note(self, observations: np.ndarray, steps: np.ndarray) -> None:
        """Takes observations [N, *observation], and the step of each."""
        self.length = max(self.length, int(steps.max()) + 1)
        if (known := self._bounds.shape[1]) < self._rows:
            more = min(2 * self._rows, self._most_rows) - known
            unseen = np.broadcast_to([[[np.inf]], [[-np.inf]]], (2, more, self._size))
            self._bounds = np.concatenate([self._bounds, unseen], 1)
        rows, (lows, highs) = np.minimum(steps, self._most_rows - 1).tolist(), self._bounds
        for row, seen in zip(rows, observations.reshape(len(rows), -1).astype(float), strict=True):
            np.minimum(low := lows[row], seen, out=low)
            np.maximum(high := highs[row], seen, out=high)

    def has_seen(self, observation: np.ndarray, step: int) -> bool:
        """Whether it lies within that step's ranges."""
        if step >= self._rows:
            return False
        seen, (low, high) = observation.ravel(), self._bounds[:, step]
        return bool(np.all((low <= seen) & (seen <= high)))

    def earliest(self, observations: Any) -> tf.Tensor:
        """For [B, *observation], the first step at which training saw the like of each: [B].

        That is the step whose ranges it lies least outside. A feature that hardly varies within
        a step, as a clock does not, counts for the most.
        """
        seen = tf.reshape(observations, [-1, 1, self._size])
        seen = seen if seen.dtype == tf.float64 else tf.cast(seen, tf.float32)
        if not self._rows:
            return tf.zeros(tf.shape(seen)[:1], tf.int32)
        low, high = self._bounds[:, : self._rows]
        widths = (high - low).mean(0) + 1e-3 * (high.max(0) - low.min(0))
        weights = np.divide(1, widths, np.zeros_like(widths), where=widths > 0)
        outside = tf.maximum(tf.maximum(-seen + low, seen - high), 0) * weights
        return tf.argmin(tf.reduce_sum(outside, -1), -1, tf.int32)

    @property
    def shows_time(self) -> bool:
        """Whether an observation tells its step, as no two steps have looked alike."""
        if not 0 < self.length <= self._most_rows:
            return False
        steps = np.linspace(0, self.length - 1, _ROWS_TRIED).astype(int)
        return all(self.earliest(self._bounds[:, step].mean(0))[0] == step for step in steps)

    def state(self) -> Arrays:
        arrays = {"bounds": self._bounds[:, : self._rows].copy(), "length": np.array(self.length)}
        return {f"{WEIGHTS}timeline/{name}": array for name, array in arrays.items()}

    def restore(self, read: Reader) -> None:
        self._bounds = np.array(read(f"{WEIGHTS}timeline/bounds"))
        self.length = int(read(f"{WEIGHTS}timeline/length"))

    @property
    def _rows(self) -> int:
        return min(self.length, self._most_rows)
