"""Which actions a gymnasium task allows now, in any of the forms in which tasks say so."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from dopamine_gm.environments import actions
from dopamine_gm.errors import TaskError

KEY, METHOD = "action_mask", "action_masks"
IGNORE = "To ignore masks, bind GymnasiumEnvironment.masks = False."


def given_by(env: gymnasium.Env, observation: Any, info: Any) -> Any:
    """The task's mask as it gave it, or None."""
    for holder in (observation, info):
        if isinstance(holder, Mapping) and KEY in holder:
            return holder[KEY]
    return env.get_wrapper_attr(METHOD)() if env.has_wrapper_attr(METHOD) else None


def legal(mask: Any, space: gymnasium.Space, table: np.ndarray) -> np.ndarray:
    """Whether the mask allows each action in the `table` of that space: [actions] of bool."""
    try:
        flags = np.concatenate(mask, None) if isinstance(mask, tuple) else np.asarray(mask).ravel()
    except ValueError:
        flags = np.array([None])
    # This runs at every step, and on a few numbers a set is several times as fast as NumPy.
    values = set(flags.tolist()) if flags.dtype.kind in "biuf" else {None}
    if table.ndim == 1 and len(flags) == len(table) and values in ({1}, {0, 1}):
        return flags.astype(bool)
    if not values <= {0, 1} or (needed := places(len(flags), space, table)) is None:
        raise TaskError(
            f"the action mask {mask!r}",
            f"It must have a 0 or a 1 for each of the {len(table)} actions. {IGNORE}",
        )
    allowed = flags[needed].all(1)
    if not np.count_nonzero(allowed):
        raise TaskError(
            "an action mask with no legal action",
            "End the episode there, or allow an action that does nothing.",
        )
    return allowed


def places(size: int, space: gymnasium.Space, table: np.ndarray) -> np.ndarray | None:
    """In a mask of that size, the flags that each action needs: [actions, flags]. None fits none.

    A mask has a flag for each action. For compound actions it may instead have one for each value
    of each part, as in gymnasium and in Stable-Baselines3.
    """
    parts = actions.choices(space) if table.ndim > 1 else []
    if parts and size == sum(map(len, parts)):
        firsts = np.cumsum([0, *map(len, parts[:-1])]) - [part.start for part in parts]
        return table.reshape(len(table), -1) + firsts
    return np.arange(size)[:, None] if size == len(table) else None
