"""An iteration's two phases, which can be saved after any round and taken up again."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.state import Outcomes
from dopamine_gm.agents import Agent
from dopamine_gm.basics import seeding
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.environments import Environment
from dopamine_gm.errors import is_from_task
from dopamine_gm.runs.history import Episode
from dopamine_gm.training import factory, rounds
from dopamine_gm.training.phases import PHASES, Phase, Plan
from dopamine_gm.training.players import AgentPlayer, Evaluator

_ACTIONS = "phase/actions"


class IterationFactory:
    """Holds a run's players and its copies of the environment. Close it to close those."""

    def __init__(self, plan: Plan, environment: Environment, agent: Agent, repeats: bool) -> None:
        self.plan, self.pools = plan, {}
        self.players = {"train": AgentPlayer(agent), "eval": AgentPlayer(agent)}
        if plan.width("eval") > 1:
            self.players["eval"] = Evaluator(agent, environment.task_info)
        with contextlib.ExitStack() as opened:
            for width in set(map(plan.width, PHASES)):
                pool = factory.open_pool(environment, plan.settings, plan.seed, width, repeats)
                self.pools[width] = opened.enter_context(contextlib.closing(pool))
            self.close = opened.pop_all().close

    def make(self, number: int, steps_before: int, budget: Sequence[int]) -> "Iteration":
        def new_phase(name: str, steps: int) -> Phase:
            pool, before = self.pools[self.plan.width(name)], steps_before * (name == "train")
            return Phase(self.plan, number, name, steps, pool, before)

        return Iteration(budget, new_phase, self.players)


@dataclasses.dataclass
class Iteration:
    """No environment is ever stored: a phase is seeded, so its actions bring them back."""

    budget: Sequence[int]  # the steps of training and of evaluation
    new_phase: Callable[[str, int], Phase]  # from a phase's name and budget
    players: Mapping[str, AgentPlayer]  # for each phase

    def __post_init__(self) -> None:
        self.episodes: dict[str, Sequence[Episode]] = {}  # of each phase that is over
        self.seconds = dict.fromkeys(PHASES, 0.0)  # without saves and restarts
        self.steps = 0  # those learned from, once training is over
        self._phase: Phase | None = None
        self._generators: Any = None

    @property
    def is_over(self) -> bool:
        return len(self.episodes) == len(PHASES)

    @property
    def phase(self) -> Phase:
        """The one under way, or else the next, which this begins."""
        if self._phase is None:
            index = len(self.episodes)
            self._phase = self.new_phase(PHASES[index], self.budget[index])
            self.players[self._phase.name].begin(self._phase)
        return self._phase

    def play_phase(self) -> Generator[Outcomes, None, None]:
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
        self.steps += phase.learned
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
        }
        return facts, arrays | {_ACTIONS: np.reshape(phase.actions, (-1, phase.width))}

    def restore(
        self, facts: Mapping[str, Any], read: Reader, after_round: Callable[[], None]
    ) -> bool:
        """Steps the environments through their actions. False if they then stand elsewhere."""
        self.budget, self.seconds, self.steps = facts["budget"], facts["seconds"], facts["steps"]
        self.episodes = {
            name: [Episode(*episode) for episode in episodes]
            for name, episodes in facts["episodes"].items()
        }
        phase, self._generators = self.phase, facts["generators"]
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
        if shared or phase.checksum != facts["checksum"]:
            return False
        self.players[phase.name].restore(read)
        return True


def _retrace(phase: Phase, actions: np.ndarray, after_round: Callable[[], None]) -> bool:
    """False if a task that does not repeat has ended the phase early, or refused an action."""
    try:
        script = rounds.Player(row.tolist() for row in actions)
        for _ in itertools.islice(rounds.play(phase, script), len(actions)):
            after_round()
    except Exception as error:
        if is_from_task(error):
            return False
        raise
    return len(phase.actions) == actions.size
