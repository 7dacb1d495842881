"""The residual network of IMPALA, without its LSTM (Espeholt et al. 2018, Figure 3, right)."""

from collections.abc import Sequence

import gin
import keras
import tensorflow as tf
from keras import layers

from dopamine_gm.errors import ConfigError, check_integer

MAX_CHANNELS, MAX_BLOCKS, MAX_UNITS = 1024, 32, 16_384


@gin.configurable
class Impala(keras.Sequential):
    """For images. Each stage is a convolution, a pooling that halves each side, and its blocks.

    Args:
        channels: those of each stage.
        blocks: the residual blocks in a stage.
        hidden_units: the width of the dense layer after them.
    """

    def __init__(
        self, channels: Sequence[int] = (16, 32, 32), blocks: int = 2, hidden_units: int = 256
    ) -> None:
        if not isinstance(channels, list | tuple) or not channels:
            raise ConfigError(f"Impala.channels must be a list such as [16, 32], not {channels!r}.")
        check_integer("Impala.blocks", blocks, 0, MAX_BLOCKS)
        check_integer("Impala.hidden_units", hidden_units, 1, MAX_UNITS)
        stages = []
        for width in channels:
            check_integer("Each of Impala.channels", width, 1, MAX_CHANNELS)
            stages += [_convolution(width), layers.MaxPool2D(3, 2, "same")]
            stages += [_Residual(width) for _ in range(blocks)]
        top = [layers.ReLU(), layers.Flatten(), layers.Dense(hidden_units, "relu")]
        super().__init__([*stages, *top])


class _Residual(keras.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width), _convolution(width)

    def build(self, shape: tuple[int, ...]) -> None:
        self.first.build(shape)
        self.second.build(shape)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.second(tf.nn.relu(self.first(tf.nn.relu(x))))


def _convolution(width: int) -> keras.Layer:
    return layers.Conv2D(width, 3, padding="same")
