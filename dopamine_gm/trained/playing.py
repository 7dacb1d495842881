"""Plays a trained policy's seeded episodes: one at a time, or many side by side."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dopamine_gm import seeding
from dopamine_gm.distributions import Distribution
from dopamine_gm.environments.base import Reward
from dopamine_gm.trained.policy import Policy
from dopamine_gm.training import episodes
from dopamine_gm.training.players import best_actions
from dopamine_gm.training.rounds import Rounds


class Step(NamedTuple):
    prediction: list[np.ndarray]  # the parameters of the return of the action taken
    reward: Reward
    terminal: bool


class Trial(NamedTuple):
    """An action to take at one step of an episode, whatever the policy would do."""

    time: int
    action: int


def seeds_of(seed: int, number: int) -> list[int]:
    """An episode's: the environment's, the agent's, and that of exploration."""
    return np.random.SeedSequence([seed, number]).generate_state(3).tolist()


class Lanes:
    """Plays numbered episodes, each in the next lane to fall idle.

    An episode has the seeds of its number, so the width changes which episodes are played only
    where the agent's own draws matter, as for IQN, or where rounding breaks a tie.

    Attributes:
        kind: that of the predicted returns, once some have been recorded.
        cut_short: the numbers of the episodes that a limit of ours ended, and not the task.
    """

    kind: type[Distribution]

    def __init__(self, policy: Policy, seed: int, width: int, records: bool = False) -> None:
        self._policy, self._seed, self._width, self._records = policy, seed, width, records
        self.cut_short: set[int] = set()
        self._numbers: dict[int, int] = {}
        self._explorers: dict[int, np.random.Generator] = {}
        self._steps: dict[int, list[Step]] = collections.defaultdict(list)
        self._actor = policy.new_actor()
        self._times = np.zeros(width, np.int32)  # since the episode or the life began

    def play(
        self, numbers: Iterable[int], trials: Mapping[int, Trial] | None = None
    ) -> Iterator[tuple[int, episodes.Episode, list[Step]]]:
        """As each ends: its number, its result, and its steps if they are recorded."""
        waiting = iter(numbers)
        with self._policy.opened(self._width) as pool, seeding.own_generators(self._seed % 2**32):
            rounds = Rounds(pool, self._policy.settings)
            self._start(rounds, dict(zip(rounds.idle, waiting, strict=False)))
            while rounds.playing:
                self._play_round(rounds, trials or {})
                self.cut_short.update(self._numbers[lane] for lane in rounds.cut_short)
                for lane, episode in rounds.ended.items():
                    yield self._numbers[lane], episode, self._steps.pop(lane, [])
                if following := dict(zip(rounds.ended, waiting, strict=False)):
                    self._start(rounds, following)

    def _start(self, rounds: Rounds, numbers: dict[int, int]) -> None:
        self._numbers |= numbers
        seeds = {lane: seeds_of(self._seed, number) for lane, number in numbers.items()}
        rounds.seed({lane: each[0] for lane, each in seeds.items()})
        self._explorers |= {lane: np.random.default_rng(each[2]) for lane, each in seeds.items()}
        _, agent_seed, _ = seeds[min(seeds)]
        self._policy.agent.reseed(agent_seed)
        seeding.seed_globals(agent_seed)
        rounds.start(numbers)

    def _play_round(self, rounds: Rounds, trials: Mapping[int, Trial]) -> None:
        policy, lanes = self._policy, rounds.playing
        states = self._actor.see(np.array(rounds.observations), rounds.starts)
        self._times = (self._times + 1) * np.logical_not(rounds.starts)
        times = [self._times] * policy.info.has_clock
        best, returns, rows = best_actions(policy.predict, states, lanes, *times)
        actions = best.tolist()
        for lane in lanes:
            if (rng := self._explorers[lane]).random() < policy.info.epsilon_eval:
                actions[lane] = int(rng.integers(len(policy.action_names)))
            if (trial := trials.get(self._numbers[lane])) and trial.time == rounds.lengths[lane]:
                actions[lane] = trial.action
        rounds.send(actions)
        rewards, _, _, terminals = rounds.receive()
        self._actor.earn(lanes, rewards)
        if self._records:
            self.kind, arrays = type(returns), [np.asarray(x) for x in returns.parameters.values()]
            for lane, row, *outcome in zip(lanes, rows, rewards, terminals, strict=True):
                prediction = [array[row, actions[lane]].copy() for array in arrays]
                self._steps[lane].append(Step(prediction, *outcome))


class Recorder:
    """Plays one episode as an evaluation phase would, with `epsilon_eval`, and remembers it."""

    def __init__(
        self, policy: Policy, seed: int, on_action: Callable[[int], None] | None = None
    ) -> None:
        self.rewards: list[Reward] = []
        self.terminals: list[bool] = []
        self._policy, self._on_action = policy, on_action
        self._seed = seed

    def play(self, number: int, max_steps: int | None = None) -> episodes.Episode:
        """The episode depends on the seed and its `number` alone."""
        policy = self._policy
        seeds = seeds_of(self._seed, number)
        policy.environment.seed(seeds[0])
        policy.reseed(*seeds[1:])
        self.rewards, self.terminals = [], []
        with seeding.own_generators(seeds[1]):
            return episodes.play(self, policy.environment, policy.settings, cut_after=max_steps)

    def begin_episode(self, observation: np.ndarray) -> int:
        self._policy.reset()
        return self._act(observation)

    def step(self, reward: Reward, observation: np.ndarray) -> int:
        self.end_episode(reward, False, observation)
        return self._act(observation, reward)

    def end_episode(self, reward: Reward, terminal: bool, observation: np.ndarray) -> None:
        self.rewards.append(reward)
        self.terminals.append(terminal)

    def _act(self, observation: np.ndarray, reward: Reward | None = None) -> int:
        action = self._policy.choose(observation, self._policy.info.epsilon_eval, reward)
        if self._on_action:
            self._on_action(action)
        return action
