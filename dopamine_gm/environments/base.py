"""What the runner needs from an environment."""

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np

from dopamine_gm.basics import games
from dopamine_gm.environments.info import TaskInfo
from dopamine_gm.errors import ConfigError, suggest

Reward = float | np.ndarray
Step = tuple[np.ndarray, Reward, bool, dict[str, Any]]


class Environment(abc.ABC):
    """Dopamine's interface, which can also be seeded.

    `step` gives (observation, reward, terminal, info), and `game_over` says that a reset is due.
    So a time-out is `game_over` without `terminal`, and a lost life is the reverse.
    """

    suite: str
    game: str
    action_names: list[str]
    observation_shape: tuple[int, ...]
    observation_dtype: Any = np.uint8
    reward_shape: tuple[int, ...] = ()
    frames_per_step = 1
    steps_per_second = 15  # of a video
    game_over = False
    can_draw = True
    imposed_limit: int | None = None  # of ours, on the steps of an episode
    # False makes every end of an episode a real one, and has agents see the step that they are at.
    # Otherwise a time-out is no end. True also says that no undiscounted return is finite.
    never_ends: bool | None = None
    # [actions] of bool: those that it allows after the latest `reset` or `step`, if it has masks.
    legal: np.ndarray | None = None
    checks_itself = False  # whether what `reset` and `step` give has been through `checks`
    # True for a game that is known to depend on its seed and the actions alone.
    always_repeats = False
    draws_globally = False  # whether it has been seen to use NumPy's or Python's global generator
    # The user's own code that makes the task, by which a run tells it from others of its name.
    maker: Any = None
    # A wrapper whose running statistics no checkpoint holds, if the task has one.
    unsaved_wrapper: str | None = None
    notes: Sequence[str] = ()  # what a user should hear when training starts
    evaluation_width = 1  # how many copies `evaluate` plays at once, unless it is told
    # Makes a copy without gin, for another process. None keeps all copies in this one.
    recipe: Callable[[], Environment] | None = None
    # The settings that decide whether two runs' scores can be compared.
    protocol: dict[str, Any]

    @property
    def action_space(self) -> gymnasium.spaces.Discrete:
        return gymnasium.spaces.Discrete(len(self.action_names))

    @functools.cached_property
    def task_info(self) -> TaskInfo:
        """All that an agent or a policy may know of it."""
        return TaskInfo(
            *(self.game, tuple(self.observation_shape), self.observation_dtype, self.reward_shape),
            *(self.action_names, *self._own_spaces(), self.evaluation_width),
            sees_step=self.never_ends is False,
            has_mask=self.legal is not None,
        )

    @property
    def simulator(self) -> object:
        """What holds its state, and so must not be shared by two environments."""
        return self

    def action_of(self, index: int) -> Any:
        """What `step` takes for the agent's action of that number."""
        return index

    @abc.abstractmethod
    def seed(self, seed: int) -> None:
        """Makes all that follows depend on `seed` and the actions alone."""

    @abc.abstractmethod
    def reset(self) -> np.ndarray: ...

    @abc.abstractmethod
    def step(self, action: Any) -> Step: ...

    def check_trainable(self) -> None:  # noqa: B027
        """Refuses a new run that would come out wrong, judging by the steps played so far."""

    def reopen(self) -> None:  # noqa: B027
        """Starts again as a new copy would, if it can."""

    def close(self) -> None:  # noqa: B027
        """Frees what the task holds. Its shapes and names stay."""

    def prepare_to_render(self) -> None:  # noqa: B027
        """Called once, before the episodes that will be drawn."""

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """An RGB picture, [height, width, 3] of uint8."""

    def _own_spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        """Those of its observations and its actions, before any flattening or numbering."""
        return gymnasium.spaces.Box(0, 1, self.observation_shape), self.action_space


def find_rom(game: object, roms: Iterable[str], suite: str) -> str:
    by_key = {games.key(rom): rom for rom in roms}
    if games.key(str(game)) not in by_key:
        titles = [games.title(rom) for rom in by_key.values()]
        raise ConfigError(
            f"There is no {suite} game {game!r}. {suggest(games.key(str(game)), titles)}"
        )
    return by_key[games.key(str(game))]
