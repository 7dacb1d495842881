"""The one loop that plays episodes. In a round, each environment that is playing takes one step."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.state import Outcomes
from dopamine_gm.environments.base import Reward
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import RunError, TaskError, blame_task
from dopamine_gm.runs.history import Episode


class Player:
    """Chooses the actions. This one takes them from a script, with a row for each round."""

    def __init__(self, script: Iterable[Sequence[int]] = ()) -> None:
        self._script = iter(script)

    def choose(self, rounds: Any) -> Sequence[int]:
        """An action for every lane."""
        return next(self._script)

    def meanwhile(self, rounds: Any) -> None:
        """Called while the environments work on those actions."""

    def observe(self, rounds: Any, outcomes: Outcomes) -> None: ...


def play(rounds: Rounds, player: Player) -> Iterator[Outcomes]:
    """Yields after each round, for whoever watches."""
    while not rounds.is_over:
        rounds.begin()
        rounds.send(player.choose(rounds))
        player.meanwhile(rounds)
        outcomes = rounds.receive()
        player.observe(rounds, outcomes)
        yield outcomes


class Rounds:
    """Applies Dopamine's rules: time limits, clipped rewards, and a lost life as a new start.

    Episodes follow one another without end. A subclass decides otherwise, in `is_over` and `begin`.
    """

    def __init__(
        self, pool: Pool, limit: int | None, clips: bool = False, steps_before: int = 0
    ) -> None:
        self.width, example = pool.width, pool.example
        self.playing: list[int] = []  # the lanes with an episode under way, in order
        blank = np.zeros(example.observation_shape, example.observation_dtype)
        self.observations = [blank] * self.width  # each lane's latest
        self.starts = [False] * self.width  # whether that is the first of an episode or of a life
        self.lengths = [0] * self.width
        self.scores: list[Reward] = [0.0] * self.width
        self.stepped: list[int] = []  # the lanes that played in the latest round
        self.ended: dict[int, Episode] = {}  # the episodes that it ended, by lane
        self.cut_short: list[int] = []  # the lanes of those that a limit of ours ended
        self.steps = 0  # the single steps taken so far
        self._pool, self._limit, self._clips, self._steps_before = pool, limit, clips, steps_before
        self._nothing = np.zeros(example.reward_shape) if example.reward_shape else 0.0

    @property
    def is_over(self) -> bool:
        return False

    @property
    def legal(self) -> np.ndarray | None:
        """[N, actions] of bool: those that each lane allows now. None if the task has no masks."""
        return None if self._pool.example.legal is None else self._pool.legal()

    @property
    def idle(self) -> list[int]:
        is_full = len(self.playing) == self.width
        return [] if is_full else sorted(set(range(self.width)).difference(self.playing))

    def seed(self, seeds: Mapping[int, int]) -> None:
        with self._blamed(self.steps):
            list(self._pool.seed(seeds))

    def begin(self) -> None:
        """Starts the episodes that are due before a round."""
        self.start(self.idle)

    def start(self, lanes: Sequence[int]) -> None:
        """Begins an episode in each of these idle lanes."""
        if not lanes:
            return
        with self._blamed(self.steps):
            for lane, seen in zip(lanes, self._pool.reset(dict.fromkeys(lanes)), strict=True):
                self.observations[lane], self.starts[lane] = seen, True
                self.lengths[lane], self.scores[lane] = 0, 0.0
        self.playing = sorted([*self.playing, *lanes])

    def send(self, actions: Sequence[int]) -> None:
        """Takes one for every lane. Emulators in other processes start on them at once."""
        self._results = self._pool.step({lane: actions[lane] for lane in self.playing})

    def receive(self) -> Outcomes:
        """What the actions led to, in every lane."""
        try:
            results = []
            for result in self._results:
                results.append(result)
        except Exception:
            with self._blamed(self.steps + len(results) + 1):
                raise
        lanes, imposed = self.playing, self._pool.example.imposed_limit
        all_are_real = self._pool.example.never_ends is False
        rewards: Any = [self._nothing] * self.width
        ends, terminals = [False] * self.width, [False] * self.width
        self.stepped, self.ended, self.cut_short = lanes, {}, []
        for lane, (observation, reward, terminal, is_over) in zip(lanes, results, strict=True):
            self.lengths[lane] = length = self.lengths[lane] + 1
            self.scores[lane] = self.scores[lane] + reward
            has_ended = is_over or length == self._limit
            self.observations[lane], self.starts[lane] = observation, terminal and not has_ended
            rewards[lane], ends[lane] = reward, terminal or has_ended
            terminals[lane] = terminal or (has_ended and all_are_real)
            if has_ended:
                self.ended[lane] = Episode(length, self.scores[lane])
                self.cut_short += [lane] * (not is_over or (length == imposed and not terminal))
        self.steps += len(lanes)
        if self.ended:
            self.playing = [lane for lane in lanes if lane not in self.ended]
        if self._clips:
            rewards = list(np.minimum(np.maximum(rewards, -1.0), 1.0))
        return Outcomes(rewards, list(self.observations), ends, terminals)

    @contextlib.contextmanager
    def _blamed(self, step: int) -> Iterator[None]:
        game, step = self._pool.example.game, self._steps_before + step
        try:
            with blame_task(f"{game}, at step {step:,}."):
                yield
        except TaskError as error:
            what, remedy = error.args
            raise RunError(f"{game} gave {what} at step {step:,}. {remedy}") from None
