"""Any gymnasium or MO-Gymnasium task with discrete actions."""

import contextlib
import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import gin
import gymnasium
import numpy as np
from gymnasium import spaces

from dopamine_gm.environments import checks
from dopamine_gm.environments.base import Environment, Step
from dopamine_gm.errors import ConfigError, TaskError, check_flag, suggest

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
    """A task by id. Observations are arrays, or discrete, which become one-hot.

    Args:
        game: the id. 'my_module:MyTask-v0' first imports the module that registers it.
        sticky_actions: each step repeats the previous action with probability 0.25.
        options: keyword arguments for `gymnasium.make`.
    """

    suite = "gymnasium"

    def __init__(
        self, game: str, sticky_actions: bool = False, options: dict[str, Any] | None = None
    ) -> None:
        check_flag("sticky_actions", sticky_actions)
        self.game = game
        self._sticky_actions, self._options = sticky_actions, options or {}
        self.env = env = self._make()
        self.protocol = {"sticky_actions": sticky_actions}
        if ale := getattr(env.unwrapped, "ale", None):
            self.protocol["sticky_actions"] |= ale.getFloat("repeat_action_probability") > 0
            self.frames_per_step = _frames_per_step(env)
        if not isinstance(env.action_space, spaces.Discrete):
            raise ConfigError(
                f"{game} has continuous or compound actions, {env.action_space}. These agents "
                "need discrete actions; choose another game."
            )
        self.first_action = int(env.action_space.start)
        names = _ACTION_NAMES.get(game.split("-v")[0])
        self.action_names = names or [f"action {i}" for i in range(env.action_space.n)]
        if env.observation_space.shape is None:
            raise ConfigError(
                f"{game} has observations of type {type(env.observation_space).__name__}, not "
                "arrays. Register a version wrapped in gymnasium.wrappers.FlattenObservation."
            )
        self.observation_shape = tuple(env.observation_space.shape)
        self.observation_dtype = np.uint8 if env.observation_space.dtype == np.uint8 else np.float32
        if hasattr(env.unwrapped, "reward_space"):
            self.reward_shape = tuple(env.unwrapped.reward_space.shape)
        self.steps_per_second = env.metadata.get("render_fps", self.steps_per_second)
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._seed: int | None = seed

    def reset(self) -> np.ndarray:
        observation, _ = self.env.reset(seed=self._seed)
        self._seed = None
        self.game_over = False
        return checks.observation(self, observation)

    def step(self, action: int) -> Step:
        observation, reward, terminal, truncated, info = self.env.step(self.first_action + action)
        self.game_over = bool(terminal or truncated)
        observation = checks.observation(self, observation, last=terminal)
        return observation, checks.reward(self, reward), bool(terminal), info

    def prepare_to_render(self) -> None:
        """Makes the task anew, with its render mode. In training that would draw every step."""
        if "rgb_array" not in self.env.metadata.get("render_modes", ()):
            raise ConfigError(f"{self.game} cannot draw itself: it has no 'rgb_array' render mode.")
        if self.env.render_mode != "rgb_array" and _takes(type(self.env.unwrapped), "render_mode"):
            self.env.close()
            self.env = self._make(render_mode="rgb_array")

    def render(self) -> np.ndarray:
        # For a task that takes no mode, or a caller who has not prepared it.
        self.env.unwrapped.render_mode = "rgb_array"
        draws = "rgb_array" in self.env.metadata.get("render_modes", ())
        picture: Any = self.env.unwrapped.render() if draws else None
        if np.ndim(picture) != 3:
            raise ConfigError(f"{self.game} cannot draw itself: it gives no 'rgb_array' picture.")
        return np.asarray(picture, np.uint8)

    def _make(self, **more: Any) -> gymnasium.Env:
        # Below the wrappers that `make` adds, which would fail first, and less clearly.
        holder = env = gymnasium.Wrapper(_make(self.game, self._options | more))
        while isinstance(holder.env, _ADDED_BY_MAKE):
            holder = holder.env
        if not _takes(holder.env.reset, "seed"):
            raise ConfigError(f"The game {self.game} has a reset() that takes no seed. {_OLD_GYM}")
        holder.env = _CurrentInterface(holder.env)
        if isinstance(env.observation_space, spaces.Discrete):
            env = _OneHot(env)
        if self._sticky_actions:
            env = gymnasium.wrappers.StickyAction(env, STICKY_PROBABILITY)
        return env


class _CurrentInterface(gymnasium.Wrapper):
    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TaskError("no pair from reset()", _OLD_GYM)
        return result

    def step(self, action: int) -> Any:
        result = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise TaskError("other than five values from step()", _OLD_GYM)
        return result


class _OneHot(gymnasium.wrappers.FlattenObservation):
    def step(self, action: int) -> Any:
        observation, reward, terminal, *rest = self.env.step(action)
        # Tasks mark their end with states such as -1, which `checks` turns into zeros.
        if terminal and not self._is_state(observation):
            return None, reward, terminal, *rest
        return self.observation(observation), reward, terminal, *rest

    def _is_state(self, observation: Any) -> bool:
        return (
            np.size(observation) == 1
            and np.asarray(observation).item() in self.env.observation_space
        )

    def observation(self, observation: Any) -> np.ndarray:
        space = self.env.observation_space
        if not self._is_state(observation):
            raise TaskError(
                f"the observation {observation!r}, which is not in {space},",
                "Make its observation_space agree with it.",
            )
        return super().observation(observation)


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


def _make(game: str, options: dict[str, Any]) -> gymnasium.Env:
    if not isinstance(game, str):
        raise ConfigError(f"game must be a gymnasium id such as 'CartPole-v1', not {game!r}.")
    if game not in gymnasium.registry:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("mo_gymnasium")
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # The checker rejects vector rewards.
            return gymnasium.make(game, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv:
        raise ConfigError(
            f"There is no gymnasium task {game!r}. {suggest(game, gymnasium.registry)} "
            "A multi-objective game needs the package's multi-objective extra."
        ) from None
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise ConfigError(f"gymnasium cannot make the game {game!r}: {error}") from None
