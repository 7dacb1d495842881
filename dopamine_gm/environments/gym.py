"""Any gymnasium or MO-Gymnasium task with discrete actions."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import gin
import gymnasium
import numpy as np

from dopamine_gm.basics import seeding, signatures
from dopamine_gm.environments import actions, checks, making, masks, spaces
from dopamine_gm.environments.base import Environment, Step
from dopamine_gm.errors import ConfigError, TaskError, check_flag, check_integer
from dopamine_gm.runs import user_modules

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


@gin.configurable
@dataclasses.dataclass(eq=False)
class GymnasiumEnvironment(Environment):
    """A task by name. Observations that are not one array become one, of their numeric entries.

    Args:
        game: an id. 'my_module:MyTask-v0' first imports the module that registers it, and
            'my_module:MyTask' is a class or a function there that makes the task.
        sticky_actions: each step repeats the previous action with probability 0.25.
        options: keyword arguments for `gymnasium.make`.
        wrappers: applied in this order; see `making.wrap`.
        default_time_limit: the most steps in an episode of a task that states no limit itself.
        own_actions: has no effect, but stored configurations bind it.
        never_ends: False makes every end a real one, also `truncated` and any time limit. With
            True or None those are time-outs, after which a return goes on.
        masks: reads which actions are legal, if the task says so; see `masks`.
        keeps_precision: gives observations as float64 where float32 would round them.

    Attributes:
        flattener: None if the task's observations are arrays already.
        own_observation: the latest, as the task gave it.
        takes_indices: `step` takes an action's number from 0, as Dopamine's own Runner gives it,
            and not the task's own action.
    """

    suite = "gymnasium"
    takes_indices = _is_open = False
    latest_observation = own_observation = cast(Any, None)

    game: str
    sticky_actions: bool = False
    options: dict[str, Any] | None = None
    wrappers: Sequence[Any] = ()
    default_time_limit: int | None = None
    own_actions: object = ...
    never_ends: bool | None = None
    masks: bool = False
    keeps_precision: bool = False

    def __post_init__(self) -> None:
        check_flag("sticky_actions", self.sticky_actions)
        check_flag("never_ends", self.never_ends is None or self.never_ends)
        for name in ("masks", "keeps_precision"):
            check_flag(f"GymnasiumEnvironment.{name}", getattr(self, name))
        if self.default_time_limit is not None:
            check_integer("GymnasiumEnvironment.default_time_limit", self.default_time_limit)
        self._found, self._generators = making.find(self.game), seeding.global_state()
        self._open()
        try:
            self._describe()
        except BaseException:
            self.close()
            raise
        self.seed(0)

    def _describe(self) -> None:
        env, game, sticky_actions = self.env, self.game, self.sticky_actions
        for name in ("observation_space", "action_space"):
            spaces.check_gymnasiums(getattr(env, name), name, game)
        self.protocol = {"sticky_actions": sticky_actions}
        if ale := getattr(env.unwrapped, "ale", None):
            self.protocol["sticky_actions"] |= ale.getFloat("repeat_action_probability") > 0
            self.frames_per_step = _frames_per_step(env)

        self._actions = actions.action_table(env.action_space, game)
        names = _ACTION_NAMES.get(game.split("-v")[0], [])
        self.action_names = (
            names
            if len(names) == len(self._actions)
            else [f"action {np.ravel(x) if np.ndim(x) else x}" for x in self._actions]
        )

        space = env.observation_space
        self.flattener = spaces.flattener_for(space, game)
        self.observation_shape = (
            (self.flattener.size,) if self.flattener else tuple(space.shape or ())
        )
        self.observation_dtype = np.float32
        if not self.flattener and space.dtype == np.uint8:
            self.observation_dtype = np.uint8
        elif self.keeps_precision and spaces.exceeds_float32(space):
            self.observation_dtype = np.float64
        if self.flattener and (left_out := self.flattener.left_out):
            listed = ", ".join(entry.name for entry in left_out)
            self.notes = [f"The agent does not see {listed}, which is not made of numbers."]
        self.reward_shape = self._find_reward_shape()
        self.legal = np.ones(len(self._actions), bool) if self.masks and self._has_mask() else None
        self.steps_per_second = env.metadata.get("render_fps", self.steps_per_second)
        self.can_draw = "rgb_array" in env.metadata.get("render_modes", ())
        updating = (x for x in making.layers(env) if getattr(x, "update_running_mean", False))
        self.unsaved_wrapper = next((type(wrapper).__name__ for wrapper in updating), None)

    @property
    def checks_itself(self) -> bool:  # type: ignore[override]
        """A subclass may change what the task gave."""
        kind = type(self)
        return (kind.step, kind.reset) == (GymnasiumEnvironment.step, GymnasiumEnvironment.reset)

    @property
    def simulator(self) -> object:
        return self.env.unwrapped

    @property
    def maker(self) -> Any:
        found = self._found
        spec = gymnasium.registry.get(found.rpartition(":")[2]) if isinstance(found, str) else found
        if spec is None:
            return None
        entry = spec.entry_point
        entry = making.named(entry) if isinstance(entry, str) else entry
        if spec.id == "Task":
            return entry
        is_own = user_modules.is_own(getattr(entry, "func", entry))
        return functools.partial(entry, spec.max_episode_steps, **spec.kwargs) if is_own else None

    def action_of(self, index: int) -> Any:
        return self.task_info.action_of(index)

    def seed(self, seed: int) -> None:
        self._seed: int | None = seed

    def reset(self) -> np.ndarray:
        observation, info = self.env.reset(seed=self._seed)
        self._seed = None
        self.game_over = False
        if self.legal is not None:
            self._read_mask(observation, info)
        return self._checked(observation)

    def step(self, action: Any) -> Step:
        if self.takes_indices or (self._actions.ndim > 1 and isinstance(action, int | np.integer)):
            action = self.action_of(action)
        observation, reward, terminal, truncated, info = self.env.step(action)
        self.game_over = bool(terminal or truncated)
        is_last = terminal or (truncated and self.never_ends is False)
        if self.legal is not None:
            self._read_mask(observation, info)
        elif self.masks and isinstance(info, dict) and masks.KEY in info:
            raise TaskError(
                "an action mask from step(), but none from reset(),",
                f"Give it in both. {masks.IGNORE}",
            )
        seen = self._checked(observation, is_last)
        return seen, checks.reward(self, reward), bool(terminal), info

    def check_trainable(self) -> None:
        if self.unsaved_wrapper:
            raise ConfigError(
                f"{self.game} is wrapped in {self.unsaved_wrapper}, whose running statistics no "
                "checkpoint holds. A resumed run or a loaded policy would see another task. Remove "
                "it, and bind Units.normalize_observations = True and Units.return_scale = 'auto', "
                "as the files in gin_configs/gymnasium do."
            )
        if self.flattener and (varying := self.flattener.varying):
            dropped = {entry.path[0] for entry in varying}
            kept = [key for key in spaces.keys_of(self.flattener.space) if key not in dropped]
            is_enough = all(entry.path[0] in kept for entry in self.flattener.entries)
            how = (
                "bind GymnasiumEnvironment.wrappers = "
                f"[('gymnasium.wrappers.FilterObservation', {{'filter_keys': {kept}}})]"
                if is_enough
                else "drop it in such a wrapper"
            )
            raise ConfigError(
                f"In {self.game}, {' and '.join(entry.name for entry in varying)} changes, but is "
                "not made of numbers, so the agent would not see it. Turn it into numbers with a "
                f"gymnasium.ObservationWrapper. If it does not matter, {how}."
            )

    def reopen(self) -> None:
        self.close()
        self._open()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.env.close()

    def prepare_to_render(self) -> None:
        """Makes the task anew, with its render mode. In training that would draw every step."""
        if not self.can_draw:
            raise ConfigError(f"{self.game} cannot draw itself: it has no 'rgb_array' render mode.")
        if self.env.render_mode != "rgb_array" and _takes(type(self.env.unwrapped), "render_mode"):
            self.close()
            self._open(render_mode="rgb_array")

    def render(self) -> np.ndarray:
        # For a task that takes no mode, or a caller who has not prepared it.
        self.env.unwrapped.render_mode = "rgb_array"
        picture: Any = self.env.unwrapped.render() if self.can_draw else None
        if np.ndim(picture) != 3:
            raise ConfigError(f"{self.game} cannot draw itself: it gives no 'rgb_array' picture.")
        return np.asarray(picture, np.uint8)

    def _own_spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        return self.env.observation_space, self.env.action_space

    def _checked(self, observation: Any, last: bool = False) -> np.ndarray:
        self.own_observation, flattener = observation, self.flattener
        if flattener and flattener.left_out and not last:
            flattener.watch(observation)
        try:
            seen = flattener(observation, self.observation_dtype) if flattener else observation
        except TaskError:
            if not last:
                raise
            # Tasks mark their end with states such as -1.
            seen = np.zeros(self.observation_shape, self.observation_dtype)
        is_safe = flattener and flattener.gives_only_codes
        self.latest_observation = seen if is_safe else checks.observation(self, seen, last)
        return self.latest_observation

    def _has_mask(self) -> bool:
        # If the task fails here, training will say so, with the step.
        with contextlib.suppress(Exception), seeding.own_generators(0):
            return masks.given_by(self.env, *self.env.reset(seed=0)) is not None
        return False

    def _read_mask(self, observation: Any, info: Any) -> None:
        try:
            if (mask := masks.given_by(self.env, observation, info)) is None:
                raise TaskError("no action mask", f"Give one at every step. {masks.IGNORE}")
            self.legal = self.task_info.legal(mask)
        except TaskError:
            if not self.game_over:  # Tasks often allow nothing once an episode is over.
                raise

    def _find_reward_shape(self) -> tuple[int, ...]:
        env = self.env
        if not env.has_wrapper_attr("reward_space"):
            return ()
        if all(type(layer) in _KEEP_REWARDS for layer in making.layers(env)[:-1]):
            return tuple(env.get_wrapper_attr("reward_space").shape)
        # A wrapper that weighs the objectives leaves the task's reward_space as it was.
        env.reset(seed=0)
        shape = np.shape(env.step(actions.as_action(env.action_space, self._actions[0]))[1])
        return shape if math.prod(shape) > 1 else ()

    def _open(self, **more: Any) -> None:
        """Each time from the same global generators, so that it is the same task."""
        with seeding.own_generators(0, self._generators):
            self.env, self._is_open = self._make(**more), True

    def _make(self, **more: Any) -> gymnasium.Env:
        # Below the wrappers that `make` adds, which would fail first, and less clearly.
        holder = env = gymnasium.Wrapper(
            making.make(self.game, self._found, (self.options or {}) | more)
        )
        while isinstance(holder.env, _ADDED_BY_MAKE):
            holder = holder.env
        if not _takes(holder.env.reset, "seed"):
            raise ConfigError(f"The game {self.game} has a reset() that takes no seed. {_OLD_GYM}")
        holder.env = _CurrentInterface(holder.env)
        env = making.wrap(env, self.wrappers)
        if self.default_time_limit and not _stated_limit(env):
            self.imposed_limit = self.default_time_limit
            env = gymnasium.wrappers.TimeLimit(env, self.default_time_limit)
        if self.sticky_actions:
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


_KEEP_REWARDS = (
    *(gymnasium.Wrapper, _CurrentInterface, *_ADDED_BY_MAKE),
    gymnasium.wrappers.StickyAction,
)


def _stated_limit(env: gymnasium.Env) -> int | None:
    """On an episode's steps. Ale-py's tasks state theirs in frames, and Minigrid's in max_steps."""
    task = env.unwrapped
    if env.spec and env.spec.max_episode_steps:
        return env.spec.max_episode_steps
    if ale := getattr(task, "ale", None):
        return math.ceil(ale.getInt("max_num_frames_per_episode") / _frames_per_step(env)) or None
    return task.max_steps if type(task).__module__.startswith("minigrid.") else None


def _takes(function: Callable, argument: str) -> bool:
    parameters = signatures.of(function).parameters.values()
    return any(p.name == argument or p.kind == p.VAR_KEYWORD for p in parameters)


def _frames_per_step(env: gymnasium.Env) -> int:
    """Of one of ale-py's own tasks, where (low, high) is a random skip of low to high - 1."""
    skip = env.unwrapped._frameskip
    frames = skip if isinstance(skip, int) else round((skip[0] + skip[1] - 1) / 2)
    return frames * (
        env.get_wrapper_attr("frame_skip") if env.has_wrapper_attr("frame_skip") else 1
    )


@gin.configurable
def default_discount(never_ends: bool = False) -> float:
    """For `gamma`: 1 for a task that ends, so that a return is the rest of the episode's total."""
    return 0.99 if never_ends else 1.0
