"""An iteration's two phases, which can be saved after any round and taken up again."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.state import Outcomes
from dopamine_gm.agents import Agent
from dopamine_gm.basics import seeding
from dopamine_gm.basics.arrays import Arrays, Reader, reader_of
from dopamine_gm.environments import Environment
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import is_from_task
from dopamine_gm.runs.history import Episode
from dopamine_gm.training import factory, rounds
from dopamine_gm.training.phases import PHASES, Phase, Plan
from dopamine_gm.training.players import AgentPlayer, Evaluator
from dopamine_gm.training.rounds import Rounds
from dopamine_gm.training.unfinished import Unfinished

_ACTIONS = "phase/actions"


class IterationFactory:
    """Holds a run's players and its copies of the environment. Close it to close those.

    With several environments it also holds their unfinished episodes, between two iterations.
    """

    def __init__(self, plan: Plan, environment: Environment, agent: Agent, repeats: bool) -> None:
        self.plan, task = plan, environment.task_info
        self._trainer = AgentPlayer(agent, task)
        is_wide = max(map(plan.width, PHASES)) > 1
        self.players = {
            "train": self._trainer,
            "eval": (Evaluator if is_wide else AgentPlayer)(agent, task),
        }
        # A checkpoint cannot hold an episode under way without the agent's part of it.
        self.runs_on = plan.num_envs > 1 and agent.state_in_phase() is not None
        self._left: tuple[Rounds, Unfinished] | None = None
        self._environment, self._repeats = environment, repeats
        with contextlib.ExitStack() as self._opened:
            self.training_pool = self._open_pool(environment, plan.num_envs)
            if plan.settings.evaluation_steps or plan.evaluation_episodes:
                _ = self._evaluation_pool  # Any error in that then comes before training.
            self._opened = self._opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def make(self, number: int, steps_before: int, budget: Sequence[int]) -> Iteration:
        return Iteration(self, number, steps_before, budget)

    def new_phase(self, number: int, name: str, budget: int, steps_before: int) -> Phase:
        evaluates = name == "eval" and (budget or self.plan.evaluation_episodes)
        pool = self._evaluation_pool if evaluates else self.training_pool
        phase = Phase(self.plan, number, name, budget, pool, steps_before * (name == "train"))
        phase.runs_on = self.runs_on and phase.trains
        if phase.runs_on and self._left:
            phase.take_over(*self._left)
        return phase

    def end_phase(self, phase: Phase) -> None:
        if phase.trains:
            self._left = (phase, phase.unfinished()) if phase.runs_on else None

    def unfinished(self) -> Arrays:
        """The environments' part of the episodes that the latest whole phase of training left."""
        return self._left[1].state() if self._left else {}

    def state(self) -> Arrays:
        """What a checkpoint between two iterations needs, for their episodes to run on."""
        return self.unfinished() | (self._trainer.state() or {}) if self._left else {}

    def restore(self, stored: Arrays, after_round: Callable[[], None]) -> bool:
        """Takes back `state`. If the task does not repeat itself, its episodes are abandoned."""
        self._left = None
        if not stored:
            return True
        self._trainer.restore(read := reader_of(stored))
        if not self.retrace(unfinished := Unfinished.read(read), after_round):
            self._trainer.abandon(unfinished)
        return self._left is not None

    def retrace(self, unfinished: Unfinished | None, after_round: Callable[[], None]) -> bool:
        """Brings the environments back to where those episodes stood, if they repeat themselves."""
        self._left = None
        if unfinished is None:
            return True
        lanes = Rounds(self.training_pool, self.plan.settings.max_steps_per_episode)
        with seeding.own_generators(self.plan.seed), _unless_the_task_fails():
            if unfinished.retrace(lanes, after_round):
                self._left = lanes, unfinished
        return self._left is not None

    @functools.cached_property
    def _evaluation_pool(self) -> Pool:
        """It shares no environment whose episode runs on."""
        first, plan = self._environment, self.plan
        if plan.num_envs == plan.width("eval") == 1:
            return self.training_pool
        if plan.num_envs > 1:
            seed = plan.seed + plan.num_envs * (not self._repeats)
            first = factory.create_environment(plan.settings, seed)
            self._opened.callback(first.close)
        return self._open_pool(first, plan.width("eval"))

    def _open_pool(self, first: Environment, width: int) -> Pool:
        pool = factory.open_pool(first, self.plan.settings, self.plan.seed, width, self._repeats)
        return self._opened.enter_context(contextlib.closing(pool))


