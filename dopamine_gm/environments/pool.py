"""Several copies of one environment, each known by its lane: a number from 0."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm.basics.seeding import LaneGenerators
from dopamine_gm.environments import checks
from dopamine_gm.environments.base import Environment, Reward

AUTO_ENVS, AUTO_EVAL_ENVS = 16, 4  # the widths that `num_envs = 'auto'` stands for
# An observation, a reward, whether that is terminal, and whether a reset is due.
Result = tuple[np.ndarray, Reward, bool, bool]


class Pool:
    """Steps its environments in this process, as their results are read.

    Each call gives checked results in the order of its lanes. Read them all before the next call.
    """

    def __init__(self, environments: Sequence[Environment]) -> None:
        self._environments = environments
        self.example, self.width = environments[0], len(environments)
        self._is_checked = self.example.checks_itself

    def seed(self, seeds: Mapping[int, int]) -> Iterator[None]:
        for lane, seed in seeds.items():
            self._environments[lane].seed(seed)
            yield

    def reset(self, lanes: Mapping[int, None]) -> Iterator[np.ndarray]:
        for lane in lanes:
            environment = self._environments[lane]
            seen = environment.reset()
            yield seen if self._is_checked else checks.observation(environment, seen)

    def step(self, actions: Mapping[int, int]) -> Iterator[Result]:
        for lane, action in actions.items():
            environment = self._environments[lane]
            observation, reward, terminal, _ = environment.step(environment.action_of(action))
            is_over = environment.game_over
            if not self._is_checked:
                observation = checks.observation(environment, observation, terminal and is_over)
                reward = checks.reward(environment, reward)
            yield observation, reward, terminal, is_over

    def legal(self) -> np.ndarray:
        """For a task with masks, the actions that each lane allows now: [N, actions] of bool."""
        return np.array([environment.legal for environment in self._environments])

    def close(self) -> None:
        """Closes the copies that were made for it. The first is its caller's."""
        for environment in self._environments[1:]:
            environment.close()


class SeparatedPool(Pool):
    """For a task that draws from the global generators. Each copy is given its own."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        super().__init__(environments)
        self._generators = [LaneGenerators(lane) for lane in range(self.width)]

    def seed(self, seeds: Mapping[int, int]) -> Iterator[None]:
        for lane, seed in seeds.items():
            self._generators[lane] = LaneGenerators(seed)
        return self._separated(seeds, super().seed(seeds))

    def reset(self, lanes: Mapping[int, None]) -> Iterator[np.ndarray]:
        return self._separated(lanes, super().reset(lanes))

    def step(self, actions: Mapping[int, int]) -> Iterator[Result]:
        return self._separated(actions, super().step(actions))

    def _separated(self, lanes: Iterable[int], results: Iterator[Any]) -> Iterator[Any]:
        for lane in lanes:
            with self._generators[lane]:
                result = next(results)
            yield result
