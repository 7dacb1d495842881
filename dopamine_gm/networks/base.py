"""Networks map inputs to raw outputs [B, actions, size], in float32."""

import abc
import math
from typing import Any, NamedTuple

import tensorflow as tf

from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.networks.last_layers import Design, LastLayers

Weights = dict[str, tf.Variable]


class Inputs(NamedTuple):
    frames: Any  # [B, *observation, stack]
    extras: Any = None  # [B, E]: more numbers, such as a stock


class Network(abc.ABC):
    """A network in two parts, `lower` and `upper`, which a CPU runs fastest in different ways.

    Extras become further channels of an image, or further numbers of a vector.
    """

    weights: Weights  # all its variables, under the names that checkpoints give them
    trainable: Weights  # those that the optimizer moves
    lower_weights: Weights  # those of them that are in `lower`
    last: LastLayers
    _precision = "float32"

    def __init__(self, design: Design, as_image: bool) -> None:
        torso, state_shape, extras = design[:3]
        *shape, stack_size = state_shape
        self._shape = torso.image_shape(shape, stack_size) if as_image else [math.prod(state_shape)]
        self.input_shape = [*self._shape[:-1], self._shape[-1] + extras]
        self._input_scale = torso.input_scale
        self._moves_channels = as_image and torso.is_channels_first(shape)

    @property
    def wants_tf32(self) -> bool:
        """In a network of vectors, TF32 blurs gradients and saves no time (docs/performance.md)."""
        return len(self.input_shape) > 1

    @abc.abstractmethod
    def prefers_one_program(self, device: str) -> bool:
        """Whether an update is fastest there when XLA compiles all of it."""

    @abc.abstractmethod
    def lower(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        """To features [B, F]. `training` is true only in the pass that is differentiated."""

    def upper(self, x: tf.Tensor) -> tf.Tensor:
        """From those features to raw outputs."""
        return self.last(x)

    def penalties(self) -> list[tf.Tensor]:
        """What the latest pass through `lower` adds to the loss."""
        return []

    def fingerprint(self) -> Arrays:
        """What a checkpoint needs to recognise a network that its gin settings do not describe."""
        return {}

    def check_fingerprint(self, read: Reader) -> None:  # noqa: B027
        """Refuses the weights just loaded if they were another network's."""

    def __call__(self, inputs: Inputs) -> tf.Tensor:
        """Always in float32: for a few states, casting the weights costs more than it saves."""
        return self.upper(self.lower(self._joined(inputs), training=False))

    def for_update(self, inputs: Inputs) -> tf.Tensor:
        """What `lower` takes, in the precision of an update."""
        return tf.cast(self._joined(inputs), self._precision)

    def _joined(self, inputs: Inputs) -> tf.Tensor:
        """Scales the frames, and folds the stack and the extras into their last axis."""
        frames, extras = inputs
        if self._moves_channels:
            frames = tf.transpose(frames, [0, 2, 3, 1, 4])
        x, scale = tf.cast(tf.reshape(frames, [-1, *self._shape]), tf.float32), self._input_scale
        if extras is None:
            return x * (1 / scale)
        if len(self._shape) == 1:
            return tf.concat([x, extras], -1) * (1 / scale)
        planes = tf.tile(extras[:, None, None], [1, *self._shape[:2], 1])
        return tf.concat([x * (1 / scale), planes], -1)
