"""The network: convolutions, then dense layers, then one row of raw outputs for each action."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.errors import ConfigError, check_flag, check_integer, check_number

# With its target copy and Adam's moments, a network of this size takes 8 GB.
MAX_WEIGHTS = 500_000_000


@gin.configurable
@dataclasses.dataclass
class Torso:
    """The layers below the head, for all four agents. The default is Dopamine's Atari network.

    Attributes:
        convolutions: (filters, size, stride) of each; padded as 'SAME', and followed by ReLU.
        hidden_units: the width of each dense ReLU layer after them.
        input_scale: observations are divided by this.
        channels_first: whether images are [channels, height, width]. None takes them so if the
            first side is the shortest, and is at most 4 or the other two are equal.
    """

    convolutions: Sequence[Sequence[int]] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    hidden_units: Sequence[int] = (512,)
    input_scale: float = 255.0
    channels_first: bool | None = None

    def __post_init__(self) -> None:
        try:
            self.convolutions = tuple((f, size, stride) for f, size, stride in self.convolutions)
            self.hidden_units = tuple(self.hidden_units)
        except (TypeError, ValueError):
            raise ConfigError(
                "Torso.convolutions must be a list of (filters, size, stride), and "
                "Torso.hidden_units a list of widths, such as [(16, 3, 1)] and [128]."
            ) from None
        for number in itertools.chain(*self.convolutions, self.hidden_units):
            check_integer("Each size in Torso", number)
        check_number("Torso.input_scale", self.input_scale)
        if self.channels_first is not None:
            check_flag("Torso.channels_first", self.channels_first)

    def moves_channels(self, observation_shape: Sequence[int]) -> bool:
        """Whether the first axis must go last, as the convolutions want it."""
        if not self.convolutions or len(observation_shape) != 3:
            return False
        first, *sides = observation_shape
        guess = first < min(sides) and (first <= 4 or sides[0] == sides[1])
        return guess if self.channels_first is None else self.channels_first

    def check(
        self, observation_shape: Sequence[int], stack_size: int = 1, outputs: int = 1
    ) -> None:
        if self.convolutions and len(observation_shape) not in (2, 3):
            raise ConfigError(
                f"Convolutions need images, but observations have shape {observation_shape}. "
                "Set Torso.convolutions = [], or start from gin_configs/cartpole."
            )
        *hidden, (features, _) = self.kernel_shapes(observation_shape, stack_size)
        if (count := sum(map(math.prod, hidden)) + features * outputs) > MAX_WEIGHTS:
            raise ConfigError(
                f"Torso.hidden_units and Torso.convolutions give the network {count:,} weights, "
                f"and the limit is {MAX_WEIGHTS:,}. Make them smaller."
            )

    def kernel_shapes(self, observation_shape: Sequence[int], stack_size: int) -> list[list[int]]:
        shapes = []
        features = math.prod(observation_shape) * stack_size
        if self.convolutions:
            height, width = observation_shape[self.moves_channels(observation_shape) :][:2]
            channels = features // (height * width)
            for filters, size, stride in self.convolutions:
                shapes.append([size, size, channels, filters])
                height, width, channels = -(-height // stride), -(-width // stride), filters
            features = height * width * channels
        for units in self.hidden_units:
            shapes.append([features, units])
            features = units
        return [*shapes, [features, 0]]


class Network(tf.Module):
    """Maps states [B, *observation, stack] to raw outputs [B, actions, size], in float32.

    Weights are always float32, and are drawn as in Dopamine's QR-DQN and IQN networks.
    """

    def __init__(
        self,
        torso: Torso,
        state_shape: Sequence[int],
        head_bias: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`head_bias` [actions, size] is the last layer's first bias."""
        super().__init__()
        torso.check(state_shape[:-1], state_shape[-1], head_bias.size)
        self._moves_channels = torso.moves_channels(state_shape[:-1])
        self._strides = [stride for _, _, stride in torso.convolutions]
        self._input_scale = torso.input_scale
        self._output_shape = head_bias.shape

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

    def split_weights(self, hidden: int = 0) -> tuple[list[tf.Variable], list[tf.Variable]]:
        """Those of `convolve`, and those of `dense`."""
        weights, count = list(self.weights.values()), 2 * (len(self._strides) + hidden)
        return weights[:count], weights[count:]

    def __call__(self, states: tf.Tensor) -> tf.Tensor:
        """Always in float32: for a few states, casting the weights costs more than it saves."""
        return self.dense(self.convolve(self.inputs(states)))

    def inputs(self, states: tf.Tensor) -> tf.Tensor:
        """Scales the states, and folds the stack into an image's channels."""
        if self._moves_channels:
            states = tf.transpose(states, [0, 2, 3, 1, 4])
        shape = states.shape[1:]
        if self._strides:
            states = tf.reshape(states, [-1, *shape[:2], math.prod(shape[2:])])
        return tf.cast(states, tf.float32) * (1 / self._input_scale)

    def convolve(self, x: tf.Tensor, hidden: int = 0) -> tf.Tensor:
        """From `inputs` to features [B, F] in the dtype of `x`, after `hidden` dense layers."""
        for layer, stride in enumerate(self._strides):
            kernel, bias = self._layer(layer, x.dtype)
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "SAME"), bias))
        return self._hidden(tf.reshape(x, [-1, math.prod(x.shape[1:])]), slice(hidden))

    def dense(self, x: tf.Tensor, hidden: int = 0) -> tf.Tensor:
        """From those features to raw outputs: in the dtype of `x`, but for the last layer."""
        x = self._hidden(x, slice(hidden, None))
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
