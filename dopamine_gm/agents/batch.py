"""A batch of transitions, packed so that it reaches the device in one uint8 transfer."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Batch(NamedTuple):
    """B transitions. The Bellman target is rewards + discounts * (the return at next_states)."""

    actions: Any  # [B]
    rewards: Any  # [B], or [B, objectives]: the discounted n-step sum
    discounts: Any  # [B]: gamma^n, or 0 after a real end
    states: Any  # [B, stack, *observation], oldest frame first
    next_states: Any


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each field of a `Batch` lies in a buffer of bytes."""

    batch_size: int
    stack_size: int
    observation_shape: tuple[int, ...]
    observation_dtype: Any
    reward_shape: tuple[int, ...] = ()

    @functools.cached_property
    def _fields(self) -> list[tuple[slice, np.dtype, tuple[int, ...]]]:
        states = (self.observation_dtype, (self.stack_size, *self.observation_shape))
        kinds = [(np.int32, ()), (np.float32, self.reward_shape), (np.float32, ()), states, states]
        fields, start = [], 0
        for dtype, shape in kinds:
            end = start + self.batch_size * math.prod(shape) * np.dtype(dtype).itemsize
            fields.append((slice(start, end), np.dtype(dtype), (self.batch_size, *shape)))
            start = end
        return fields

    @property
    def size(self) -> int:
        return self._fields[-1][0].stop

    def view(self, packed: np.ndarray) -> Batch:
        """NumPy views that read and write the buffer."""
        return Batch._make(
            packed[span].view(dtype).reshape(shape) for span, dtype, shape in self._fields
        )

    def unpack(self, packed: tf.Tensor) -> Batch:
        return Batch._make(
            tf.reshape(tf.bitcast(tf.reshape(packed[span], [-1, dtype.itemsize]), dtype), shape)
            if dtype.itemsize > 1
            else tf.reshape(tf.bitcast(packed[span], dtype), shape)
            for span, dtype, shape in self._fields
        )

    def for_networks(self, packed: tf.Tensor) -> Batch:
        """As `unpack`, but with states of shape [B, *observation, stack]."""
        batch = self.unpack(packed)
        order = [0, *range(2, batch.states.shape.rank), 1]
        states, next_states = (tf.transpose(x, order) for x in (batch.states, batch.next_states))
        return batch._replace(states=states, next_states=next_states)
