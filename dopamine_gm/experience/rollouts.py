"""Fresh play as the only experience: each rollout is learned from once, and then forgotten."""

import dataclasses
from collections.abc import Iterator

import gin
import numpy as np

from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.errors import check_flag, check_integer
from dopamine_gm.experience.steps import Spec, Steps

MAX_STEPS = 2**20
MAX_EPOCHS = 1000
_HEAVIEST = 16.0  # the most that one step may count, beside one of the policy's own
_EARLY = 100  # For this many rollouts the weights change too fast for any target that lags.
# What followed an action: another step, a real end, a time-out, or something that is not known.
_STEP, _TERMINAL, _TIMED_OUT, _UNKNOWN = range(4)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Rollouts:
    """As an agent's `experience`, it takes the place of the replay and the target network.

    Attributes:
        steps: the single steps in a rollout, of which each environment plays an equal share.
        epochs: how many times each is learned from, in minibatches of the agent's `batch_size`.
        uncut_steps: a risk-neutral agent cuts no trace in this many first steps, while most of its
            actions are random.
        average_after: the agent acts by an average of its weights. That is a short one until this
            step of training, and then reaches back to it. With None it acts by the latest weights.
            Targets come from the short average too, but never from the long one.
        balances_exploration: the steps at which the action was not the policy's count as much
            together as all the others, so that rare actions are learned well too. It does not apply
            under `EpisodeCVaR`.
    """

    steps: int = 1024
    epochs: int = 2
    # These are left out of the method's name.
    uncut_steps: int = dataclasses.field(default=0, repr=False)
    average_after: int | None = dataclasses.field(default=None, repr=False)
    balances_exploration: bool = dataclasses.field(default=False, repr=False)

    def __post_init__(self) -> None:
        check_integer("Rollouts.steps", self.steps, 1, MAX_STEPS)
        check_integer("Rollouts.epochs", self.epochs, 1, MAX_EPOCHS)
        check_integer("Rollouts.uncut_steps", self.uncut_steps, 0)
        check_flag("Rollouts.balances_exploration", self.balances_exploration)
        if self.average_after is not None:
            check_integer("Rollouts.average_after", self.average_after, 0)

    def has_averaged_targets(self, step: int) -> bool:
        """Whether they come from the average at that step, and not from the latest weights.

        Such targets are steadier, and find a good policy more reliably. But the average then rates
        the actions that it chose itself, so the end of a run needs the others to undo its optimism.
        """
        return _EARLY * self.steps <= step < (self.average_after or 0)


class RolloutBuffer:
    """An `Experience` that yields a stretch from every step of a rollout, once that is whole.

    Its arrays have a row for each round and a column for each environment. A rollout of T rounds
    waits for one more, whose states end its stretches, and which then begins the next. The states
    at which episodes timed out have T + 1 further rows.
    """

    wants_feedback = False

    def __init__(self, spec: Spec, uncut_steps: int = 0) -> None:
        self._uncut_steps = uncut_steps
        self._spec, self._length = spec, spec.batch_size // spec.num_envs
        rows = self._length + 1, spec.num_envs
        self._count = np.zeros((), int)  # of the rounds so far
        self._rounds = {
            "frames": np.zeros((*rows, *spec.state_shape), spec.observation_dtype),
            "actions": np.zeros(rows, np.int32),
            "rewards": np.zeros((*rows, *spec.reward_shape), np.float32),
            "kinds": np.zeros(rows, np.uint8),
            "explored": np.zeros(rows, bool),
        }
        self._extras = spec.blank_extras(2, *rows)
        self._extras["outputs"] = np.zeros((2, *rows, *spec.output_shape), np.float32)

    def add(self, before: State, actions: np.ndarray, outcomes: Outcomes, after: State) -> None:
        """`before` has its outputs and best actions. After a time-out, `after` has its outputs."""
        self._spec.check_width(len(actions))
        row, timed_out = int(self._count), outcomes.timed_out
        kinds = np.where(outcomes.terminals, _TERMINAL, np.where(outcomes.ends, _UNKNOWN, _STEP))
        kinds[timed_out] = _TIMED_OUT
        given = before.frames, actions, outcomes.rewards, kinds, actions != before.best
        for array, values in zip(self._rounds.values(), given, strict=True):
            array[row] = values
        for name, (acted_at, timed_out_at) in self._extras.items():
            acted_at[row] = getattr(before, name)
            if timed_out:
                timed_out_at[row] = getattr(after, name)
        self._count += 1

    def due(self, step: int, rng: np.random.Generator) -> Iterator[Steps]:
        if self._count <= self._length:
            return
        known = np.flatnonzero(self._rounds["kinds"][:-1] != _UNKNOWN)
        # A batch has a fixed size, so a step with no known outcome gives way to another.
        places = np.resize(
            known if len(known) == self._spec.batch_size else rng.permutation(known),
            self._spec.batch_size,
        )
        rows, lanes = np.divmod(places, self._spec.num_envs)
        steps = self._stretches(rows, lanes, self._spec.times)
        if self._spec.weighted:
            steps = steps._replace(weights=_balanced(self._rounds["explored"][rows, lanes]))
        if times := self._spec.cut_times:
            cuts = step >= self._uncut_steps
            steps = steps._replace(cut=self._stretches(rows, lanes, times, cuts))
        for array in [*self._rounds.values(), *(x for pair in self._extras.values() for x in pair)]:
            array[0] = array[-1]
        self._count[...] = 1
        if len(known):
            yield steps

    def feedback(self, distances: np.ndarray) -> None:
        """No step is kept for long enough to use it."""

    def state(self) -> Arrays:
        arrays = self._rounds | self._extras | {"count": self._count}
        return {f"rollout/{name}": array for name, array in arrays.items()}

    def restore(self, read: Reader) -> None:
        for name, array in self.state().items():
            read(name, out=array)

    def _stretches(
        self, rows: np.ndarray, lanes: np.ndarray, times: tuple[int, ...], cuts: bool = False
    ) -> Steps:
        """Those that start in these rounds [B] and environments [B]. They end with the rollout."""
        ahead = np.minimum(rows[:, None] + np.arange(max(times[-1], 1)), self._length)
        window = ahead, lanes[:, None]
        kinds = np.where(ahead < self._length, self._rounds["kinds"][window], _UNKNOWN)
        if cuts:
            kinds[:, 1:][self._rounds["explored"][window][:, 1:]] = _UNKNOWN
        stops = kinds != _STEP
        counted = (stops.cumsum(1) == stops) & (kinds != _UNKNOWN)
        lengths, rewards = counted.sum(1, dtype=np.int32), self._rounds["rewards"][window]
        rewards[~counted] = 0
        last = kinds[np.arange(len(rows)), np.maximum(lengths - 1, 0)]

        def state_at(time: int) -> State:
            is_time_out = ((last == _TIMED_OUT) & (time >= lengths)).astype(int)
            place = is_time_out, rows + np.minimum(lengths, time) - is_time_out, lanes
            frames = None if time else self._rounds["frames"][rows, lanes]
            return State(frames, **{name: array[place] for name, array in self._extras.items()})

        states = {time: state_at(time) for time in times}
        ends = (last == _TERMINAL).astype(np.int32)
        return Steps(states, self._rounds["actions"][window], rewards, lengths, ends)


def _balanced(explored: np.ndarray) -> np.ndarray:
    """Weights [B] with a mean of 1. They depend on no outcome, and so bias no prediction."""
    odds = np.sum(~explored) / max(np.sum(explored), 1)
    weights = np.where(explored, np.clip(odds, 1, _HEAVIEST), 1).astype(np.float32)
    return weights / weights.mean()
