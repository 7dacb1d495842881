"""A phase of training or evaluation: what seeds it, and when it ends."""

import array
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.state import Outcomes
from dopamine_gm.environments.pool import AUTO_ENVS, AUTO_EVAL_ENVS, Pool
from dopamine_gm.errors import ConfigError, check_flag, check_integer
from dopamine_gm.runs.history import Episode
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.rounds import Rounds
from dopamine_gm.training.staggering import Stagger
from dopamine_gm.training.unfinished import Unfinished

PHASES = ("train", "eval")
MAX_EPISODES = 1_000_000
MAX_ENVS = 1024


@dataclasses.dataclass(eq=False, kw_only=True)
class Plan:
    """The settings that shape a phase, as `ResumableRunner` describes them, and Dopamine's own."""

    seed: int = 0
    exact_steps: bool = False
    evaluation_episodes: int | None = None
    num_envs: Any = 1
    num_eval_envs: int | None = None
    staggers: bool | None = None

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, 2**32 - 1)
        check_flag("ResumableRunner.exact_steps", self.exact_steps)
        if self.staggers is not None:
            check_flag("ResumableRunner.staggers", self.staggers)
        if (count := self.evaluation_episodes) is not None:
            check_integer("ResumableRunner.evaluation_episodes", count, 1, MAX_EPISODES)
        self._is_auto = self.num_envs == "auto"
        if self._is_auto:
            self.num_envs, self.num_eval_envs = AUTO_ENVS, self.num_eval_envs or AUTO_EVAL_ENVS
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
    """Its seed, the episodes that it takes over and the actions fix all that happens in it.

    Episodes start only while the budget lasts, and each one that starts is played to its end and
    counts, so that short ones are not favoured. Several environments would overshoot the budget
    many times as far as one, so their training stops on it, as it does with `exact_steps`. The
    episodes under way then run on in the next iteration if it `runs_on`, or else are dropped.
    """

    def __init__(
        self, plan: Plan, iteration: int, name: str, budget: int, pool: Pool, steps_before: int
    ) -> None:
        settings = plan.settings
        super().__init__(pool, settings.max_steps_per_episode, settings.clip_rewards, steps_before)
        self.name, self.budget, self.trains, self.runs_on = name, budget, name == "train", False
        self.episodes: list[Episode] = []  # those that have ended, in that order
        self.actions = array.array("i")  # every round's, one after another
        self._stops = self.trains and (plan.exact_steps or self.width > 1)
        self._count = None if self.trains else plan.evaluation_episodes
        self._stagger = Stagger(self.width) if self.trains and plan.staggers else None
        self._checksum = 0
        sequence = np.random.SeedSequence([plan.seed, iteration, PHASES.index(name)])
        first, self.agent_seed, *others = sequence.generate_state(1 + self.width).tolist()
        # A lane takes its seed with its first new episode.
        self._unused_seeds = dict(enumerate([first, *others]))
        # Each lane's latest seed and the round of that, and the actions of rounds before 0.
        self._seeds, self._seeded_at = np.zeros((2, self.width), np.int64)
        self._earlier_actions = np.zeros((0, self.width), np.int32)

    @property
    def is_over(self) -> bool:
        return not self._room() and (self._stops or not self.playing)

    @property
    def checksum(self) -> int:
        """Of all that the environments have shown."""
        scores = [*self.scores, *(episode.score for episode in self.episodes)]
        shown = self.observations, np.hstack(scores), self.lengths, self.starts, self.steps
        return zlib.crc32(b"".join(np.array(each).tobytes() for each in shown), self._checksum)

    def take_over(self, lanes: Rounds, unfinished: Unfinished) -> None:
        """Goes on with the episodes that `lanes` are playing, on the same environments."""
        self.playing, self.observations = list(lanes.playing), list(lanes.observations)
        self.starts, self.lengths = list(lanes.starts), list(lanes.lengths)
        self.scores = list(lanes.scores)
        self._seeds, self._seeded_at = unfinished.seeds.copy(), -unfinished.ages
        self._earlier_actions = unfinished.actions

    def unfinished(self) -> Unfinished:
        own = np.array(self.actions, np.int32).reshape(-1, self.width)
        actions = np.concatenate([self._earlier_actions, own])
        return Unfinished.of(self, self._seeds, len(own) - self._seeded_at, actions)

    def begin(self) -> None:
        if (idle := self.idle) and (room := self._room()):
            self._seed_new(idle[:room])
            self.start(idle[:room])
        self.seen = np.array(self.observations)  # what every lane shows in this round
        self._checksum = zlib.crc32(self.seen.data, self._checksum)

    def send(self, actions: Sequence[int]) -> None:
        self.actions.extend(actions)
        super().send(actions)

    def receive(self) -> Outcomes:
        outcomes = super().receive()
        self.episodes += self.ended.values()
        if self._stops and not self.runs_on and self.is_over:
            return outcomes._replace(ends=[True] * self.width)  # To the agent, they time out.
        if self._stagger and (cut := self._stagger.due(self.ended, self.lengths)):
            self._abandon(cut)
            return outcomes._replace(ends=[end or x in cut for x, end in enumerate(outcomes.ends)])
        return outcomes

    def _abandon(self, lanes: Sequence[int]) -> None:
        """Their episodes get no score. A new seed leaves each out of its lane's trail."""
        self.playing = [lane for lane in self.playing if lane not in lanes]
        for lane in lanes:
            seeds = np.random.SeedSequence(self._seeds[lane]).generate_state(1)
            self._unused_seeds[lane] = int(seeds[0])

    def _seed_new(self, lanes: Sequence[int]) -> None:
        if seeds := {x: self._unused_seeds.pop(x) for x in lanes if x in self._unused_seeds}:
            self.seed(seeds)
            self._seeds[list(seeds)] = list(seeds.values())
            self._seeded_at[list(seeds)] = len(self.actions) // self.width

    def _room(self) -> int:
        """How many more episodes may start now."""
        if self._count:
            return self._count - len(self.episodes) - len(self.playing)
        return self.width if self.steps < self.budget else 0
