"""An iteration's two phases, which can be saved after any round and taken up again."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm import seeding
from dopamine_gm.agents.interface import Outcomes
from dopamine_gm.agents.state import Arrays, Reader
from dopamine_gm.errors import is_from_task
from dopamine_gm.runs.history import Episode
from dopamine_gm.training.phases import PHASES, Phase
from dopamine_gm.training.players import AgentPlayer

_ACTIONS = "phase/actions"


class Iteration:
    """No environment is ever stored: a phase is seeded, so its actions bring them back.

    Args:
        budget: the steps of training and of evaluation.
        new_phase: from a phase's name and budget.
        players: for each phase.

    Attributes:
        episodes: those of each phase that is over.
        seconds: each phase's, without saves and restarts.
        steps: those learned from, once training is over.
    """

    def __init__(
        self,
        budget: Sequence[int],
        new_phase: Callable[[str, int], Phase],
        players: Mapping[str, AgentPlayer],
    ) -> None:
        self.budget = budget
        self.episodes: dict[str, Sequence[Episode]] = {}
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.steps = 0
        self._new_phase, self._players = new_phase, players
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
            self._phase = self._new_phase(PHASES[index], self.budget[index])
            self._players[self._phase.name].begin(self._phase)
        return self._phase

    def play_phase(self, after_round: Callable[[Phase, Outcomes], None]) -> None:
        """Plays it to its end. `after_round` may call `state`."""
        phase = self.phase
        player = self._players[phase.name]
        with seeding.own_generators(phase.agent_seed, self._generators), player.playing(phase):
            while not phase.is_over:
                started = time.perf_counter()
                outcomes = player.play_round(phase)
                self.seconds[phase.name] += time.perf_counter() - started
                after_round(phase, outcomes)
        self.episodes[phase.name] = phase.episodes
        self.steps += phase.learned
        self._phase = self._generators = None

    def state(self) -> tuple[dict[str, Any], Arrays] | None:
        """Plain data and arrays, or None for an agent that cannot stop inside a phase."""
        phase = self.phase
        if (arrays := self._players[phase.name].state()) is None:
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
        self._players[phase.name].restore(read)
        return True


def _retrace(phase: Phase, actions: np.ndarray, after_round: Callable[[], None]) -> bool:
    """False if a task that does not repeat has ended the phase early, or refused an action."""
    try:
        for each in actions:
            if phase.is_over:
                return False
            phase.begin_round()
            phase.send(each.tolist())
            phase.receive()
            after_round()
    except Exception as error:
        if is_from_task(error):
            return False
        raise
    return True
