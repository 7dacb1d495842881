"""The boundary: what a task gives is checked and copied here, for every agent alike."""

from typing import Any

import numpy as np

from dopamine_gm.errors import TaskError
from dopamine_gm.plugin.environments.base import Environment, Reward


def observation(environment: Environment, given: Any, last: bool = False) -> np.ndarray:
    """A copy in the declared shape and type, since a task may refill its array.

    Nothing is learned from the `last` observation, after a real end, so it may be anything.
    """
    shape, dtype = environment.observation_shape, np.dtype(environment.observation_dtype)
    try:
        array = _numbers(given, shape, "an observation", "observation_space")
        if array.dtype == dtype and dtype.kind != "f":
            return array.copy()
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(dtype)
        if not np.isfinite(cast if dtype.kind == "f" else array).all():
            entry = np.argwhere(~np.isfinite(cast if dtype.kind == "f" else array))[0].tolist()
            raise TaskError(
                f"an observation with {array[tuple(entry)]} in entry {entry}",
                "Observations must be finite.",
            )
        if dtype.kind != "f" and not np.array_equal(cast, array):
            raise TaskError(
                f"an observation with {array[cast != array].flat[0]:g}, which {dtype} cannot hold,",
                "Declare its observation_space as float32.",
            )
    except TaskError:
        if last:
            return np.zeros(shape, dtype)
        raise
    return cast


def reward(environment: Environment, given: Any) -> Reward:
    if type(given) is float and not environment.reward_shape and given - given == 0:
        return given
    array = _numbers(given, environment.reward_shape, "a reward", "reward_space").astype(float)
    if not np.isfinite(array).all():
        raise TaskError(f"a reward of {array}", "Rewards must be finite.")
    return array if environment.reward_shape else float(array)


def _numbers(given: Any, shape: tuple[int, ...], what: str, space: str) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise TaskError(f"{what} of type {type(given).__name__}", "It must be made of numbers.")
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise TaskError(
            f"{what} of shape {array.shape}, not {shape},", f"Make its {space} agree with it."
        )
    return array.reshape(shape)
