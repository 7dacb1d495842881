"""Networks map states [B, *observation, stack] to raw outputs [B, actions, size], in float32."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np
import tensorflow as tf

from dopamine_gm.agents import compiled
from dopamine_gm.agents.forecast import Forecast
from dopamine_gm.agents.last_layers import LastLayers, Layer
from dopamine_gm.agents.state import Arrays, Reader
from dopamine_gm.agents.torso import Torso

# On a CPU, a network runs faster as one XLA program if it has fewer weights than this, and its
# convolutions make fewer products for a state.
_SMALL = 1_000_000
_SMALL_PATCH = 40  # inputs to one filter. It gains at 36, and not at 90.
_NORM_EPSILON = 1e-6  # as in Flax, for the bundled agents

Weights = dict[str, tf.Variable]


class Forward(Protocol):
    def __call__(self, states: tf.Tensor, training: bool = False) -> tf.Tensor:
        """`training` is true only in the pass that is differentiated."""


# From the online network and the frozen one, to a scalar and anything else that it found.
Loss = Callable[[Forward, Forward], tuple[tf.Tensor, Any]]


class BaseNetwork(abc.ABC):
    """A network in two parts, which a CPU runs fastest in different ways.

    Attributes:
        weights: all its variables, under the names that checkpoints give them.
        trainable: those that the optimizer moves.
    """

    weights: Weights
    trainable: Weights
    last: LastLayers
    _lower_weights: Weights  # the trainable ones in `_lower`
    _precision = "float32"

    def __init__(self, input_shape: Sequence[int], scale: float, moves_channels: bool) -> None:
        self._input_shape, self._input_scale = input_shape, scale
        self._moves_channels = moves_channels

    @abc.abstractmethod
    def prefers_one_program(self, device: str) -> bool:
        """Whether an update is fastest there when XLA compiles all of it."""

    @abc.abstractmethod
    def _lower(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        """From inputs to features [B, F]."""

    def _upper(self, x: tf.Tensor) -> tf.Tensor:
        """From those features to raw outputs."""
        return self.last(x)

    def _penalties(self) -> list[tf.Tensor]:
        """What the latest pass through `_lower` adds to the loss."""
        return []

    def fingerprint(self) -> Arrays:
        """What a checkpoint needs to recognise a network that its gin settings do not describe."""
        return {}

    def check_fingerprint(self, read: Reader) -> None:  # noqa: B027
        """Refuses the weights just loaded if they were another network's."""

    def __call__(self, states: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Always in float32: for a few states, casting the weights costs more than it saves."""
        return self._upper(self._lower(self._inputs(states, tf.float32), training))

    def gradients(
        self, loss: Loss, frozen: Self, compile_parts: bool
    ) -> tuple[tuple[tf.Tensor, Any], list[tf.Tensor]]:
        """`loss(self, frozen)`, and its gradient in each of `trainable`.

        `compile_parts` says that the caller is not compiled, and that XLA could compile the loss.
        On a CPU, oneDNN's convolutions beat XLA's, while XLA is faster for all above them. So the
        loss is compiled, but each pass that it asks for builds its lower layers in the caller's
        graph, and the gradient is chained through their features.
        """
        outside = tf.compat.v1.get_default_graph()
        lower = self._lower_weights
        upper = {name: weight for name, weight in self.trainable.items() if name not in lower}
        features_outside, features_inside, penalties = [], [], []

        def forward(network: Self, states: tf.Tensor, training: bool = False) -> tf.Tensor:
            with outside.as_default():
                inputs = functools.partial(network._inputs, dtype=self._precision)
                features = network._lower(compiled.part(inputs, compile_parts)(states), training)
                penalties.extend(network._penalties() if training else [])
            captured = tf.identity(features)
            if training:
                features_outside.append(features)
                features_inside.append(captured)
            return network._upper(captured)

        def upper_gradients() -> tuple[tuple[tf.Tensor, Any], list[tf.Tensor], list[tf.Tensor]]:
            result = loss(functools.partial(forward, self), functools.partial(forward, frozen))
            found = tf.gradients(result[0], [*upper.values(), *features_inside])
            return result, found[: len(upper)], found[len(upper) :]

        result, above, upstream = compiled.part(upper_gradients, compile_parts)()
        below = tf.gradients(
            features_outside + penalties,
            list(lower.values()),
            upstream + [None] * len(penalties),
            unconnected_gradients="zero",
        )
        by_name = dict(zip([*lower, *upper], below + above, strict=True))
        # An embedding's gradient is sparse.
        return result, [tf.convert_to_tensor(by_name[name]) for name in self.trainable]

    def _inputs(self, states: tf.Tensor, dtype: tf.DType | str) -> tf.Tensor:
        """Scales the states, and folds the stack into an image's channels."""
        if self._moves_channels:
            states = tf.transpose(states, [0, 2, 3, 1, 4])
        states = tf.reshape(states, [-1, *self._input_shape])
        return tf.cast(tf.cast(states, tf.float32) * (1 / self._input_scale), dtype)


class Network(BaseNetwork):
    """The default: the convolutions and dense layers of a `Torso`, and then the last layers.

    Args:
        head_bias: the first outputs, shape [actions, size].
        precision: the type in which updates run the layers below the last. Weights stay float32.
        jit_hidden: false keeps the hidden layers out of XLA wherever the convolutions are.
        forecast: gives it a second head.
        unfold: lets a small first convolution be a matrix product, which is faster on a CPU.
    """

    def __init__(
        self,
        torso: Torso,
        state_shape: Sequence[int],
        head_bias: np.ndarray,
        rng: np.random.Generator,
        precision: str = "float32",
        jit_hidden: bool = True,
        forecast: Forecast | None = None,
        unfold: bool = False,
    ) -> None:
        *observation_shape, stack_size = state_shape
        torso.check(observation_shape, stack_size, head_bias.size)
        super().__init__(
            torso.image_shape(observation_shape, stack_size) if torso.convolutions else state_shape,
            torso.input_scale,
            torso.moves_channels(observation_shape),
        )
        self._strides = [stride for _, _, stride in torso.convolutions]
        self._padding = torso.padding.upper()
        self._precision = precision

        *shapes, (features, _) = torso.kernel_shapes(observation_shape, stack_size)
        self._layers = [Layer.draw(shape, rng, np.zeros(shape[-1])) for shape in shapes]
        self.last = LastLayers(features, head_bias, rng, torso.dueling, forecast)
        self.kernels = [layer.kernel for layer in (*self._layers, self.last.head)]
        self.biases = [layer.bias for layer in (*self._layers, self.last.head)]
        # A layer's bias comes before its normalisation, which has a gain and an offset of its own.
        self._norms = {
            index: [tf.Variable(tf.fill(shapes[index][-1:], first)) for first in (1.0, 0.0)]
            for index in range(len(self._strides), len(shapes))
            if torso.layer_norm
        }
        self._split = len(self._strides) if jit_hidden else len(shapes)
        self._lower_weights = self._weights_below(self._split)
        self.weights = self._weights_below(len(shapes)) | self.last.weights(len(shapes))
        self.trainable = self.weights
        self._unfolds = unfold and self._strides[:1] == [1] and self.prefers_one_program("CPU")
        self._unfolds &= math.prod(self.kernels[0].shape[:-1]) <= _SMALL_PATCH

    def prefers_one_program(self, device: str) -> bool:
        size = sum(weight.shape.num_elements() for weight in self.weights.values())
        return "GPU" in device or max(size, self._convolution_products()) < _SMALL

    def _convolution_products(self) -> float:
        """For one state, as if with padding."""
        places, products = math.prod(self._input_shape[:2]) * 1.0, 0.0
        for kernel, stride in zip(self.kernels, self._strides, strict=False):
            places /= stride**2
            products += places * kernel.shape.num_elements()
        return products

    def _weights_below(self, end: int) -> Weights:
        weights: Weights = {}
        for index, layer in enumerate(self._layers[:end]):
            weights |= layer.named(index)
            if index in self._norms:
                weights[f"gain_{index}"], weights[f"offset_{index}"] = self._norms[index]
        return weights

    def _lower(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        for index, stride in enumerate(self._strides):
            kernel, bias = self._layers[index].cast(x.dtype)
            if self._unfolds and index == 0:
                x = _unfolded_convolution(x, kernel, self._padding)
            else:
                x = tf.nn.conv2d(x, kernel, stride, self._padding)
            x = tf.nn.relu(tf.nn.bias_add(x, bias))
        x = tf.reshape(x, [-1, math.prod(x.shape[1:])])
        return self._hidden(x, range(len(self._strides), self._split))

    def _upper(self, x: tf.Tensor) -> tf.Tensor:
        return self.last(self._hidden(x, range(self._split, len(self._layers))))

    def _hidden(self, x: tf.Tensor, indices: range) -> tf.Tensor:
        for index in indices:
            x = self._layers[index](x)
            x = tf.nn.relu(_normalised(x, *self._norms[index]) if self._norms else x)
        return x


def _unfolded_convolution(x: tf.Tensor, kernel: tf.Tensor, padding: str) -> tf.Tensor:
    """`conv2d` at a stride of 1, as the product of every patch with the kernel."""
    size, *_, filters = kernel.shape
    if padding == "SAME":
        x = tf.pad(x, [[0, 0], *[[(size - 1) // 2, size // 2]] * 2, [0, 0]])
    height, width = (side - size + 1 for side in x.shape[1:3])
    patches = tf.concat(
        [x[:, i : i + height, j : j + width] for i, j in np.ndindex(size, size)], -1
    )
    product = tf.reshape(patches, [-1, patches.shape[-1]]) @ tf.reshape(kernel, [-1, filters])
    return tf.reshape(product, [-1, height, width, filters])


def _normalised(x: tf.Tensor, gain: tf.Variable, offset: tf.Variable) -> tf.Tensor:
    """Layer normalisation (Ba et al. 2016) over the last axis, worked out in float32."""
    wide = tf.cast(x, tf.float32)
    mean, variance = tf.nn.moments(wide, -1, keepdims=True)
    return tf.cast((wide - mean) * tf.math.rsqrt(variance + _NORM_EPSILON) * gain + offset, x.dtype)
