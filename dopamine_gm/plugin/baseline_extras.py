"""Gives Dopamine's agents the step and the legal actions, with no change to their own code.

They take one array as an observation, so the extras travel at its end, through their stacks and
their replay. A wrapper around the network then uses them.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dopamine_gm.acting.state import State
from dopamine_gm.acting.units import STEP_FEATURES
from dopamine_gm.agents.registry import Task
from dopamine_gm.networks.torso import Torso

# A step is written as digits in base 256, which every type of observation holds exactly.
_PLACES = 256 ** np.arange(4)
# Far more than any value. It is finite, as Dopamine multiplies a last state's value by 0.
_PENALTY = 1e12


class Inputs(NamedTuple):
    """What a wrapped network takes for one state."""

    frames: Any
    step_features: Any = None
    legal: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        """IQN's update reads the size of its batch from this."""
        return self.frames.shape


class Rows:
    """Each is an observation's numbers, then its step, and then a flag for each action."""

    def __init__(self, task: Task) -> None:
        self._task, self._numbers = task, math.prod(task.observation_shape)
        self.shape = (self._numbers + len(_PLACES) + task.has_mask * int(task.action_space.n),)

    def of(self, observation: np.ndarray, step: int, legal: np.ndarray | None) -> np.ndarray:
        parts = [observation, step // _PLACES % 256, *([] if legal is None else [legal])]
        return np.concatenate(parts, None).astype(self._task.observation_dtype)

    def state(self, stacks: np.ndarray) -> State:
        """From stacks of them, [..., row, stack]. The extras are the newest row's."""
        frames, extras = stacks[..., : self._numbers, :], stacks[..., self._numbers :, -1]
        shape = (*stacks.shape[:-2], *self._task.observation_shape, stacks.shape[-1])
        step = (extras[..., : len(_PLACES)] @ _PLACES).astype(np.int32)
        legal = extras[..., len(_PLACES) :] > 0 if self._task.has_mask else None
        return State(frames.reshape(shape), step, legal=legal)


def wrapped(create: Callable[..., Any], torso: Torso, task: Task, stack: int) -> Callable[..., Any]:
    """For a function that makes a network, one that makes the same for `Inputs`."""
    shape, is_image = (*task.observation_shape, stack), bool(torso.convolutions)
    return lambda **sizes: _Network(
        create(**sizes), shape, is_image, torso.input_scale, task.sees_step
    )


@dataclasses.dataclass(frozen=True)
class _Network:
    """The step joins the frames. An illegal action's value is lowered, for acting and targets."""

    inner: Any
    shape: tuple[int, ...]
    is_image: bool
    input_scale: float
    sees_step: bool

    def init(self, rng: Any, /, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Dopamine's `x` is a blank stack of rows, so it is not used."""
        blank = Inputs(np.zeros(self.shape), np.zeros(STEP_FEATURES))
        return self.inner.init(rng, self._joined(blank), *args, **kwargs)

    def apply(self, weights: Any, x: Inputs, *args: Any, **kwargs: Any) -> Any:
        result = self.inner.apply(weights, self._joined(x), *args, **kwargs)
        if x.legal is None:
            return result
        values = "q_values" if "q_values" in result._fields else "quantile_values"
        return result._replace(**{values: jnp.where(x.legal, getattr(result, values), -_PENALTY)})

    def _joined(self, x: Inputs) -> Any:
        if not self.sees_step:
            return x.frames
        features = x.step_features * self.input_scale  # which the network divides by
        if not self.is_image:
            return jnp.concatenate([jnp.ravel(x.frames), features])
        planes = jnp.broadcast_to(features, (*self.shape[:-1], STEP_FEATURES))
        return jnp.concatenate([x.frames, planes], -1)
