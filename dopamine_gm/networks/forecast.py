"""A second head, which predicts the real return whatever the first is trained towards."""

import dataclasses
import math
from collections.abc import Sequence

import gin
import tensorflow as tf

from dopamine_gm.errors import check_flag, check_integer, check_number

MAX_HORIZON = 1000
_DOUBLINGS = 20  # A clock stands still after a million steps.


@gin.configurable
@dataclasses.dataclass
class Forecast:
    """Learns r₁ + ... + γⁿ⁻¹ rₙ + γⁿ F(sₙ, a*), where the first head chooses a*.

    It is a second last layer on the same hidden features. No gradient of its own reaches them, and
    it never chooses an action.

    Attributes:
        horizon: n. More steps lean less on the agent's own errors, and more on old behaviour.
        clock: also learns a correction for how long the episode has lasted. It is for tasks that
            change as an episode goes on, in ways that the observations do not show.
        trace_decay: with a λ above 0, the target mixes those of 1 to `horizon` steps instead, and
            is cut where an action was not the first head's best.
    """

    horizon: int = 10
    clock: bool = False
    trace_decay: float = 0.0

    def __post_init__(self) -> None:
        check_integer("Forecast.horizon", self.horizon, 1, MAX_HORIZON)
        check_flag("Forecast.clock", self.clock)
        check_number("Forecast.trace_decay", self.trace_decay, 0, 1, "[]")


class Clock:
    """Moves a forecast's raw outputs by offsets that are piecewise linear in log₂(1 + t).

    Each doubling of t has its own slope, from 0. So past the longest episode that it has learned
    from, the offsets stop changing within one doubling.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        # Each action has its own, as their components need not match. Row 0 is the offset at t = 0.
        self.kernel = tf.Variable(tf.zeros([1 + _DOUBLINGS, *shape]))

    def __call__(self, outputs: tf.Tensor, times: tf.Tensor) -> tf.Tensor:
        """For outputs [B, actions, size] and times [B]. No gradient reaches `outputs`."""
        doublings = tf.math.log1p(tf.cast(times, tf.float32)) / math.log(2)
        passed = tf.clip_by_value(doublings[:, None] - tf.range(-1.0, _DOUBLINGS), 0, 1)
        return tf.stop_gradient(outputs) + tf.tensordot(passed, self.kernel, 1)
