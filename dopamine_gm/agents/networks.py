"""Networks map states [B, *observation, stack] to raw outputs [B, actions, size], in float32."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np
import tensorflow as tf

from dopamine_gm.agents import compiled
from dopamine_gm.agents.torso import Torso

# On a CPU, a network with fewer weights than this runs faster as one XLA program.
_SMALL = 1_000_000


class Forward(Protocol):
    def __call__(self, states: tf.Tensor, training: bool = False) -> tf.Tensor:
        """`training` is true only in the pass that is differentiated."""


Loss = Callable[[Forward, Forward], tf.Tensor]


class BaseNetwork(abc.ABC):
    """A subclass needs only `weights` and `__call__`."""

    @property
    @abc.abstractmethod
    def weights(self) -> dict[str, tf.Variable]:
        """All its variables, under the names that checkpoints give them."""

    @abc.abstractmethod
    def __call__(self, states: tf.Tensor, training: bool = False) -> tf.Tensor: ...

    @property
    def trainable(self) -> dict[str, tf.Variable]:
        return {name: weight for name, weight in self.weights.items() if weight.trainable}

    def prefers_one_program(self, device: str) -> bool:
        """Whether an update is fastest there when XLA compiles all of it."""
        return True

    def gradients(
        self, loss: Loss, frozen: Self, compile_parts: bool
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """`loss(self, frozen)`, and its gradient in each of `trainable`.

        `compile_parts` says that the caller is not compiled, and that XLA could compile the loss.
        """
        value = loss(self, frozen)
        weights = list(self.trainable.values())
        return value, tf.gradients(value, weights, unconnected_gradients="zero")


class Network(BaseNetwork):
    """The default: the convolutions and dense layers of a `Torso`, and then the head's layer.

    Weights are always float32, and are drawn as in Dopamine's QR-DQN and IQN networks.

    Args:
        head_bias: the last layer's first bias, shape [actions, size].
        precision: the type in which updates run the layers below the last.
        jit_hidden: false keeps the hidden layers out of XLA wherever the convolutions are.
    """

    def __init__(
        self,
        torso: Torso,
        state_shape: Sequence[int],
        head_bias: np.ndarray,
        rng: np.random.Generator,
        precision: str = "float32",
        jit_hidden: bool = True,
    ) -> None:
        torso.check(state_shape[:-1], state_shape[-1], head_bias.size)
        self._moves_channels = torso.moves_channels(state_shape[:-1])
        self._strides = [stride for _, _, stride in torso.convolutions]
        self._input_scale = torso.input_scale
        self._output_shape = head_bias.shape
        self._precision = precision
        self._hidden_outside_xla = 0 if jit_hidden else len(torso.hidden_units)

        shapes = torso.kernel_shapes(state_shape[:-1], state_shape[-1])
        shapes[-1][-1] = head_bias.size
        self.kernels, self.biases = [], []
        for shape in shapes:
            limit = math.sqrt(math.sqrt(3) / math.prod(shape[:-1]))
            self.kernels.append(tf.Variable(rng.uniform(-limit, limit, shape), dtype=tf.float32))
            self.biases.append(tf.Variable(tf.zeros(shape[-1])))
        self.biases[-1].assign(head_bias.ravel())

    @property
    def weights(self) -> dict[str, tf.Variable]:
        return {
            f"{kind}_{layer}": variable
            for layer, pair in enumerate(zip(self.kernels, self.biases, strict=True))
            for kind, variable in zip(("kernel", "bias"), pair, strict=True)
        }

    def __call__(self, states: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Always in float32: for a few states, casting the weights costs more than it saves."""
        return self._upper(self._lower(self._inputs(states, tf.float32)))

    def prefers_one_program(self, device: str) -> bool:
        size = sum(weight.shape.num_elements() for weight in self.weights.values())
        return "GPU" in device or size < _SMALL

    def gradients(
        self, loss: Loss, frozen: Self, compile_parts: bool
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """On a CPU, oneDNN's convolutions beat XLA's, while XLA is faster for all above them.

        So the loss is compiled, but each pass that it asks for builds its lower layers in the
        caller's graph, and the gradient is chained through their features.
        """
        outside = tf.compat.v1.get_default_graph()
        weights = list(self.weights.values())
        split = 2 * (len(self._strides) + self._hidden_outside_xla)
        features_outside, features_inside = [], []

        def forward(network: Network, states: tf.Tensor, training: bool = False) -> tf.Tensor:
            with outside.as_default():
                inputs = functools.partial(network._inputs, dtype=self._precision)
                features = network._lower(compiled.part(inputs, compile_parts)(states))
            captured = tf.identity(features)
            if training:
                features_outside.append(features)
                features_inside.append(captured)
            return network._upper(captured)

        def upper_gradients() -> tuple[tf.Tensor, list[tf.Tensor]]:
            value = loss(functools.partial(forward, self), functools.partial(forward, frozen))
            return value, tf.gradients(value, [*weights[split:], *features_inside])

        value, gradients = compiled.part(upper_gradients, compile_parts)()
        upper, upstream = gradients[: len(weights) - split], gradients[len(weights) - split :]
        lower = tf.gradients(features_outside, weights[:split], upstream) if split else []
        return value, lower + upper

    def _inputs(self, states: tf.Tensor, dtype: tf.DType | str) -> tf.Tensor:
        """Scales the states, and folds the stack into an image's channels."""
        if self._moves_channels:
            states = tf.transpose(states, [0, 2, 3, 1, 4])
        shape = states.shape[1:]
        if self._strides:
            states = tf.reshape(states, [-1, *shape[:2], math.prod(shape[2:])])
        return tf.cast(tf.cast(states, tf.float32) * (1 / self._input_scale), dtype)

    def _lower(self, x: tf.Tensor) -> tf.Tensor:
        """From inputs to features [B, F], in the dtype of `x`."""
        for layer, stride in enumerate(self._strides):
            kernel, bias = self._layer(layer, x.dtype)
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "SAME"), bias))
        return self._hidden(
            tf.reshape(x, [-1, math.prod(x.shape[1:])]), slice(self._hidden_outside_xla)
        )

    def _upper(self, x: tf.Tensor) -> tf.Tensor:
        """From those features to raw outputs: in the dtype of `x`, but for the last layer."""
        x = self._hidden(x, slice(self._hidden_outside_xla, None))
        kernel, bias = self._layer(-1, tf.float32)
        outputs = _matmul(tf.cast(x, tf.float32), kernel) + bias
        return tf.reshape(outputs, [-1, *self._output_shape])

    def _hidden(self, x: tf.Tensor, which: slice) -> tf.Tensor:
        for layer in range(len(self._strides), len(self.kernels) - 1)[which]:
            kernel, bias = self._layer(layer, x.dtype)
            x = tf.nn.relu(_matmul(x, kernel) + bias)
        return x

    def _layer(self, index: int, dtype: tf.DType) -> list[tf.Tensor]:
        return [tf.cast(group[index].value(), dtype) for group in (self.kernels, self.biases)]


def _matmul(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """x @ kernel. Its gradient transposes the small batch, not the large kernel."""

    @tf.custom_gradient
    def product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            dx = tf.transpose(tf.matmul(kernel, dy, transpose_b=True))
            return dx, tf.matmul(x, dy, transpose_a=True)

        return tf.matmul(x, kernel), gradient

    return product(x, kernel)
