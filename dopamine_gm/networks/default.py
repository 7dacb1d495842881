"""The default network, in plain TensorFlow variables."""

import math

import numpy as np
import tensorflow as tf

from dopamine_gm.networks.base import Network, Weights
from dopamine_gm.networks.last_layers import Design, LastLayers, Layer

# On a CPU, a network runs faster as one XLA program if it has fewer weights than this, and its
# convolutions make fewer products for a state.
_SMALL = 1_000_000
_SMALL_PATCH = 100  # inputs to one filter. It gains at 36 and at 90.
_NORM_EPSILON = 1e-6  # as in Flax, for the bundled agents


class TorsoNetwork(Network):
    """The convolutions and dense layers of a `Torso`, and then the last layers.

    Args:
        precision: the type in which updates run the layers below the last. Weights stay float32.
        jit_hidden: false keeps the hidden layers out of XLA wherever the convolutions are.
        unfold: lets a small first convolution be a matrix product, which is faster on a CPU.
    """

    def __init__(self, design: Design, precision: str, jit_hidden: bool, unfold: bool) -> None:
        torso, rng = design.torso, np.random.default_rng(design.seed)
        *observation_shape, stack_size = design.state_shape
        torso.check(observation_shape, stack_size, design.head_bias.size)
        super().__init__(design, as_image=bool(torso.convolutions))
        self._strides = [stride for _, _, stride in torso.convolutions]
        self._padding = torso.padding.upper()
        self._precision = precision

        kernel_shapes = torso.kernel_shapes(observation_shape, stack_size)
        kernel_shapes[0][-2] += design.extras
        *shapes, (features, _) = kernel_shapes
        self._layers = [Layer.draw(shape, rng, np.zeros(shape[-1])) for shape in shapes]
        self.last = LastLayers(features, design, rng)
        self.kernels = [layer.kernel for layer in (*self._layers, self.last.head)]
        # A layer's bias comes before its normalisation, which has a gain and an offset of its own.
        self._norms = {
            index: [tf.Variable(tf.fill(shapes[index][-1:], first)) for first in (1.0, 0.0)]
            for index in range(len(self._strides), len(shapes))
            if torso.layer_norm
        }
        self._split = len(self._strides) if jit_hidden else len(shapes)
        self.lower_weights = self._weights_below(self._split)
        self.weights = self._weights_below(len(shapes)) | self.last.weights(len(shapes))
        self.trainable = self.weights
        self._unfolds = unfold and self._strides[:1] == [1] and self.prefers_one_program("CPU")
        self._unfolds &= math.prod(self.kernels[0].shape[:-1]) <= _SMALL_PATCH

    def prefers_one_program(self, device: str) -> bool:
        size = sum(weight.shape.num_elements() for weight in self.weights.values())
        return "GPU" in device or max(size, self._convolution_products()) < _SMALL

    def _convolution_products(self) -> float:
        """For one state, as if with padding."""
        places, products = math.prod(self.input_shape[:2]) * 1.0, 0.0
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

    def lower(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        for index, stride in enumerate(self._strides):
            kernel, bias = self._layers[index].cast(x.dtype)
            if self._unfolds and index == 0:
                x = _unfolded_convolution(x, kernel, self._padding)
            else:
                x = tf.nn.conv2d(x, kernel, stride, self._padding)
            x = tf.nn.relu(tf.nn.bias_add(x, bias))
        x = tf.reshape(x, [-1, math.prod(x.shape[1:])])
        return self._hidden(x, range(len(self._strides), self._split))

    def upper(self, x: tf.Tensor) -> tf.Tensor:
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
