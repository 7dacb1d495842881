"""Builds states from observations, and explores. Training and loaded policies both act by it."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.state import State
from dopamine_gm.acting.stock import Stock
from dopamine_gm.basics.arrays import Arrays, Reader


class Actor:
    """Acts for N environments at once. Each is known by its lane, a number from 0.

    Attributes:
        states: the stacked frames, [N, *observation, stack]. The next `see` overwrites them.
        observations: the newest of those, [N, *observation].
        rng: the generator behind exploration.
    """

    _steps: np.ndarray
    _stocks: np.ndarray

    def __init__(
        self,
        observation_shape: Sequence[int],
        dtype: Any,
        stack_size: int,
        num_actions: int,
        stock: Stock | None = None,
    ) -> None:
        self._shape, self._dtype = (*observation_shape, stack_size), dtype
        self._num_actions, self._stock = num_actions, stock
        self._resize(1)
        self.reseed(0)

    @property
    def now(self) -> State:
        """The frames, with their extras."""
        return State(self.states, self._steps, self._stock and self._stocks.astype(np.float32))

    def reseed(self, seed: int, lane: int | None = None) -> None:
        """Restarts the generator that the lanes share, or gives one `lane` its own."""
        if lane is None:
            self.rng = np.random.default_rng(seed)
            self._own_rngs: dict[int, np.random.Generator] = {}
        else:
            self._own_rngs[lane] = np.random.default_rng(seed)

    def see(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        """Adds observations [N, *observation] to their episodes' stacks, and gives `states`."""
        if len(observations) != len(self.states):
            self._resize(len(observations))
        starting = [lane for lane, start in enumerate(starts) if start]
        if starting:
            self.states[starting] = self._steps[starting] = 0
        self.observations[...] = np.reshape(observations, self.observations.shape)
        # Shifting the flat array moves each pixel's frames along in one fast copy.
        flat = self.states.reshape(-1)
        flat[:-1] = flat[1:]
        self.states[..., -1] = self.observations
        for lane in starting if self._stock else ():
            self._stocks[lane] = self._stock.first(self.states[lane])  # type: ignore[union-attr]
        return self.states

    def earn(self, rewards: Sequence[Any]) -> None:
        """Moves the extras on by one step, in which each lane was paid that reward."""
        self._steps = self._steps + 1
        if self._stock:
            self._stocks = self._stock.after(self._stocks, np.asarray(rewards))

    def choose(self, greedy: Callable[[np.ndarray], np.ndarray], epsilon: float) -> np.ndarray:
        """Actions [N]: random with chance `epsilon`, or else what `greedy` gives for `states`."""
        # In plain Python, which for a few environments is several times as fast as NumPy.
        count = len(self.states)
        rngs = [self._own_rngs.get(lane, self.rng) for lane in range(count)]
        exploring = [lane for lane, rng in enumerate(rngs) if rng.random() < epsilon]
        actions = np.empty(count, int) if len(exploring) == count else np.array(greedy(self.states))
        for lane in exploring:
            actions[lane] = rngs[lane].integers(self._num_actions)
        return actions

    def state(self, prefix: str = "phase/") -> Arrays:
        """For `Agent.state_in_phase`: its states and its generator."""
        generator = np.frombuffer(json.dumps(self.rng.bit_generator.state).encode(), np.uint8)
        arrays = {"states": self.states, "steps": self._steps, "stocks": self._stocks}
        return {prefix + name: x for name, x in (arrays | {"generator": generator}).items()}

    def restore(self, read: Reader, prefix: str = "phase/") -> None:
        states = read(f"{prefix}states")
        self._resize(len(states))
        self.states[:], self.observations[:] = states, states[..., -1]
        read(f"{prefix}steps", out=self._steps)
        read(f"{prefix}stocks", out=self._stocks)
        self.rng.bit_generator.state = json.loads(read(f"{prefix}generator").tobytes())

    def _resize(self, count: int) -> None:
        self.states = np.zeros((count, *self._shape), self._dtype)
        self.observations = self.states[..., -1].copy()
        self._steps, self._stocks = np.zeros(count, np.int32), np.zeros(count)
