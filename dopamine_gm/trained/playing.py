"""Plays a trained policy's seeded episodes: one at a time, or many side by side."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dopamine_gm.basics import seeding
from dopamine_gm.distributions import Distribution
from dopamine_gm.environments.base import Reward
from dopamine_gm.environments.pool import Pool
from dopamine_gm.runs.history import Episode
from dopamine_gm.trained.policy import Policy
from dopamine_gm.trained.rules import Rule
from dopamine_gm.training import rounds


class Step(NamedTuple):
    kind: type[Distribution]
    prediction: list[np.ndarray]  # the parameters of the return of the action taken
    action: int
    reward: Reward
    terminal: bool


class Trial(NamedTuple):
    """An action to take at one step of an episode, whatever the policy would do, if it is legal."""

    time: int
    action: int


class Played(NamedTuple):
    number: int
    episode: Episode
    is_cut_short: bool  # by a limit of ours
    steps: list[Step]


@dataclasses.dataclass
class NumberedEpisodes(rounds.Rounds):
    """Each starts in the next lane to fall idle, with the seeds of its number.

    So the width changes which episodes are played only where the agent's own draws matter, as for
    IQN, or where rounding breaks a tie.
    """

    policy: Policy | Rule
    pool: Pool
    base_seed: int
    wanted: Iterable[int]  # the episodes' numbers
    trials: Mapping[int, Trial] | None = None
    # Called in each round, once its `actions` are chosen.
    on_choice: Callable[[NumberedEpisodes], object] = lambda _: None

    def __post_init__(self) -> None:
        settings = self.policy.settings
        super().__init__(self.pool, settings.max_steps_per_episode, settings.clip_rewards)
        self.player: Any = self.policy.new_player()
        self._waiting = collections.deque(self.wanted)
        self.numbers: dict[int, int] = {}  # of each lane's latest episode

    @property
    def is_over(self) -> bool:
        return not (self.playing or self._waiting)

    def begin(self) -> None:
        seeds = {}
        for lane in self.idle[: len(self._waiting)]:
            self.numbers[lane] = number = self._waiting.popleft()
            # The environment's, the agent's, and that of exploration.
            seeds[lane] = (
                np.random.SeedSequence([self.base_seed, number]).generate_state(3).tolist()
            )
        if seeds:
            self.seed({lane: each[0] for lane, each in seeds.items()})
            agent_seed = seeds[min(seeds)][1]
            self.policy.reseed(self.player, agent_seed, {lane: x[2] for lane, x in seeds.items()})
            seeding.seed_globals(agent_seed)
            self.start(list(seeds))

    def send(self, actions: list[int]) -> None:  # type: ignore[override]
        legal = self.legal if self.trials else None
        for lane in self.playing:
            trial = self.trials and self.trials[self.numbers[lane]]
            if (
                trial
                and trial.time == self.lengths[lane]
                and (legal is None or legal[lane, trial.action])
            ):
                actions[lane] = trial.action
        self.actions = actions
        self.on_choice(self)
        super().send(actions)


def episodes(
    policy: Policy | Rule,
    seed: int,
    width: int,
    numbers: Iterable[int],
    records: bool = False,
    trials: Mapping[int, Trial] | None = None,
) -> Iterator[Played]:
    """Yields each as it ends. Only if it `records` does that have its steps."""
    steps: dict[int, list[Step]] = collections.defaultdict(list)
    with policy.opened(width) as pool, seeding.own_generators(seed % 2**32):
        lanes = NumberedEpisodes(policy, pool, seed, numbers, trials)
        for rewards, _, _, terminals in rounds.play(lanes, lanes.player):
            if records:
                returns = lanes.player.latest.returns
                arrays = [np.asarray(x) for x in returns.parameters.values()]
                for lane, row in zip(lanes.stepped, lanes.player.rows, strict=True):
                    action = lanes.actions[lane]
                    taken = [array[row, action].copy() for array in arrays]
                    steps[lane].append(
                        Step(type(returns), taken, action, rewards[lane], terminals[lane])
                    )
            for lane, episode in lanes.ended.items():
                is_cut_short = lane in lanes.cut_short
                yield Played(lanes.numbers[lane], episode, is_cut_short, steps.pop(lane, []))
