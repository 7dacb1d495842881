"""Any gymnasium or MO-Gymnasium task with discrete actions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gin
import gymnasium
import numpy as np
from gymnasium import spaces

from dopamine_gm.environments import checks, making
from dopamine_gm.environments.base import Environment, Step
from dopamine_gm.environments.spaces import Flattener, action_table
from dopamine_gm.errors import ConfigError, TaskError, check_flag, check_integer

STICKY_PROBABILITY = 0.25
_ADDED_BY_MAKE = (gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing)
_OLD_GYM = (
    "That is the old Gym interface. In gymnasium, reset(seed=None, options=None) gives "
    "(observation, info), and step gives (observation, reward, terminated, truncated, info)."
)
_ACTION_NAMES = {
    "CartPole": ["LEFT", "RIGHT"],
    "deep-sea-treasure": ["UP", "DOWN", "LEFT", "RIGHT"],
}


@gin.configurable(module="dopamine_gm.plugin.environments.gym")
class GymnasiumEnvironment(Environment):
    """A task by name. Observations that are not one array become one, of their numeric entries.

    Args:
        game: an id. 'my_module:MyTask-v0' first imports the module that registers it, and
            'my_module:MyTask' is a class or a function there that makes the task.
        sticky_actions: each step repeats the previous action with probability 0.25.
        options: keyword arguments for `gymnasium.make`.
        wrappers: applied in this order; see `making.wrap`.
        default_time_limit: the most steps in an episode of a task that states no limit itself.
        own_actions: `step` and a policy's `act` use the task's numbers, and not numbers from 0.

    Attributes:
        flattener: None if the task's observations are arrays already.
    """

    suite = "gymnasium"

    def __init__(
        self,
        game: str,
        sticky_actions: bool = False,
        options: dict[str, Any] | None = None,
        wrappers: Sequence[Any] = (),
        default_time_limit: int | None = None,
        own_actions: bool = False,
    ) -> None:
        check_flag("sticky_actions", sticky_actions)
        check_flag("GymnasiumEnvironment.own_actions", own_actions)
        if default_time_limit is not None:
            check_integer("GymnasiumEnvironment.default_time_limit", default_time_limit)
        self.game = game
        self._sticky_actions, self._options = sticky_actions, options or {}
        self._wrappers, self._default_limit = wrappers, default_time_limit
        self.env = env = self._make()
        self.protocol = {"sticky_actions": sticky_actions}
        if ale := getattr(env.unwrapped, "ale", None):
            self.protocol["sticky_actions"] |= ale.getFloat("repeat_action_probability") > 0
            self.frames_per_step = _frames_per_step(env)

        self._actions = action_table(env.action_space, game)
        is_compound = self._actions.ndim > 1
        self.first_action = 0 if is_compound else int(self._actions[0])
        self._own_actions = own_actions or is_compound
        numbers = self._actions if self._own_actions else range(len(self._actions))
        names = _ACTION_NAMES.get(game.split("-v")[0], [])
        self.action_names = (
            names
            if len(names) == len(numbers)
            else [f"action {np.ravel(x) if is_compound else x}" for x in numbers]
        )

        space = env.observation_space
        is_array = space.shape is not None and not isinstance(space, spaces.Discrete)
        self.flattener = None if is_array else Flattener(space, game)
        self.observation_shape = (
            (self.flattener.size,) if self.flattener else tuple(space.shape or ())
        )
        self.observation_dtype = np.uint8 if is_array and space.dtype == np.uint8 else np.float32
        if self.flattener and (left_out := self.flattener.left_out):
            listed = ", ".join(entry.name for entry in left_out)
            self.notes = [f"The agent does not see {listed}, which is not made of numbers."]
        if hasattr(env.unwrapped, "reward_space"):
            self.reward_shape = tuple(env.unwrapped.reward_space.shape)
        self.steps_per_second = env.metadata.get("render_fps", self.steps_per_second)
        self.can_draw = "rgb_array" in env.metadata.get("render_modes", ())
        self.seed(0)

    @property
    def task_actions(self) -> np.ndarray:
        return self._actions

    def action_of(self, index: int) -> Any:
        if not self._own_actions:
            return index
        return self._actions[index].copy() if self._actions.ndim > 1 else self.first_action + index

    def encode(self, observation: Any) -> Any:
        if not self.flattener or _is_array(observation, self.flattener.size):
            return observation
        return self.flattener(observation)

    def seed(self, seed: int) -> None:
        self._seed: int | None = seed

    def reset(self) -> np.ndarray:
        observation, _ = self.env.reset(seed=self._seed)
        self._seed = None
        self.game_over = False
        return self._checked(observation)

    def step(self, action: Any) -> Step:
        if not self._own_actions:
            action = self.first_action + action
        elif self._actions.ndim > 1 and not np.ndim(action):
            action = self.action_of(action)
        observation, reward, terminal, truncated, info = self.env.step(action)
        self.game_over = bool(terminal or truncated)
        return (
            self._checked(observation, terminal),
            checks.reward(self, reward),
            bool(terminal),
            info,
        )

    def prepare_to_render(self) -> None:
        """Makes the task anew, with its render mode. In training that would draw every step."""
        if not self.can_draw:
            raise ConfigError(f"{self.game} cannot draw itself: it has no 'rgb_array' render mode.")
        if self.env.render_mode != "rgb_array" and _takes(type(self.env.unwrapped), "render_mode"):
            self.env.close()
            self.env = self._make(render_mode="rgb_array")

    def render(self) -> np.ndarray:
        # For a task that takes no mode, or a caller who has not prepared it.
        self.env.unwrapped.render_mode = "rgb_array"
        picture: Any = self.env.unwrapped.render() if self.can_draw else None
        if np.ndim(picture) != 3:
            raise ConfigError(f"{self.game} cannot draw itself: it gives no 'rgb_array' picture.")
        return np.asarray(picture, np.uint8)

    def _checked(self, observation: Any, last: bool = False) -> np.ndarray:
        try:
            observation = self.flattener(observation) if self.flattener else observation
        except TaskError:
            if not last:
                raise
            observation = None  # Tasks mark their end with states such as -1.
        return checks.observation(self, observation, last)

    def _make(self, **more: Any) -> gymnasium.Env:
        # Below the wrappers that `make` adds, which would fail first, and less clearly.
        holder = env = gymnasium.Wrapper(making.make(self.game, self._options | more))
        while isinstance(holder.env, _ADDED_BY_MAKE):
            holder = holder.env
        if not _takes(holder.env.reset, "seed"):
            raise ConfigError(f"The game {self.game} has a reset() that takes no seed. {_OLD_GYM}")
        holder.env = _CurrentInterface(holder.env)
        env = making.wrap(env, self._wrappers)
        self.own_limit = env.spec.max_episode_steps if env.spec else None
        if self._default_limit and not self.own_limit:
            self.imposed_limit = self._default_limit
            env = gymnasium.wrappers.TimeLimit(env, self._default_limit)
        if self._sticky_actions:
            env = gymnasium.wrappers.StickyAction(env, STICKY_PROBABILITY)
        return env


class _CurrentInterface(gymnasium.Wrapper):
    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TaskError("no pair from reset()", _OLD_GYM)
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise TaskError("other than five values from step()", _OLD_GYM)
        return result


def _is_array(given: Any, size: int) -> bool:
    """Whether it is a flattened observation already. A task's own tuple may be ragged."""
    try:
        return np.shape(given) in ((size,), (size, 1))
    except ValueError:
        return False


def _takes(function: Callable, argument: str) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == argument or p.kind == p.VAR_KEYWORD for p in parameters)


def _frames_per_step(env: gymnasium.Env) -> int:
    """Of one of ale-py's own tasks, where (low, high) is a random skip of low to high - 1."""
    skip = env.unwrapped._frameskip
    frames = skip if isinstance(skip, int) else round((skip[0] + skip[1] - 1) / 2)
    return frames * (
        env.get_wrapper_attr("frame_skip") if env.has_wrapper_attr("frame_skip") else 1
    )
