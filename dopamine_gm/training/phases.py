"""What seeds a phase of training or evaluation, and when it ends."""

import dataclasses
from typing import Any

import numpy as np

from dopamine_gm.errors import check_flag, check_integer

PHASES = ("train", "eval")
MAX_EPISODES = 1_000_000


@dataclasses.dataclass
class Phases:
    """By default a phase ends with the first episode that reaches its budget, as in Dopamine.

    An evaluation never cuts an episode: leaving its score out would favour short ones.
    """

    seed: int
    exact_steps: bool = False
    evaluation_episodes: int | None = None

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, 2**32 - 1)
        check_flag("ResumableRunner.exact_steps", self.exact_steps)
        if (count := self.evaluation_episodes) is not None:
            check_integer("ResumableRunner.evaluation_episodes", count, 1, MAX_EPISODES)

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that are not Dopamine's way."""
        return {name: value for name, value in vars(self).items() if value and name != "seed"}

    def seeds(self, iteration: int, phase: str) -> list[int]:
        """The environment's and the agent's."""
        sequence = np.random.SeedSequence([self.seed, iteration, PHASES.index(phase)])
        return sequence.generate_state(2).tolist()

    def is_over(self, phase: str, budget: int, steps: int, episodes: int) -> bool:
        if phase == "eval" and self.evaluation_episodes:
            return episodes >= self.evaluation_episodes
        return steps >= budget

    def steps_left(self, phase: str, budget: int, steps: int) -> int | None:
        """After how many steps the next episode is cut, if it ever is."""
        return budget - steps if self.exact_steps and phase == "train" else None
