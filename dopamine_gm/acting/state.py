"""What passes between an agent and its environments: states one way, and outcomes the other."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class State(NamedTuple):
    """All that a choice may depend on, for B environments, as arrays or as tensors.

    Everything after the frames is an extra, which is None where it is unknown or not in use.
    """

    frames: Any  # [B, *observation, stack], oldest first, and zeros before the episode's start
    step: Any = None  # [B] of int32: the steps since the episode, or the life, began
    stock: Any = None  # [B] of float32, in the task's units; see `stock`
    legal: Any = None  # [B, actions] of uint8: 1 for each action that the task allows
    # [B, actions, size] of float32: the network's raw outputs here, as they were when it acted.
    # They stand in for a target network, and then the frames may be None.
    outputs: Any = None
    best: Any = None  # [B]: the action that those outputs chose, whichever was then taken

    def map(self, function: Callable[[Any], Any]) -> State:
        return State(*(None if part is None else function(part) for part in self))

    def as_array(self) -> np.ndarray:
        """The form that users see: the frames, or with a stock, all their numbers and then it."""
        if self.stock is None:
            return self.frames.copy()
        numbers = self.frames.reshape(len(self.stock), -1)
        dtype = np.float64 if numbers.dtype == np.float64 else np.float32
        return np.column_stack([numbers, self.stock]).astype(dtype)[..., None]

    @classmethod
    def of_array(cls, array: Any, shape: Sequence[int], has_stock: bool) -> State:
        """Undoes `as_array`, for frames of that `shape`."""
        if not has_stock:
            return cls(array)
        return cls(
            tf.reshape(array[:, :-1], [-1, *shape]), stock=tf.cast(array[:, -1, 0], "float32")
        )


# The type of each extra, as it is stored.
EXTRAS = {"step": np.int32, "stock": np.float32, "legal": np.uint8}


class Outcomes(NamedTuple):
    """What followed the latest actions, with one entry for each environment.

    An episode that ends and is not terminal has timed out. Dopamine's own runner does not say
    what was seen last, and then the observation is None. An environment that rests is paid 0.
    """

    rewards: Sequence[Any]
    observations: Sequence[np.ndarray | None]
    ends: Sequence[bool]
    terminals: Sequence[bool]

    @property
    def timed_out(self) -> list[int]:
        """The environments whose episodes have timed out at a known observation."""
        return [
            lane
            for lane, ends in enumerate(self.ends)
            if ends and not self.terminals[lane] and self.observations[lane] is not None
        ]


def only_legal(values: tf.Tensor, legal: Any) -> tf.Tensor:
    """Values [B, actions], with minus infinity for each action that `State.legal` rules out."""
    if legal is None:
        return values
    return tf.where(tf.cast(legal, tf.float32) > 0, values, tf.constant(-np.inf, values.dtype))
