"""Adam with global-norm clipping, in one pass over each weight."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import gin
import tensorflow as tf

from dopamine_gm.errors import ConfigError, check_integer, check_number

_MOST_DOUBLINGS = 64  # Keeps a clip finite in float32.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class FallingRate:
    """A learning rate that falls in a line over so many `updates`, and then stays at `last`.

    It serves our agents and the bundled ones. Ours can be given `steps` of training instead, which
    stay the same share of a run however often they update. Over the first `rise` of that time, as
    a share, the rate is also scaled by a factor that climbs from 0 to 1.
    """

    first: float = 1e-3
    last: float = 1e-4
    updates: int = 10_000
    steps: int | None = None
    rise: float = 0.0

    def __post_init__(self) -> None:
        check_number("FallingRate.first", self.first)
        check_number("FallingRate.last", self.last)
        check_integer("FallingRate.updates", self.updates)
        check_number("FallingRate.rise", self.rise, 0, 1, "[]")
        if self.steps is not None:
            check_integer("FallingRate.steps", self.steps)

    def __call__(self, done: Any) -> Any:
        """In the operators that TensorFlow and JAX share."""
        if self.steps is not None:
            raise ConfigError(
                "FallingRate.steps is for our agents. Set it to None, and set FallingRate.updates."
            )
        rate = self.last + (self.first - self.last) * _positive_part(1 - done / self.updates)
        if not self.rise:
            return rate
        return rate * (1 - _positive_part(1 - (done + 1) / (self.rise * self.updates)))

    def __float__(self) -> float:
        """For Dopamine's log."""
        return float(self.first)


def _positive_part(x: Any) -> Any:
    return (x + abs(x)) / 2


@gin.configurable
@dataclasses.dataclass
class Adam:
    """Kingma and Ba (2015), Algorithm 1. The defaults are GM's Table 2.

    `epsilon` is added to the root of the bias-corrected second moment, as in Optax and so in the
    bundled agents. TensorFlow and Keras add it before the correction, which makes it 30 times as
    large at the start.
    """

    learning_rate: float | FallingRate = 5e-5
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 0.01 / 32

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, FallingRate):
            check_number("Adam.learning_rate", self.learning_rate)
        check_number("Adam.beta1", self.beta1, 0, 1, "[)")
        check_number("Adam.beta2", self.beta2, 0, 1, "[)")
        check_number("Adam.epsilon", self.epsilon)

    def paced(self, steps_per_update: float) -> Adam:
        """With any `FallingRate.steps` counted in updates."""
        rate = self.learning_rate
        if not (isinstance(rate, FallingRate) and rate.steps):
            return self
        updates = math.ceil(rate.steps / steps_per_update)
        rate = dataclasses.replace(rate, updates=updates, steps=None)
        return dataclasses.replace(self, learning_rate=rate)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class RisingClip:
    """A `gradient_clip` that is `first` for `after` steps, and then doubles every `doubling` steps.

    A clip steadies early learning. But a batch with a rare outcome has a large gradient, so a clip
    that still acted at the end of a run would leave the predicted chance of that outcome too low.
    """

    first: float
    after: float
    doubling: float

    def __post_init__(self) -> None:
        check_number("RisingClip.first", self.first)
        check_number("RisingClip.after", self.after, ends="[)")
        check_number("RisingClip.doubling", self.doubling)

    def __call__(self, done: tf.Tensor) -> tf.Tensor:
        doublings = tf.clip_by_value((done - self.after) / self.doubling, 0, _MOST_DOUBLINGS)
        return self.first * 2**doublings

    def paced(self, steps_per_update: float) -> RisingClip:
        """Counted in updates."""
        after, doubling = self.after / steps_per_update, self.doubling / steps_per_update
        return RisingClip(self.first, after, doubling)


@dataclasses.dataclass
class Optimizer:
    """Adam's state for some weights. Those named in `apart` are clipped by their own norm."""

    adam: Adam
    weights: dict[str, tf.Variable]
    clip: float | RisingClip | None
    apart: Collection[str] = ()

    def __post_init__(self) -> None:
        self.steps = tf.Variable(0, dtype=tf.int64)
        self.variables = {"steps": self.steps} | {
            f"{moment}/{name}": tf.Variable(tf.zeros_like(weight))
            for moment in "mv"
            for name, weight in self.weights.items()
        }

    def apply(self, gradients: dict[str, tf.Tensor], in_xla: bool = False) -> tf.Tensor:
        """Takes one step, and returns the gradients' global norm before clipping."""
        adam = self.adam
        # An embedding's gradient is sparse.
        named = {name: tf.convert_to_tensor(gradients[name]) for name in self.weights}
        apart = {name: named.pop(name) for name in self.apart}
        clipped, norm = self._clipped(named, in_xla)
        if apart:
            clipped |= self._clipped(apart, in_xla)[0]
        steps = tf.cast(self.steps.assign_add(1), tf.float64)
        powers = [tf.constant(beta, tf.float64) ** steps for beta in (adam.beta1, adam.beta2)]
        rate = adam.learning_rate
        if isinstance(rate, FallingRate):
            rate = tf.cast(rate(steps - 1), tf.float32)
        for name, weight in self.weights.items():
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=self.variables[f"m/{name}"].handle,
                v=self.variables[f"v/{name}"].handle,
                beta1_power=tf.cast(powers[0], tf.float32),
                beta2_power=tf.cast(powers[1], tf.float32),
                lr=rate,
                beta1=adam.beta1,
                beta2=adam.beta2,
                epsilon=tf.cast(adam.epsilon * tf.sqrt(1 - powers[1]), tf.float32),
                grad=clipped[name],
            )
        return norm

    def _clipped(
        self, gradients: dict[str, tf.Tensor], in_xla: bool
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(each) for each in gradients.values()]))
        if self.clip is None:
            return gradients, norm
        clip = self.clip
        if isinstance(clip, RisingClip):
            clip = clip(tf.cast(self.steps, tf.float32))
        if in_xla:
            # XLA fuses the product into Adam's step, while a branch would make a GPU wait.
            factor = tf.where(norm > clip, clip / norm, 1.0)
            return {name: each * factor for name, each in gradients.items()}, norm
        clipped = tf.cond(
            norm > clip,
            lambda: {name: each * (clip / norm) for name, each in gradients.items()},
            lambda: gradients,
        )
        return clipped, norm
