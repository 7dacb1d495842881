"""Gymnasium's spaces as an agent needs them: one array of features, and numbered actions."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from dopamine_gm.errors import ConfigError, TaskError

MAX_COMBINATIONS = 1024
MAX_FEATURES = 1_000_000
_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_MAKE_AGREE = "Make its observation_space agree with it."


class Entry(NamedTuple):
    """A part of an observation that is not a Dict or a Tuple."""

    path: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def pick(self, observation: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, observation)


class Flattener:
    """Joins an observation's numeric entries, each discrete one as a one-hot code.

    Attributes:
        entries: in the order of the features. A Dict's are sorted by key.
        left_out: those that are not numbers, such as text.
    """

    def __init__(self, space: spaces.Space, game: str) -> None:
        self.space, found = space, list(_entries(space, ()))
        self.entries = [entry for entry in found if isinstance(entry.space, _NUMERIC)]
        self.left_out = [entry for entry in found if not isinstance(entry.space, _NUMERIC)]
        self.size = sum(int(spaces.flatdim(entry.space)) for entry in self.entries)
        if not 0 < self.size <= MAX_FEATURES:
            raise ConfigError(
                f"The observations of {game}, {space}, hold {self.size:,} numbers. An agent takes "
                f"1 to {MAX_FEATURES:,}. Change them with GymnasiumEnvironment.wrappers."
            )

    def __call__(self, observation: Any) -> np.ndarray:
        parts = [_flatten(entry, observation) for entry in self.entries]
        return np.concatenate(parts, dtype=np.float32)


def action_table(space: spaces.Space, game: str) -> np.ndarray:
    """Every action, shape [actions, *action]. The last entry of a compound one changes fastest."""
    if isinstance(space, spaces.Discrete):
        return space.start + np.arange(space.n)
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), np.int8)
    if not isinstance(space, spaces.MultiDiscrete):
        raise ConfigError(
            f"{game} has continuous or compound actions, {space}. These agents need discrete "
            "actions: Discrete, MultiDiscrete or MultiBinary. Choose another game, or bind "
            "GymnasiumEnvironment.wrappers to "
            "[('gymnasium.wrappers.DiscretizeAction', {'bins': 5})]."
        )
    sizes = space.nvec.ravel().tolist()
    if math.prod(sizes) > MAX_COMBINATIONS:
        raise ConfigError(
            f"The actions of {game} have more than {MAX_COMBINATIONS:,} combinations, and an agent "
            "learns a return for each. Offer fewer, with GymnasiumEnvironment.wrappers."
        )
    table = np.reshape(list(itertools.product(*map(range, sizes))), (-1, *space.shape))
    return (space.start + table).astype(space.dtype)


def _entries(space: spaces.Space, path: tuple[Any, ...]) -> Iterator[Entry]:
    if isinstance(space, spaces.Dict):
        keys: Any = sorted(space.keys(), key=str)
    elif isinstance(space, spaces.Tuple):
        keys = range(len(space))
    else:
        yield Entry(path, space)
        return
    for key in keys:
        yield from _entries(space[key], (*path, key))


def _flatten(entry: Entry, observation: Any) -> np.ndarray:
    try:
        given, space = entry.pick(observation), entry.space
    except (LookupError, TypeError):
        raise TaskError(f"no {entry.name}", _MAKE_AGREE) from None
    try:
        numbers = np.asarray(given, float).reshape(space.shape)
    except (TypeError, ValueError):
        numbers = None
    if numbers is not None and isinstance(space, spaces.Box | spaces.MultiBinary):
        return numbers.ravel()
    # Gymnasium would quietly take another state's place for one that is out of range.
    if numbers is not None and np.all(numbers % 1 == 0) and numbers.astype(space.dtype) in space:
        return np.asarray(spaces.flatten(space, numbers.astype(space.dtype)))
    raise TaskError(f"the {entry.name} {given!r}, which is not in {space},", _MAKE_AGREE)
