"""A batch of transitions, packed so that it reaches the device in one uint8 transfer."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# The fields in which a forecast's longer transition differs from the batch's own.
_LONGER = {name: f"longer_{name}" for name in ("rewards", "discounts", "next_states")}


class Batch(NamedTuple):
    """B transitions. The Bellman target is rewards + discounts * (the return at next_states)."""

    actions: Any  # [B]
    rewards: Any  # [B], or [B, objectives]: the discounted n-step sum
    discounts: Any  # [B]: gamma^n, or 0 after a real end
    states: Any  # [B, stack, *observation], oldest frame first
    next_states: Any


class Sample(NamedTuple):
    """All that one update takes from the replay."""

    batch: Batch
    weights: Any  # [B]: importance weights, or None for a uniform sample
    longer: Batch | None  # the same states and actions, over a forecast's horizon
    stocks: Any = None  # [B], under `EpisodeCVaR`
    times: Any = None  # [B, 2], for a clock: the step in its episode at each end of `longer`

    @property
    def next_stocks(self) -> tf.Tensor:
        return tf.math.divide_no_nan(self.stocks + self.batch.rewards, self.batch.discounts)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each field of a `Sample` lies in a buffer of bytes."""

    batch_size: int
    stack_size: int
    observation_shape: tuple[int, ...]
    observation_dtype: Any
    reward_shape: tuple[int, ...] = ()
    weighted: bool = False
    forecast_horizon: int = 0  # 0 for no forecast
    num_envs: int = 1  # that fill the replay
    stocked: bool = False
    timed: bool = False

    @functools.cached_property
    def _fields(self) -> dict[str, tuple[slice, np.dtype, tuple[int, ...]]]:
        states = (self.observation_dtype, (self.stack_size, *self.observation_shape))
        kinds = [(np.int32, ()), (np.float32, self.reward_shape), (np.float32, ()), states, states]
        named = dict(zip(Batch._fields, kinds, strict=True))
        if self.forecast_horizon:
            named |= {longer: named[name] for name, longer in _LONGER.items()}
        if self.weighted:
            named["weights"] = (np.float32, ())
        if self.stocked:
            named["stocks"] = (np.float32, ())
        if self.timed:
            named["times"] = (np.int32, (2,))
        fields, start = {}, 0
        for name, (dtype, shape) in named.items():
            end = start + self.batch_size * math.prod(shape) * np.dtype(dtype).itemsize
            fields[name] = (slice(start, end), np.dtype(dtype), (self.batch_size, *shape))
            start = end
        return fields

    @functools.cached_property
    def size(self) -> int:
        return max(span.stop for span, _, _ in self._fields.values())

    def view(self, packed: np.ndarray) -> Batch:
        return self.view_all(packed).batch

    def view_all(self, packed: np.ndarray) -> Sample:
        """NumPy views that read and write the buffer."""
        fields = self._fields.items()
        return _sample({name: packed[at].view(t).reshape(shape) for name, (at, t, shape) in fields})

    def unpack(self, packed: tf.Tensor) -> Batch:
        return _sample(self._tensors(packed)).batch

    def for_networks(self, packed: tf.Tensor) -> Sample:
        """Tensors, with states of shape [B, *observation, stack]."""
        tensors = self._tensors(packed)
        order = [0, *range(2, len(self.observation_shape) + 2), 1]
        states = {name: tf.transpose(x, order) for name, x in tensors.items() if "states" in name}
        return _sample(tensors | states)

    def _tensors(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        return {
            name: tf.reshape(tf.bitcast(tf.reshape(packed[at], [-1, dtype.itemsize]), dtype), shape)
            if dtype.itemsize > 1
            else tf.reshape(tf.bitcast(packed[at], dtype), shape)
            for name, (at, dtype, shape) in self._fields.items()
        }


def _sample(fields: dict[str, Any]) -> Sample:
    batch = Batch._make(fields[name] for name in Batch._fields)
    longer = {name: fields[stored] for name, stored in _LONGER.items() if stored in fields}
    forecast = batch._replace(**longer) if longer else None
    return Sample(batch, fields.get("weights"), forecast, fields.get("stocks"), fields.get("times"))
