"""The boundary: what a task gives is checked and copied here, for every agent alike."""

from typing import Any

import numpy as np

from dopamine_gm.environments.base import Environment, Reward
from dopamine_gm.errors import TaskError

_SCALARS = {float, int, np.float64, np.float32, np.int64}


def observation(environment: Environment, given: Any, last: bool = False) -> np.ndarray:
    """A copy in the declared shape and type, since a task may refill its array.

    Nothing is learned from the `last` observation, after a real end, so it may be anything.
    """
    try:
        array = _numbers(
            given, environment.observation_shape, "an observation", "observation_space"
        )
        return _exact_copy(array, np.dtype(environment.observation_dtype))
    except TaskError:
        if last:
            return np.zeros(environment.observation_shape, environment.observation_dtype)
        raise


def reward(environment: Environment, given: Any) -> Reward:
    # The usual scalars skip NumPy, which takes as long as a simple task's whole step.
    if type(given) in _SCALARS and not environment.reward_shape and abs(given) < 1e18:
        return float(given)
    array = _numbers(given, environment.reward_shape, "a reward", "reward_space").astype(float)
    if not np.isfinite(array).all():
        raise TaskError(f"a reward of {array}", "Rewards must be finite.")
    return array if environment.reward_shape else float(array)


def _exact_copy(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype == dtype:
        copy = array.copy()
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            copy = array.astype(dtype)
    floats = copy if dtype.kind == "f" else array
    if floats.dtype.kind == "f" and np.count_nonzero(finite := np.isfinite(floats)) < finite.size:
        entry = np.argwhere(~finite)[0].tolist()
        raise TaskError(
            f"an observation with {array[tuple(entry)]} in entry {entry}",
            "Observations must be finite.",
        )
    if dtype.kind != "f" and array.dtype != dtype and not np.array_equal(copy, array):
        raise TaskError(
            f"an observation with {array[copy != array].flat[0]:g}, which {dtype} cannot hold,",
            "Declare its observation_space as float32.",
        )
    return copy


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
