"""Any gymnasium or MO-Gymnasium task with discrete actions."""

import contextlib
import importlib
import warnings
from typing import Any

import gin
import gymnasium
import numpy as np
from gymnasium import spaces

from dopamine_gm.errors import ConfigError, check_flag, suggest
from dopamine_gm.plugin.environments.base import Environment, Step

STICKY_PROBABILITY = 0.25
_ACTION_NAMES = {
    "CartPole": ["LEFT", "RIGHT"],
    "deep-sea-treasure": ["UP", "DOWN", "LEFT", "RIGHT"],
}


@gin.configurable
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
        self.protocol = {"sticky_actions": sticky_actions}
        env = _make(game, options or {})
        if not isinstance(env.action_space, spaces.Discrete):
            raise ConfigError(
                f"{game} has continuous or compound actions, {env.action_space}. These agents "
                "need discrete actions; choose another game."
            )
        self._first_action = int(env.action_space.start)
        names = _ACTION_NAMES.get(game.split("-v")[0])
        self.action_names = names or [f"action {i}" for i in range(env.action_space.n)]
        if isinstance(env.observation_space, spaces.Discrete):
            env = gymnasium.wrappers.FlattenObservation(env)
        if env.observation_space.shape is None:
            raise ConfigError(
                f"{game} has observations of type {type(env.observation_space).__name__}, not "
                "arrays. Register a version wrapped in gymnasium.wrappers.FlattenObservation."
            )
        self.observation_shape = tuple(env.observation_space.shape)
        self.observation_dtype = np.uint8 if env.observation_space.dtype == np.uint8 else np.float32
        if hasattr(env.unwrapped, "reward_space"):
            self.reward_shape = tuple(env.unwrapped.reward_space.shape)
        if sticky_actions:
            env = gymnasium.wrappers.StickyAction(env, STICKY_PROBABILITY)
        self.steps_per_second = env.metadata.get("render_fps", self.steps_per_second)
        self.env = env
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._seed: int | None = seed

    def reset(self) -> np.ndarray:
        observation, _ = self.env.reset(seed=self._seed)
        self._seed = None
        self.game_over = False
        return np.asarray(observation, self.observation_dtype)

    def step(self, action: int) -> Step:
        observation, reward, terminal, truncated, info = self.env.step(self._first_action + action)
        self.game_over = bool(terminal or truncated)
        earned = np.array(reward, float) if self.reward_shape else float(reward)
        return np.asarray(observation, self.observation_dtype), earned, bool(terminal), info

    def render(self) -> np.ndarray:
        if "rgb_array" not in self.env.metadata.get("render_modes", ()):
            raise ConfigError(f"{self.game} cannot draw itself: it has no 'rgb_array' render mode.")
        # Set only here, since a task that is made with a render mode may draw at every step.
        self.env.unwrapped.render_mode = "rgb_array"
        return np.asarray(self.env.unwrapped.render(), np.uint8)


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
            "Multi-objective tasks need the package's multi-objective extra."
        ) from None
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise ConfigError(f"gymnasium cannot make the game {game!r}: {error}") from None
