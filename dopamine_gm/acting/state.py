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

    def map(self, function: Callable[[Any], Any]) -> "State":
        return State(*(None if part is None else function(part) for part in self))

    def as_array(self) -> np.ndarray:
        """The form that users see: the frames, or with a stock, all their numbers and then it."""
        if self.stock is None:
            return self.frames.copy()
        numbers = self.frames.reshape(len(self.stock), -1)
        return np.column_stack([numbers, self.stock]).astype(np.float32)[..., None]

    @classmethod
    def of_array(cls, array: Any, shape: Sequence[int], has_stock: bool) -> "State":
        """Undoes `as_array`, for frames of that `shape`."""
        if not has_stock:
            return cls(array)
        return cls(
            tf.reshape(array[:, :-1], [-1, *shape]), stock=tf.cast(array[:, -1, 0], "float32")
        )


# The type of each extra, as it is stored.
EXTRAS = {"step": np.int32, "stock": np.float32}


class Outcomes(NamedTuple):
    """What followed the latest actions, with one entry for each environment.

    An episode that ends and is not terminal has timed out. Dopamine's own runner does not say
    what was seen last, and then the observation is None. An environment that rests is paid 0.
    """

    rewards: Sequence[Any]
    observations: Sequence[np.ndarray | None]
    ends: Sequence[bool]
    terminals: Sequence[bool]
