"""A uniform replay buffer that stores each frame once and builds batches without loops."""

from typing import Any

import numpy as np

from dopamine_gm.acting.state import State
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.experience.steps import Spec, Steps

# What a slot holds: a step, a step that really ended its episode, or only the observation at
# which an episode was cut off.
_STEP, _TERMINAL, _CUT = range(3)


class Replay:
    """A ring of the latest `capacity` observations, from which it draws stretches of steps.

    A stack is padded with zeros before its episode's start. A time-out ends a stretch early, at
    the last observation, which takes one slot of its own.

    Each of N environments has a lane: every Nth slot, filled at its own pace. So the i-th step of
    lane n has the number i N + n, and stacks and stretches move N slots at a time.
    """

    def __init__(self, spec: Spec, capacity: int) -> None:
        self.spec = spec
        self._lanes = lanes = spec.num_envs
        self.capacity = capacity = capacity - capacity % lanes
        self.add_count = 0
        # For each lane: the slots written so far, and the depth of the next.
        self._counts, self._next_depths = [0] * lanes, [0] * lanes
        self._ahead = np.arange(spec.times[-1]) * lanes
        self._ages = np.arange(spec.stack_size)[::-1]
        # The frame past the ring stays 0, and is the padding.
        self._frames = np.zeros((capacity + 1, *spec.observation_shape), spec.observation_dtype)
        self._actions = np.zeros(capacity, np.int32)
        self._rewards = np.zeros((capacity, *spec.reward_shape), np.float32)
        self._kinds = np.zeros(capacity, np.uint8)
        # How many earlier frames of its episode a slot's stack holds.
        self._depths = np.zeros(capacity, np.uint8)
        self._extras = spec.blank_extras(capacity)

    @classmethod
    def nbytes(cls, spec: Spec, capacity: int) -> int:
        """The memory that a replay would take once full."""
        return capacity * sum(
            array[0].nbytes for array in cls(spec, spec.num_envs)._storage().values()
        )

    def add(
        self,
        observation: Any,
        action: int,
        reward: Any,
        terminal: bool,
        lane: int = 0,
        **extras: Any,
    ) -> None:
        """Stores that `action`, taken at `observation` with those `extras`, earned `reward`."""
        slot = self._write(observation, _TERMINAL if terminal else _STEP, lane, extras)
        self._actions[slot], self._rewards[slot] = action, reward

    def cut_off(self, last_observation: np.ndarray, lane: int = 0, **extras: Any) -> None:
        """Ends the episode as a time-out."""
        slot = self._write(last_observation, _CUT, lane, extras)
        self._actions[slot] = self._rewards[slot] = 0

    def sample(self, rng: np.random.Generator) -> Steps:
        """Stretches whose first steps are drawn uniformly, with replacement."""
        low, high = self._usable()
        ends = np.maximum(high - low, 0).cumsum()

        def draw(count: int) -> np.ndarray:
            places = rng.integers(ends[-1], size=count)
            lanes = ends.searchsorted(places, "right")
            return (places + (high - ends)[lanes]) * self._lanes + lanes

        steps = draw(self.spec.batch_size)
        while (cut := self._is_cut(steps)).any():
            steps[cut] = draw(cut.sum())
        return self.gather(steps)

    def gather(self, steps: np.ndarray) -> Steps:
        """The stretches that start at the steps with these numbers."""
        window = (steps[:, None] + self._ahead) % self.capacity
        kinds, rewards = self._kinds[window], self._rewards[window]
        stops = kinds != _STEP
        counted = (stops.cumsum(1) == stops) & (kinds != _CUT)
        lengths = counted.sum(1, dtype=np.int32)
        rewards[~counted] = 0
        states = {
            time: self._state_at(steps + np.minimum(lengths, time) * self._lanes if time else steps)
            for time in self.spec.times
        }
        ends = (counted & stops).sum(1, dtype=np.int32)
        return Steps(states, self._actions[window], rewards, lengths, ends)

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
        } | {f"replay/{name}s": array for name, array in self._extras.items()}

    def _usable(self) -> tuple[np.ndarray, np.ndarray]:
        """Within each lane, the first step that can be drawn, and the one after the last."""
        counts = np.array(self._counts)
        overwritten = counts - self.capacity // self._lanes
        # Once a lane wraps, its oldest slots have lost part of their stacks.
        first = (overwritten + (self.spec.stack_size - 1)) * (overwritten > 0)
        return first, counts - len(self._ahead)

    def _is_cut(self, steps: np.ndarray) -> np.ndarray:
        return self._kinds[steps % self.capacity] == _CUT

    def _write(self, observation: np.ndarray, kind: int, lane: int, extras: dict[str, Any]) -> int:
        slot = (self._counts[lane] * self._lanes + lane) % self.capacity
        self._frames[slot], self._kinds[slot] = observation, kind
        for name, value in extras.items():
            self._extras[name][slot] = value
        self._depths[slot] = depth = self._next_depths[lane]
        self._next_depths[lane] = min(depth + 1, self.spec.stack_size - 1) if kind == _STEP else 0
        self._counts[lane] += 1
        self.add_count += 1
        return slot

    def _state_at(self, steps: np.ndarray) -> State:
        slots = steps % self.capacity
        earlier = (steps[:, None] - self._ages * self._lanes) % self.capacity
        in_episode = self._ages <= self._depths[slots, None]
        frames = self._frames.take(np.where(in_episode, earlier, self.capacity), axis=0)
        frames = frames.transpose(0, *range(2, frames.ndim), 1)
        return State(frames, **{name: array[slots] for name, array in self._extras.items()})
