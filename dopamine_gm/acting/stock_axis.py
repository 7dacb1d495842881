"""The axis along which stocks are drawn, searched and shown to the network."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.units import Scaling


class Axis:
    """An even one. Its methods take arrays or tensors of any shape."""

    def place_of(self, stocks: Any) -> Any:
        return stocks

    def stock_at(self, places: Any) -> Any:
        return places

    def feature(self, places: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        """From -2 to 2 between those two places."""
        return 4 * tf.math.divide_no_nan(places - low, high - low) - 2

    def noise(self, low: float, high: float) -> float:
        """The stddev by which training varies the place of a first stock."""
        return 0.04 * (high - low)


@dataclasses.dataclass
class FocusedAxis(Axis):
    """Even within about `width` of 0, in the network's units, and logarithmic beyond: an asinh.

    A stock starts about one return from 0, and ends near it. On an even axis, a single huge reward
    would squeeze all those stocks into one point.
    """

    scaling: Scaling
    width: float

    def place_of(self, stocks: Any) -> Any:
        # Here and below, only ops that every converter of exports has.
        math, x = tf.math if tf.is_tensor(stocks) else np, stocks / self._unit(stocks)
        return math.sign(x) * math.log(abs(x) + math.sqrt(x * x + 1))

    def stock_at(self, places: Any) -> Any:
        growth = tf.exp(places) if tf.is_tensor(places) else np.exp(places)
        return self._unit(places) * (growth - 1 / growth) / 2

    def feature(self, places: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        """It does not depend on the range, so a new record leaves what was learned in place."""
        return 2 * places

    def noise(self, low: float, high: float) -> float:
        return 0.15

    def _unit(self, like: Any) -> Any:
        return self.width * self.scaling.return_unit(like)