@dataclasses.dataclass
class Iteration:
    """No environment is ever stored: a phase is seeded, so its actions bring them back."""

    source: IterationFactory
    number: int
    steps_before: int
    budget: Sequence[int]  # the steps of training and of evaluation

    def __post_init__(self) -> None:
        self.episodes: dict[str, Sequence[Episode]] = {}  # of each phase that is over
        self.seconds = dict.fromkeys(PHASES, 0.0)  # without saves and restarts
        self.steps = 0  # those learned from, once training is over
        self._phase: Phase | None = None
        self._generators: Any = None
        self.players = self.source.players

    @property
    def is_over(self) -> bool:
        return len(self.episodes) == len(PHASES)

    @property
    def phase(self) -> Phase:
        """The one under way, or else the next, which this begins."""
        if self._phase is None:
            index = len(self.episodes)
            self._phase = self.source.new_phase(
                self.number, PHASES[index], self.budget[index], self.steps_before
            )
            self.players[self._phase.name].begin(self._phase)
        return self._phase

    def play_phase(self) -> Generator[Outcomes]:
        """Plays it to its end, and yields after each round, when `state` may be called."""
        phase = self.phase
        player = self.players[phase.name]
        with seeding.own_generators(phase.agent_seed, self._generators), player.playing(phase):
            started = time.perf_counter()
            for outcomes in rounds.play(phase, player):
                self.seconds[phase.name] += time.perf_counter() - started
                yield outcomes
                started = time.perf_counter()
        self.episodes[phase.name] = phase.episodes
        self.steps += phase.steps * phase.trains
        self.source.end_phase(phase)
        self._phase = self._generators = None

    def state(self) -> tuple[dict[str, Any], Arrays] | None:
        """Plain data and arrays, or None for an agent that cannot stop inside a phase."""
        phase = self.phase
        if (arrays := self.players[phase.name].state()) is None:
            return None
        facts = {
            "budget": self.budget,
            "episodes": {
                name: [(length, np.asarray(score).tolist()) for length, score in episodes]
                for name, episodes in self.episodes.items()
            },
            "seconds": self.seconds,
            "steps": self.steps,
            "checksum": phase.checksum,
            "generators": seeding.global_state(),
            "runs_on": phase.runs_on,
            "takes_over": bool(unfinished := self.source.unfinished()),
        }
        return facts, arrays | unfinished | {_ACTIONS: np.reshape(phase.actions, (-1, phase.width))}

    def restore(
        self, facts: Mapping[str, Any], read: Reader, after_round: Callable[[], None]
    ) -> bool:
        """Steps the environments through their actions. False if they then stand elsewhere."""
        self.budget, self.seconds, self.steps = facts["budget"], facts["seconds"], facts["steps"]
        self.episodes = {
            name: [Episode(*episode) for episode in episodes]
            for name, episodes in facts["episodes"].items()
        }
        if not self.source.retrace(
            Unfinished.read(read) if facts["takes_over"] else None, after_round
        ):
            return False
        phase, self._generators = self.phase, facts["generators"]
        phase.runs_on = facts["runs_on"]
        with seeding.own_generators(phase.agent_seed):
            untouched = seeding.global_state()
            if not _retrace(phase, read(_ACTIONS), after_round):
                return False
            # A task that shares a global generator with the agent has now drawn other numbers.
            shared = any(
                now not in (before, stored)
                for now, before, stored in zip(
                    seeding.global_state(), untouched, self._generators, strict=True
                )
            )
        if shared or facts["checksum"] not in (None, phase.checksum):
            return False
        self.players[phase.name].restore(read)
        return True


def _retrace(phase: Phase, actions: np.ndarray, after_round: Callable[[], None]) -> bool:
    """False if a task that does not repeat has ended the phase early, or refused an action."""
    with _unless_the_task_fails():
        script = rounds.Player(row.tolist() for row in actions)
        for _ in itertools.islice(rounds.play(phase, script), len(actions)):
            after_round()
        return len(phase.actions) == actions.size
    return False


@contextlib.contextmanager
def _unless_the_task_fails() -> Iterator[None]:
    """A task that does not repeat may refuse an action that it took before."""
    try:
        yield
    except Exception as error:
        if not is_from_task(error):
            raise
