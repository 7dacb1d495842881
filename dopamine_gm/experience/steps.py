"""Stretches of consecutive steps: the form in which any experience reaches the learner."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.state import EXTRAS, Outcomes, State
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.errors import ConfigError


class Transitions(NamedTuple):
    """B of them. The Bellman target is rewards + discounts * (the return at next_states)."""

    actions: Any  # [B]
    rewards: Any  # [B], or [B, objectives]: the discounted sum
    discounts: Any  # [B]: γⁿ, or 0 after a real end
    states: State
    next_states: State


class Steps(NamedTuple):
    """B stretches of T steps, each within one episode, as arrays or as tensors.

    Frames are large, so states are there only at the times that `Spec.times` asks for. A stretch
    that ends early gives its last state at every later time.
    """

    states: dict[int, State]  # by the time since the stretch's start
    actions: Any  # [B, T] of int32
    rewards: Any  # [B, T] or [B, T, objectives] of float32, and 0 after the episode's end
    lengths: Any  # [B] of int32: how many of the T steps the episode, or the rollout, still had
    ends: Any  # [B] of int32: 1 if the last of those really ended it, and 0 for a time-out or none
    # [B] of float32, unless all count alike. A replay's weights undo its priorities, in every loss.
    # Those of rollouts stress exploration's steps, and only in the losses that are `emphasised`.
    weights: Any = None
    # The same stretches, each ended before its first later action that was not the policy's. Only
    # rollouts know those. It leaves out the states at time 0.
    cut: Steps | None = None

    def on_policy(self) -> Steps:
        """The stretches as they are `cut`, if they are."""
        return self.cut._replace(states={0: self.states[0]} | self.cut.states) if self.cut else self

    def transitions(self, horizons: Sequence[int], gamma: float) -> Transitions:
        """Each stretch's first n steps as one transition: B rows for one n after another."""
        counts, times = np.array(horizons, np.int32)[:, None], np.arange(self.rewards.shape[1] + 1)
        powers, objectives = (gamma**times).astype(np.float32), self.rewards.shape[2:]
        by_step = (powers * (times < counts))[:, None, :-1, *[None] * len(objectives)]
        has_ended = tf.equal(self.ends, 1) & (self.lengths <= counts)
        discounts = tf.where(has_ended, 0.0, tf.gather(powers, tf.minimum(self.lengths, counts)))
        return Transitions(
            tf.tile(self.actions[:, 0], [len(horizons)]),
            tf.reshape(tf.reduce_sum(self.rewards * by_step, 2), [-1, *objectives]),
            tf.reshape(discounts, [-1]),
            _joined([self.states[0]] * len(horizons)),
            _joined([self.states[n] for n in horizons]),
        )


def _joined(states: Sequence[State]) -> State:
    if len(states) == 1:
        return states[0]
    return State(*(None if x[0] is None else tf.concat(x, 0) for x in zip(*states, strict=True)))


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shape of the `Steps` that a learner wants, and of what fills them."""

    batch_size: int
    stack_size: int
    observation_shape: tuple[int, ...]
    observation_dtype: Any
    reward_shape: tuple[int, ...] = ()
    times: tuple[int, ...] = (0, 1)  # at which it wants states. The last is a stretch's length.
    extras: tuple[str, ...] = ()  # the names of those that its states need; see `State`
    weighted: bool = False  # whether stretches have weights
    num_envs: int = 1  # how many environments give the steps
    # That of a state's `outputs`, if those take the place of the frames after the first.
    output_shape: tuple[int, ...] = ()
    cut_times: tuple[int, ...] = ()  # as `times`, for `Steps.cut`
    num_actions: int = 1  # the length of a state's `legal`

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (*self.observation_shape, self.stack_size)

    def blank_extras(self, *shape: int) -> Arrays:
        """Zeros for each extra, for states in an array of that shape."""
        own = {"legal": [self.num_actions]}
        return {x: np.zeros([*shape, *own.get(x, [])], EXTRAS[x]) for x in self.extras}

    def check_width(self, count: int) -> None:
        if count != self.num_envs:
            raise ConfigError(f"This agent was built with num_envs = {self.num_envs}, not {count}.")

    def blank(self) -> Steps:
        size = self.batch_size
        frames = np.zeros((size, *self.state_shape), self.observation_dtype)
        first = later = State(frames, **self.blank_extras(size))
        if self.output_shape:
            first = first._replace(outputs=np.zeros((size, *self.output_shape), np.float32))
            later = first._replace(frames=None)

        def stretches(times: tuple[int, ...]) -> Steps:
            length = max(times[-1], 1)
            return Steps(
                {time: later if time else first for time in times},
                np.zeros((size, length), np.int32),
                np.zeros((size, length, *self.reward_shape), np.float32),
                np.full(size, length, np.int32),
                np.zeros(size, np.int32),
            )

        return stretches(self.times)._replace(
            weights=np.ones(size, np.float32) if self.weighted else None,
            cut=stretches(self.cut_times) if self.cut_times else None,
        )


class Experience(Protocol):
    """Where an agent's steps go, and what decides when it learns from them."""

    def add(self, before: State, actions: np.ndarray, outcomes: Outcomes, after: State) -> None:
        """One step of each environment. `after` has the extras that go with the outcomes."""

    def due(self, step: int, rng: np.random.Generator) -> Iterator[Steps]:
        """What to learn from at that step of training, which is often nothing."""

    @property
    def wants_feedback(self) -> bool:
        """Whether `feedback` is due now. It makes the host wait for the device."""

    def feedback(self, distances: np.ndarray) -> None:
        """Each weighted stretch's distance from its target, for the latest batches."""

    def state(self) -> Arrays: ...

    def restore(self, read: Reader) -> None: ...
