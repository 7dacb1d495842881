"""A task's discrete actions, numbered from 0 as an agent needs them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from dopamine_gm.environments.spaces import entries, keys_of
from dopamine_gm.errors import ConfigError

MAX_COMBINATIONS = 1024
_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def action_table(space: spaces.Space, game: str) -> np.ndarray:
    """Every action, shape [actions, *action]. The last entry of a compound one changes fastest.

    An action of a Tuple or a Dict is one row of all its numbers, with a Dict's sorted by key.
    """
    if isinstance(space, spaces.Discrete):
        return space.start + np.arange(space.n)
    parts = [entry.space for entry in entries(space)]
    if not (parts and all(isinstance(part, _DISCRETE) for part in parts)):
        raise ConfigError(
            f"{game} has continuous or compound actions, {space}. These agents need discrete "
            "actions: Discrete, MultiDiscrete, MultiBinary, or a Tuple or a Dict of those. "
            + _advice(space)
        )
    if math.prod(map(len, choices(space))) > MAX_COMBINATIONS:
        raise ConfigError(
            f"The actions of {game} have more than {MAX_COMBINATIONS:,} combinations, and an agent "
            "learns a return for each. Offer fewer, with GymnasiumEnvironment.wrappers."
        )
    table = np.array(list(itertools.product(*choices(space))))
    return table if space.shape is None else table.reshape(-1, *space.shape).astype(space.dtype)


def choices(space: spaces.Space) -> list[range]:
    """The values that each number of an action can take."""
    return [each for entry in entries(space) for each in _choices(entry.space)]


def as_action(space: spaces.Space, row: np.ndarray) -> Any:
    """A row of `action_table`, in the form that the task's `step` takes."""
    return _take(space, iter(row.ravel().tolist())) if row.ndim else int(row)


def _take(space: Any, numbers: Iterator[int]) -> Any:
    if isinstance(space, spaces.Discrete):
        return next(numbers)
    if isinstance(space, _DISCRETE):
        return np.fromiter(numbers, space.dtype, math.prod(space.shape)).reshape(space.shape)
    parts = {key: _take(space[key], numbers) for key in keys_of(space)}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _choices(space: Any) -> list[range]:
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    return [range(x, x + n) for x, n in zip(np.ravel(space.start).tolist(), sizes, strict=True)]


def _advice(space: spaces.Space) -> str:
    if isinstance(space, spaces.Box) and space.is_bounded():
        return (
            "Choose another game, or bind GymnasiumEnvironment.wrappers to "
            "[('gymnasium.wrappers.DiscretizeAction', {'bins': 5})]."
        )
    return "Write a gymnasium.ActionWrapper that offers a few, for GymnasiumEnvironment.wrappers."
