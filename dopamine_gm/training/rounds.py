"""Episodes played side by side. In a round, each environment that is playing takes one step."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from dopamine_gm.agents.interface import Outcomes
from dopamine_gm.environments.base import Reward
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import RunError, TaskError, blame_task
from dopamine_gm.runs.history import Episode
from dopamine_gm.training.bindings import RunnerBindings


class Rounds:
    """Applies Dopamine's rules: time limits, clipped rewards, and a lost life as a new start.

    Attributes:
        playing: the lanes with an episode under way, in order.
        observations: each lane's latest.
        starts: whether that is the first of an episode or of a life.
        stepped: the lanes that played in the latest round.
        ended: the episodes that it ended, by lane.
        cut_short: the lanes of those that a limit of ours ended, and not the task.
        steps: the single steps taken so far.
    """

    def __init__(self, pool: Pool, settings: RunnerBindings, steps_before: int = 0) -> None:
        self.width, example = pool.width, pool.example
        self.playing: list[int] = []
        blank = np.zeros(example.observation_shape, example.observation_dtype)
        self.observations, self.starts = [blank] * self.width, [False] * self.width
        self.lengths = [0] * self.width
        self.scores: list[Reward] = [0.0] * self.width
        self.stepped: list[int] = []
        self.ended: dict[int, Episode] = {}
        self.cut_short: list[int] = []
        self.steps = 0
        self._pool, self._settings, self._steps_before = pool, settings, steps_before

    @property
    def idle(self) -> list[int]:
        is_full = len(self.playing) == self.width
        return [] if is_full else sorted(set(range(self.width)).difference(self.playing))

    def seed(self, seeds: Mapping[int, int]) -> None:
        with self._blamed(self.steps):
            list(self._pool.seed(seeds))

    def start(self, lanes: Iterable[int]) -> None:
        """Begins an episode in each of these idle lanes."""
        chosen = dict.fromkeys(lanes)
        with self._blamed(self.steps):
            for lane, observation in zip(chosen, self._pool.reset(chosen), strict=True):
                self.observations[lane], self.starts[lane] = observation, True
                self.lengths[lane], self.scores[lane] = 0, 0.0
        self.playing = sorted([*self.playing, *chosen])

    def send(self, actions: Sequence[int]) -> None:
        """Takes one for every lane. Emulators in other processes start on them at once."""
        self._results = self._pool.step({lane: actions[lane] for lane in self.playing})

    def receive(self) -> Outcomes:
        """What the actions led to, for the lanes that were playing."""
        try:
            results = []
            for result in self._results:
                results.append(result)
        except Exception:
            with self._blamed(self.steps + len(results) + 1):
                raise
        observations, rewards, terminals, _ = zip(*results, strict=True)
        limit, lanes = self._settings.max_steps_per_episode, self.playing
        self.stepped, self.ended, self.cut_short = lanes, {}, []
        for lane, (observation, reward, terminal, is_over) in zip(lanes, results, strict=True):
            self.observations[lane], self.starts[lane] = observation, terminal
            self.lengths[lane] += 1
            self.scores[lane] = self.scores[lane] + reward
            if is_over or self.lengths[lane] == limit:
                self.ended[lane] = Episode(self.lengths[lane], self.scores[lane])
                is_imposed = self.lengths[lane] == self._pool.example.imposed_limit and not terminal
                self.cut_short += [lane] * (is_imposed or not is_over)
        self.steps += len(lanes)
        ends = terminals
        if self.ended:
            ends = tuple(self.starts[lane] or lane in self.ended for lane in lanes)
            self.starts = [each and lane not in self.ended for lane, each in enumerate(self.starts)]
            self.playing = [lane for lane in lanes if lane not in self.ended]
        if self._settings.clip_rewards:
            rewards = tuple(np.minimum(np.maximum(rewards, -1.0), 1.0))
        return Outcomes(rewards, observations, ends, terminals)

    @contextlib.contextmanager
    def _blamed(self, step: int) -> Iterator[None]:
        game, step = self._pool.example.game, self._steps_before + step
        try:
            with blame_task(f"{game}, at step {step:,}."):
                yield
        except TaskError as error:
            what, remedy = error.args
            raise RunError(f"{game} gave {what} at step {step:,}. {remedy}") from None
