"""A uniform replay buffer that stores each frame once and builds batches without loops."""

import numpy as np

from dopamine_gm.agents.batch import Batch, Layout
from dopamine_gm.agents.state import Arrays, Reader

# What a slot holds: a step, a step that really ended its episode, or only the observation at
# which an episode was cut off.
_STEP, _TERMINAL, _CUT = range(3)


class Replay:
    """A ring of the latest `capacity` observations, with n-step returns.

    A stack is padded with zeros before its episode's start. A time-out shortens the n-step
    return and bootstraps from the last observation, which takes one slot of its own.
    """

    def __init__(self, layout: Layout, capacity: int, update_horizon: int, gamma: float) -> None:
        self.layout = layout
        self.capacity = capacity
        self.add_count = 0
        self._horizon = update_horizon
        self._reach = max(update_horizon, layout.forecast_horizon)
        self._discounts = gamma ** np.arange(self._reach + 1)
        self._ages = np.arange(layout.stack_size)[::-1]
        self._depth = 0
        # The frame past the ring stays 0, and is the padding.
        self._frames = np.zeros((capacity + 1, *layout.observation_shape), layout.observation_dtype)
        self._actions = np.zeros(capacity, np.int32)
        self._rewards = np.zeros((capacity, *layout.reward_shape), np.float32)
        self._kinds = np.zeros(capacity, np.uint8)
        # How many earlier frames of its episode a slot's stack holds.
        self._depths = np.zeros(capacity, np.uint8)

    @classmethod
    def nbytes(cls, layout: Layout, capacity: int) -> int:
        """The memory that a replay would take once full."""
        return capacity * sum(array[0].nbytes for array in cls(layout, 1, 1, 1)._storage().values())

    def add(
        self, observation: np.ndarray, action: int, reward: float | np.ndarray, terminal: bool
    ) -> None:
        """Stores that `action`, taken at `observation`, earned `reward`."""
        self._write(observation, action, reward, _TERMINAL if terminal else _STEP)

    def cut_off(self, last_observation: np.ndarray) -> None:
        """Ends the episode as a time-out."""
        self._write(last_observation, 0, 0.0, _CUT)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A packed batch of transitions, drawn uniformly with replacement."""
        low, high = self._usable()
        steps = rng.integers(low, high, self.layout.batch_size)
        while (cut := self._is_cut(steps)).any():
            steps[cut] = rng.integers(low, high, cut.sum())
        return self.gather(steps)

    def gather(self, steps: np.ndarray) -> np.ndarray:
        """The packed batch that starts at these slots, counted from the first ever added."""
        packed = np.empty(self.layout.size, np.uint8)
        batch, _, longer = self.layout.view_all(packed)
        batch.actions[:] = self._actions[steps % self.capacity]
        self._stack(steps, batch.states)
        self._follow(steps, self._horizon, batch)
        if longer:
            self._follow(steps, self.layout.forecast_horizon, longer)
        return packed

    def state(self) -> Arrays:
        """Views of the part in use."""
        used = min(self.add_count, self.capacity)
        arrays = {name: array[:used] for name, array in self._storage().items()}
        return arrays | {"replay/position": np.array([self.add_count, self._depth])}

    def restore(self, read: Reader) -> None:
        self.add_count, self._depth = map(int, read("replay/position"))
        for name, array in self.state().items():
            read(name, out=array)

    def _storage(self) -> Arrays:
        return {
            "replay/frames": self._frames,
            "replay/actions": self._actions,
            "replay/rewards": self._rewards,
            "replay/kinds": self._kinds,
            "replay/depths": self._depths,
        }

    def _usable(self) -> tuple[int, int]:
        """The first step that can be drawn, and the one after the last."""
        # Once the ring wraps, the oldest slots have lost part of their stacks.
        overwritten = self.add_count - self.capacity
        low = overwritten + self.layout.stack_size - 1 if overwritten > 0 else 0
        return low, self.add_count - self._reach

    def _is_cut(self, steps: np.ndarray) -> np.ndarray:
        return self._kinds[steps % self.capacity] == _CUT

    def _follow(self, steps: np.ndarray, horizon: int, out: Batch) -> None:
        """Fills in the rewards, discounts and next states of up to `horizon` steps."""
        window = (steps[:, None] + np.arange(horizon)) % self.capacity
        kinds = self._kinds[window]
        ends = kinds != _STEP
        counted = (ends.cumsum(1) == ends) & (kinds != _CUT)
        lengths = counted.sum(1)
        terminal = (counted & ends).any(1)
        weights = counted * self._discounts[:horizon]
        out.rewards[:] = np.einsum("bn,bn...->b...", weights, self._rewards[window])
        out.discounts[:] = self._discounts[lengths] * ~terminal
        self._stack(steps + lengths, out.next_states)

    def _write(
        self, observation: np.ndarray, action: int, reward: float | np.ndarray, kind: int
    ) -> None:
        slot = self.add_count % self.capacity
        self._frames[slot] = observation
        self._actions[slot] = action
        self._rewards[slot] = reward
        self._kinds[slot] = kind
        self._depths[slot] = self._depth
        self._depth = min(self._depth + 1, self.layout.stack_size - 1) if kind == _STEP else 0
        self.add_count += 1

    def _stack(self, steps: np.ndarray, out: np.ndarray) -> None:
        in_episode = self._ages <= self._depths[steps % self.capacity, None]
        slots = np.where(in_episode, (steps[:, None] - self._ages) % self.capacity, self.capacity)
        # The default mode would copy through a buffer.
        self._frames.take(slots, axis=0, out=out, mode="clip")
