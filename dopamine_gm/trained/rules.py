"""A function of the user's, as a policy that plays a task's seeded episodes."""

import contextlib
import dataclasses
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gin
import numpy as np

from dopamine_gm.basics import seeding, signatures
from dopamine_gm.config import gin_tables
from dopamine_gm.environments import Environment, GymnasiumEnvironment, making, spaces
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError, blame_task
from dopamine_gm.trained.policy import Policy
from dopamine_gm.training.rounds import Player, Rounds

Function = Callable[..., Any]
# What `Rule` takes as its task: an id, a class or a function, or a policy whose task it shares.
Task = str | making.Maker | Policy
_TIME_LIMIT = 10_000  # for a task that states none, as in gin_configs/gymnasium


def find(name: str) -> Function:
    """The function that 'module:function' names."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"{name} is neither a run's folder nor a function that can be imported: {error}. Start "
            "in the folder that holds its module, and write it as module:function."
        ) from None
    if not callable(found):
        raise ConfigError(f"{name} is not a function. Name one that gives an action.")
    return found


def name_of(function: Function) -> str:
    return getattr(getattr(function, "func", function), "__name__", "rule").strip("<>")


def takes(function: Function, name: str) -> bool:
    """Whether it has a parameter of that name, after the observation."""
    try:
        return name in list(signatures.of(function).parameters)[1:]
    except ValueError:  # Some built-in functions have no signature.
        return False


class _Limits:
    max_steps_per_episode, clip_rewards = None, False


@dataclasses.dataclass
class Rule:
    """It has those parts of a `Policy` that playing needs.

    `function` takes the task's own observation, and `step` and `mask` if it has such parameters.
    It gives the task's own action.
    """

    function: Function
    source: Task

    iteration = None

    def __post_init__(self) -> None:
        shared = self.source if isinstance(self.source, Policy) else None
        self.method = name_of(self.function)
        self.settings = shared.settings if shared else _Limits()
        self.preference = shared.preference if shared else None
        with self.opened() as pool:
            self.task = pool.example.task_info
        if self.task.reward_shape and self.preference is None:
            raise ConfigError(
                f"{self.task.game} has vector rewards. Give a trained policy as the task, and its "
                "preference will weigh them."
            )

    @contextlib.contextmanager
    def opened(self, width: int = 1) -> Iterator[Pool]:
        """Always one environment, so a function that keeps a memory sees one episode at a time."""
        with contextlib.ExitStack() as opened:
            if isinstance(self.source, Policy):
                pool = opened.enter_context(self.source.opened())
            else:
                pool = Pool([opened.enter_context(contextlib.closing(_made(self.source)))])
            self._environment = pool.example
            yield pool

    def new_player(self) -> Player:
        return _RulePlayer(self.function, self.method, self._environment)

    def reseed(self, player: Player, seed: int, by_lane: Mapping[int, int]) -> None:
        """Only the global generators can be seeded for it."""


class _RulePlayer(Player):
    def __init__(self, function: Function, name: str, environment: Environment) -> None:
        self._function, self._name, self._environment = function, name, environment
        self._extras = [extra for extra in ("step", "mask") if takes(function, extra)]
        table = environment.task_info.action_table
        self._numbers = {tuple(row.ravel().tolist()): index for index, row in enumerate(table)}

    def choose(self, rounds: Rounds) -> list[int]:
        environment, step = self._environment, rounds.lengths[0]
        known = {"step": step, "mask": environment.legal}
        seen = getattr(environment, "own_observation", rounds.observations[0])
        with blame_task(f"{environment.game}'s rule {self._name}, at step {step:,}."):
            action = self._function(seen, **{extra: known[extra] for extra in self._extras})
        space, index = environment.task_info.own_actions, None
        with contextlib.suppress(LookupError, TypeError, ValueError):
            numbers = np.concatenate([entry.pick(action) for entry in spaces.entries(space)], None)
            index = self._numbers[tuple(numbers.tolist())]
        if index is None or not (environment.legal is None or environment.legal[index]):
            remedy = (
                f"Make it give an action in {space}."
                if index is None
                else "That is illegal there. Give it a parameter named mask, and heed that."
            )
            raise ConfigError(f"{self._name} gave {action!r} at step {step:,}. {remedy}")
        return [index]


def _made(task: str | making.Maker) -> Environment:
    game, maker = (task, None) if isinstance(task, str) else (making.name_of(task), task)
    with gin_tables.set_aside(), making.given(maker), seeding.own_generators(0):
        gin.clear_config()
        return GymnasiumEnvironment(
            game, default_time_limit=_TIME_LIMIT, never_ends=False, masks=True
        )
