"""Gymnasium's spaces as an agent needs them: observations as one array of features."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from dopamine_gm.errors import ConfigError, TaskError

MAX_FEATURES = 1_000_000
_CODED = (spaces.Discrete, spaces.MultiDiscrete)
_NUMERIC = (*_CODED, spaces.Box, spaces.MultiBinary)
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
        varying: those of them that have been seen to change.
        gives_only_codes: whether no feature is one of the task's own numbers.
    """

    def __init__(self, space: spaces.Space, game: str) -> None:
        self.space, found = space, list(entries(space))
        self.entries = [entry for entry in found if isinstance(entry.space, _NUMERIC)]
        self.left_out = [entry for entry in found if not isinstance(entry.space, _NUMERIC)]
        self.varying: list[Entry] = []
        self._first_seen: dict[tuple[Any, ...], str] = {}
        self.gives_only_codes = all(isinstance(entry.space, _CODED) for entry in self.entries)
        ends = [0, *itertools.accumulate(int(spaces.flatdim(x.space)) for x in self.entries)]
        slices = itertools.starmap(slice, itertools.pairwise(ends))
        self._places = list(zip(self.entries, slices, strict=True))
        self.size = ends[-1]
        if not 0 < self.size <= MAX_FEATURES:
            raise ConfigError(
                f"The observations of {game}, {space}, hold {self.size:,} numbers. An agent takes "
                f"1 to {MAX_FEATURES:,}. Change them with GymnasiumEnvironment.wrappers."
            )

    def __call__(self, observation: Any, dtype: Any = np.float32) -> np.ndarray:
        features = np.zeros(self.size, dtype)
        for entry, place in self._places:
            _fill(features[place], entry, observation)
        return features

    def watch(self, observation: Any) -> None:
        """Notes whether what is left out of it differs from before."""
        for entry in self.left_out:
            with contextlib.suppress(LookupError, TypeError):
                seen = repr(entry.pick(observation))
                if (
                    self._first_seen.setdefault(entry.path, seen) != seen
                    and entry not in self.varying
                ):
                    self.varying.append(entry)


def flattener_for(space: spaces.Space, game: str) -> Flattener | None:
    """None if the task's observations are arrays already."""
    is_array = space.shape is not None and not isinstance(space, spaces.Discrete)
    return None if is_array else Flattener(space, game)


def exceeds_float32(space: spaces.Space) -> bool:
    """Whether it has numbers that float32 would round, such as float64 or int64 ones."""
    boxes = (entry.space for entry in entries(space) if isinstance(entry.space, spaces.Box))
    return not all(np.can_cast(box.dtype, np.float32) for box in boxes)


def entries(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[Entry]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield Entry(path, space)
        return
    for key in keys_of(space):
        yield from entries(space[key], (*path, key))


def keys_of(space: spaces.Dict | spaces.Tuple) -> Sequence[Any]:
    return sorted(space.keys(), key=str) if isinstance(space, spaces.Dict) else range(len(space))


def outline(space: spaces.Space) -> str:
    """Its numeric entries and their sizes, without the bounds and types, which weights ignore."""
    return ", ".join(
        entry.name.removeprefix("observation") + " " * bool(entry.path) + _kind(entry.space)
        for entry in entries(space)
        if isinstance(entry.space, _NUMERIC)
    )


def check_gymnasiums(space: Any, name: str, game: str) -> None:
    if not isinstance(space, spaces.Space):
        raise ConfigError(
            f"The {name} of {game} is a {type(space).__module__}.{type(space).__name__}. Make it "
            "with gymnasium.spaces, and not with the old gym's."
        )


def _kind(space: Any) -> str:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return f"arrays of shape {space.shape}"
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return f"{np.array(sizes).tolist()} values from {np.array(space.start).tolist()}"


def _fill(zeros: np.ndarray, entry: Entry, observation: Any) -> None:
    """Writes that entry's features."""
    try:
        given, space = entry.pick(observation), entry.space
    except LookupError, TypeError:
        raise TaskError(f"no {entry.name}", _MAKE_AGREE) from None
    is_index = type(space) is spaces.Discrete and isinstance(given, (int, np.integer))
    if is_index and 0 <= (index := int(given) - int(space.start)) < len(zeros):
        zeros[index] = 1  # This is the commonest case, and many times as fast.
    else:
        zeros[:] = _flatten(entry, given)


def _flatten(entry: Entry, given: Any) -> np.ndarray:
    space = entry.space
    try:
        numbers = np.asarray(given, float).reshape(space.shape)
    except TypeError, ValueError:
        numbers = None
    if numbers is not None and not isinstance(space, _CODED):
        return numbers.ravel()
    # Gymnasium would quietly take another state's place for one that is out of range.
    if numbers is not None and np.all(numbers % 1 == 0) and numbers.astype(space.dtype) in space:
        return np.asarray(spaces.flatten(space, numbers.astype(space.dtype)))
    raise TaskError(f"the {entry.name} {given!r}, which is not in {space},", _MAKE_AGREE)
