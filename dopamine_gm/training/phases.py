"""A phase of training or evaluation: what seeds it, which steps teach, and when it ends."""

import array
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.state import Outcomes
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError, check_flag, check_integer
from dopamine_gm.runs.history import Episode
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.rounds import Rounds

PHASES = ("train", "eval")
MAX_EPISODES = 1_000_000
MAX_ENVS = 1024


@dataclasses.dataclass(eq=False, kw_only=True)
class Plan:
    """The settings that shape a phase, as `ResumableRunner` describes them, and Dopamine's own."""

    seed: int = 0
    exact_steps: bool = False
    evaluation_episodes: int | None = None
    num_envs: int = 1
    num_eval_envs: int | None = None

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, 2**32 - 1)
        check_flag("ResumableRunner.exact_steps", self.exact_steps)
        if (count := self.evaluation_episodes) is not None:
            check_integer("ResumableRunner.evaluation_episodes", count, 1, MAX_EPISODES)
        check_integer("ResumableRunner.num_envs", self.num_envs, 1, MAX_ENVS)
        if self.num_eval_envs is not None:
            check_integer("ResumableRunner.num_eval_envs", self.num_eval_envs, 1, MAX_ENVS)
        self.settings = RunnerBindings.from_gin()
        if self.exact_steps and (steps := self.settings.training_steps) % self.num_envs:
            raise ConfigError(
                f"With exact_steps, Runner.training_steps ({steps:,}) must be a multiple of "
                f"ResumableRunner.num_envs ({self.num_envs}). Change one of them."
            )

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that are not Dopamine's way, and bear on scores."""
        stated = {"exact_steps": self.exact_steps, "evaluation_episodes": self.evaluation_episodes}
        stated["num_envs"] = self.num_envs if self.num_envs > 1 else None
        return {name: value for name, value in stated.items() if value}

    def width(self, phase: str) -> int:
        return (phase == "eval" and self.num_eval_envs) or self.num_envs


class Phase(Rounds):
    """Its seed and the actions fix all that happens in it.

    Episodes start only while the budget lasts, and each one that starts is played to its end and
    counts, so that short ones are not favoured. One environment learns until that end, as in
    Dopamine. Several would overshoot many times as far, so they learn only until the budget.
    `exact_steps` stops there too, and drops the episodes under way.
    """

    def __init__(
        self, plan: Plan, iteration: int, name: str, budget: int, pool: Pool, steps_before: int
    ) -> None:
        settings = plan.settings
        super().__init__(pool, settings.max_steps_per_episode, settings.clip_rewards, steps_before)
        self.name, self.budget = name, budget
        self.episodes: list[Episode] = []  # those that have ended, in that order
        self.learned = 0  # the steps that the agent learned from
        self.actions = array.array("i")  # every round's, one after another
        self._trains = name == "train"
        self._exact = self._trains and plan.exact_steps
        self._cuts = self._trains and (plan.exact_steps or self.width > 1)
        self._count = None if self._trains else plan.evaluation_episodes
        self._checksum = 0
        sequence = np.random.SeedSequence([plan.seed, iteration, PHASES.index(name)])
        first, self.agent_seed, *others = sequence.generate_state(1 + self.width).tolist()
        if not self.is_over:
            self.seed(dict(enumerate([first, *others])))

    @property
    def is_over(self) -> bool:
        return not self.playing and not self._room()

    @property
    def learns(self) -> bool:
        """Whether the agent learns from the round to come."""
        return self._trains and not (self._cuts and self.steps >= self.budget)

    @property
    def checksum(self) -> int:
        """Of all that the environments have shown."""
        scores = [*self.scores, *(episode.score for episode in self.episodes)]
        shown = self.observations, np.hstack(scores), self.lengths, self.starts, self.steps
        return zlib.crc32(b"".join(np.array(each).tobytes() for each in shown), self._checksum)

    def begin(self) -> None:
        if (idle := self.idle) and (room := self._room()):
            self.start(idle[:room])
        # What every lane shows in this round, and whether the agent learns from the round.
        self.seen, self.teaches = np.array(self.observations), self.learns
        self._checksum = zlib.crc32(self.seen.data, self._checksum)

    def send(self, actions: Sequence[int]) -> None:
        self.actions.extend(actions)
        super().send(actions)

    def receive(self) -> Outcomes:
        outcomes = super().receive()
        self.episodes += self.ended.values()
        if self.teaches:
            self.learned = self.steps
            if not self.learns:
                # To the agent, each episode under way has timed out.
                self.playing = [] if self._exact else self.playing
                return outcomes._replace(ends=[True] * self.width)
        return outcomes

    def _room(self) -> int:
        """How many more episodes may start now."""
        if self._count:
            return self._count - len(self.episodes) - len(self.playing)
        return self.width if self.steps < self.budget else 0
