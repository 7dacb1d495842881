"""All that a policy needs to know of its task. A checkpoint stores it, as plain data."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from dopamine_gm.environments import actions, masks
from dopamine_gm.environments.spaces import Flattener, flattener_for, keys_of, outline


@dataclasses.dataclass
class TaskInfo:
    """Most fields are as in `Environment`."""

    game: str
    observation_shape: tuple[int, ...]
    observation_dtype: Any
    reward_shape: tuple[int, ...]
    action_names: list[str]
    own_observations: spaces.Space  # before they are flattened
    own_actions: spaces.Space  # before they are numbered from 0
    evaluation_width: int
    sees_step: bool = False  # whether an agent's states include the step in the episode
    has_mask: bool = False  # whether it says which actions are legal

    @classmethod
    def of_plain(cls, plain: dict[str, Any]) -> TaskInfo:
        shapes: dict[str, Any] = {
            name: tuple(plain[name]) for name in ("observation_shape", "reward_shape")
        }
        own: dict[str, Any] = {
            name: _space(plain[name]) for name in ("own_observations", "own_actions")
        }
        dtype = np.dtype(plain["observation_dtype"]).type
        return cls(**plain | shapes | own | {"observation_dtype": dtype})

    def as_plain(self) -> dict[str, Any]:
        plain = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        plain |= {name: _plain(plain[name]) for name in ("own_observations", "own_actions")}
        plain |= {
            name: list(map(int, plain[name])) for name in ("observation_shape", "reward_shape")
        }
        return plain | {"observation_dtype": np.dtype(self.observation_dtype).name}

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(len(self.action_names))

    @property
    def outlines(self) -> dict[str, str]:
        """The form of its observations and of its actions, which trained weights must fit."""
        return {
            "observations": outline(self.own_observations),
            "actions": outline(self.own_actions),
        }

    @functools.cached_property
    def flattener(self) -> Flattener | None:
        return flattener_for(self.own_observations, self.game)

    @functools.cached_property
    def action_table(self) -> np.ndarray:
        """The task's own form of each action, shape [actions, ...]."""
        return actions.action_table(self.own_actions, self.game)

    def action_of(self, index: int) -> Any:
        """What the task's `step` takes for the agent's action of that number."""
        return actions.as_action(self.own_actions, self.action_table[index])

    def encode(self, observation: Any) -> Any:
        """One of the task's own observations as the agent takes it, unless it is that already."""
        if not self.flattener:
            return observation
        size = self.flattener.size
        # A tuple is the task's own, and so is anything too ragged to have a shape.
        with contextlib.suppress(ValueError):
            if not isinstance(observation, tuple) and np.shape(observation) in ((size,), (size, 1)):
                return observation
        return self.flattener(observation, self.observation_dtype)

    @property
    def shows_mask(self) -> bool:
        """Whether its mask is an entry of its observations."""
        space = self.own_observations
        return self.has_mask and isinstance(space, spaces.Dict) and masks.KEY in space.spaces

    def legal(self, mask: Any) -> np.ndarray:
        """For a mask in any of the task's own forms, whether each action is legal."""
        return masks.legal(mask, self.own_actions, self.action_table)


def _plain(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = [key if isinstance(key, str | int) else str(key) for key in keys_of(space)]
        parts = [_plain(space[key]) for key in keys_of(space)]
        return ["Dict", keys, parts] if isinstance(space, spaces.Dict) else ["Tuple", parts]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), space.dtype.name]
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        kind = "Box" if isinstance(space, spaces.Box) else "MultiBinary"
        return [kind, list(map(int, space.shape)), space.dtype.name]
    return ["Text" if isinstance(space, spaces.Text) else "other"]


def _space(plain: list[Any]) -> spaces.Space:
    """A Box's bounds are not kept, as nothing reads them."""
    match plain:
        case ["Dict", keys, parts]:
            return spaces.Dict(list(zip(keys, map(_space, parts), strict=True)))
        case ["Tuple", parts]:
            return spaces.Tuple(map(_space, parts))
        case ["Discrete", size, start]:
            return spaces.Discrete(size, start=start)
        case ["MultiDiscrete", sizes, starts, dtype]:
            return spaces.MultiDiscrete(sizes, dtype, start=starts)
        case ["MultiBinary", shape, _]:
            return spaces.MultiBinary(shape)
        case ["Box", shape, dtype]:
            return spaces.Box(0, 1, shape, dtype)
    return spaces.Text(1) if plain == ["Text"] else spaces.Space()
