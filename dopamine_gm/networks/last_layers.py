"""What all networks share: their design, and the layers from hidden features to raw outputs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from dopamine_gm.networks.forecast import Clock, Forecast
from dopamine_gm.networks.torso import Torso


class Design(NamedTuple):
    """What any network is built from."""

    torso: Torso
    state_shape: Sequence[int]  # [*observation, stack]
    extras: int  # how many more numbers a state has
    head_bias: np.ndarray  # the first outputs, [actions, size]
    seed: int = 0
    forecast: Forecast | None = None  # gives it a second head


@dataclasses.dataclass
class Layer:
    """Weights are drawn as in Dopamine's QR-DQN and IQN networks."""

    kernel: tf.Variable
    bias: tf.Variable

    @classmethod
    def draw(cls, shape: Sequence[int], rng: np.random.Generator, bias: np.ndarray) -> Layer:
        limit = math.sqrt(math.sqrt(3) / math.prod(shape[:-1]))
        kernel = rng.uniform(-limit, limit, shape)
        return cls(tf.Variable(kernel, dtype=tf.float32), tf.Variable(bias, dtype=tf.float32))

    def named(self, name: str | int) -> dict[str, tf.Variable]:
        return {f"kernel_{name}": self.kernel, f"bias_{name}": self.bias}

    def cast(self, dtype: tf.DType) -> list[tf.Tensor]:
        return [tf.cast(weight.value(), dtype) for weight in (self.kernel, self.bias)]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """As a dense layer, in the dtype of `x`."""
        kernel, bias = self.cast(x.dtype)
        return _matmul(x, kernel) + bias


class LastLayers:
    """From features [B, F] to outputs [B, actions, size], or twice that size with a forecast.

    With `Torso.dueling`, each output is the state's own, plus the action's offset from the mean of
    all actions' (Wang et al. 2016, equation 9). No gradient of a forecast reaches the features.
    """

    def __init__(self, features: int, design: Design, rng: np.random.Generator) -> None:
        head_bias, forecast = design.head_bias, design.forecast

        def layer(bias: np.ndarray) -> Layer:
            return Layer.draw([features, bias.size], rng, bias.ravel())

        self.head_bias, self._shape = head_bias, head_bias.shape
        self.output_shape = (len(head_bias), head_bias.shape[1] * (2 if forecast else 1))
        self.head = layer(head_bias)
        self._state = layer(head_bias.mean(0)) if design.torso.dueling else None
        self._forecast = layer(head_bias) if forecast else None
        self.clock = Clock(head_bias.shape) if forecast and forecast.clock else None

    def weights(self, head_name: str | int) -> dict[str, tf.Variable]:
        state = self._state.named("state") if self._state else {}
        return self.head.named(head_name) | state | self.forecast_weights

    @property
    def forecast_weights(self) -> dict[str, tf.Variable]:
        clock = {"kernel_clock": self.clock.kernel} if self.clock else {}
        return self._forecast.named("forecast") | clock if self._forecast else {}

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        features = tf.cast(features, tf.float32)
        outputs = tf.reshape(self.head(features), [-1, *self._shape])
        if self._state:
            outputs += self._state(features)[:, None] - tf.reduce_mean(outputs, 1, keepdims=True)
        if self._forecast:
            forecast = self._forecast(tf.stop_gradient(features))
            outputs = tf.concat([outputs, tf.reshape(forecast, [-1, *self._shape])], -1)
        return outputs


def _matmul(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """x @ kernel. In a graph, its gradient transposes the small batch, not the large kernel."""
    # Not `tf.custom_gradient`, which would keep each graph that used it for as long as the process.
    with tf.compat.v1.get_default_graph().gradient_override_map({"MatMul": "DenseLayerProduct"}):
        return tf.matmul(x, kernel)


@tf.RegisterGradient("DenseLayerProduct")
def _matmul_gradient(product: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x, kernel = product.inputs
    return tf.transpose(tf.matmul(kernel, dy, transpose_b=True)), tf.matmul(x, dy, transpose_a=True)
