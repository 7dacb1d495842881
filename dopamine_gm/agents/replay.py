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

    Each of N environments has a lane: every Nth slot, filled at its own pace. So the i-th step of
    lane n has the number i N + n, and stacks and returns move N slots at a time.
    """

    def __init__(self, layout: Layout, capacity: int, update_horizon: int, gamma: float) -> None:
        self.layout = layout
        self._lanes = lanes = layout.num_envs
        self.capacity = capacity = capacity - capacity % lanes
        self.add_count = 0
        # For each lane: the slots written so far, and the depth of the next.
        self._counts, self._next_depths = [0] * lanes, [0] * lanes
        self._horizon = update_horizon
        self._reach = max(update_horizon, layout.forecast_horizon)
        self._discounts = gamma ** np.arange(self._reach + 1)
        self._ages = np.arange(layout.stack_size)[::-1]
        # The frame past the ring stays 0, and is the padding.
        self._frames = np.zeros((capacity + 1, *layout.observation_shape), layout.observation_dtype)
        self._actions = np.zeros(capacity, np.int32)
        self._rewards = np.zeros((capacity, *layout.reward_shape), np.float32)
        self._kinds = np.zeros(capacity, np.uint8)
        # How many earlier frames of its episode a slot's stack holds.
        self._depths = np.zeros(capacity, np.uint8)
        # For a clock: how many steps of its episode came before a slot.
        self._times = np.zeros(capacity * layout.timed, np.int32)

    @classmethod
    def nbytes(cls, layout: Layout, capacity: int) -> int:
        """The memory that a replay would take once full."""
        least = cls(layout, layout.num_envs, 1, 1)
        return capacity * sum(array[0].nbytes for array in least._storage().values())

    def add(
        self,
        observation: np.ndarray,
        action: int,
        reward: float | np.ndarray,
        terminal: bool,
        lane: int = 0,
    ) -> None:
        """Stores that `action`, taken at `observation`, earned `reward`."""
        self._write(observation, action, reward, _TERMINAL if terminal else _STEP, lane)

    def cut_off(self, last_observation: np.ndarray, lane: int = 0) -> None:
        """Ends the episode as a time-out."""
        self._write(last_observation, 0, 0.0, _CUT, lane)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A packed batch of transitions, drawn uniformly with replacement."""
        low, high = self._usable()
        ends = np.maximum(high - low, 0).cumsum()

        def draw(count: int) -> np.ndarray:
            places = rng.integers(ends[-1], size=count)
            lanes = ends.searchsorted(places, "right")
            return (places + (high - ends)[lanes]) * self._lanes + lanes

        steps = draw(self.layout.batch_size)
        while (cut := self._is_cut(steps)).any():
            steps[cut] = draw(cut.sum())
        return self.gather(steps)

    def gather(self, steps: np.ndarray) -> np.ndarray:
        """The packed batch that starts at the steps with these numbers."""
        packed = np.empty(self.layout.size, np.uint8)
        batch, _, longer, _, times = self.layout.view_all(packed)
        batch.actions[:] = self._actions[steps % self.capacity]
        self._stack(steps, batch.states)
        self._follow(steps, self._horizon, batch)
        if longer:
            reached = self._follow(steps, self.layout.forecast_horizon, longer)
            if self.layout.timed:
                times[:] = self._times[np.column_stack([steps, reached]) % self.capacity]
        return packed

    def state(self) -> Arrays:
        """Views of the part in use."""
        used = min(max(self._counts) * self._lanes, self.capacity)
        arrays = {name: array[:used] for name, array in self._storage().items()}
        return arrays | {"replay/position": np.array(self._counts + self._next_depths)}

    def restore(self, read: Reader) -> None:
        self._counts, self._next_depths = read("replay/position").reshape(2, -1).tolist()
        self.add_count = sum(self._counts)
        for name, array in self.state().items():
            read(name, out=array)

    def _storage(self) -> Arrays:
        return {
            "replay/frames": self._frames,
            "replay/actions": self._actions,
            "replay/rewards": self._rewards,
            "replay/kinds": self._kinds,
            "replay/depths": self._depths,
        } | ({"replay/times": self._times} if self.layout.timed else {})

    def _usable(self) -> tuple[np.ndarray, np.ndarray]:
        """Within each lane, the first step that can be drawn, and the one after the last."""
        counts = np.array(self._counts)
        overwritten = counts - self.capacity // self._lanes
        # Once a lane wraps, its oldest slots have lost part of their stacks.
        first = (overwritten + (self.layout.stack_size - 1)) * (overwritten > 0)
        return first, counts - self._reach

    def _is_cut(self, steps: np.ndarray) -> np.ndarray:
        return self._kinds[steps % self.capacity] == _CUT

    def _follow(self, steps: np.ndarray, horizon: int, out: Batch) -> np.ndarray:
        """Fills in what followed for up to `horizon` steps, and gives the steps then reached."""
        window = (steps[:, None] + np.arange(horizon) * self._lanes) % self.capacity
        kinds = self._kinds[window]
        ends = kinds != _STEP
        counted = (ends.cumsum(1) == ends) & (kinds != _CUT)
        lengths = counted.sum(1)
        terminal = (counted & ends).any(1)
        weights = counted * self._discounts[:horizon]
        out.rewards[:] = np.einsum("bn,bn...->b...", weights, self._rewards[window])
        out.discounts[:] = self._discounts[lengths] * ~terminal
        self._stack(reached := steps + lengths * self._lanes, out.next_states)
        return reached

    def _write(
        self, observation: np.ndarray, action: int, reward: float | np.ndarray, kind: int, lane: int
    ) -> None:
        slot = (self._counts[lane] * self._lanes + lane) % self.capacity
        if self.layout.timed:
            goes_on = self._counts[lane] and self._kinds[slot - self._lanes] == _STEP
            self._times[slot] = self._times[slot - self._lanes] + 1 if goes_on else 0
        self._frames[slot] = observation
        self._actions[slot] = action
        self._rewards[slot] = reward
        self._kinds[slot] = kind
        self._depths[slot] = depth = self._next_depths[lane]
        self._next_depths[lane] = min(depth + 1, self.layout.stack_size - 1) if kind == _STEP else 0
        self._counts[lane] += 1
        self.add_count += 1

    def _stack(self, steps: np.ndarray, out: np.ndarray) -> None:
        in_episode = self._ages <= self._depths[steps % self.capacity, None]
        earlier = (steps[:, None] - self._ages * self._lanes) % self.capacity
        slots = np.where(in_episode, earlier, self.capacity)
        # The default mode would copy through a buffer.
        self._frames.take(slots, axis=0, out=out, mode="clip")
