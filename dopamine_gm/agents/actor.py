"""Acting, for agents in training and for loaded policies alike: frame stacks and ε-greedy."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopamine_gm.agents.frame_stack import FrameStack
from dopamine_gm.agents.state import Arrays, Reader


class Actor:
    """Acts for N environments at once.

    Attributes:
        rng: the generator behind exploration.
    """

    def __init__(
        self, observation_shape: Sequence[int], dtype: Any, stack_size: int, num_actions: int
    ) -> None:
        self._stack = FrameStack((1, *observation_shape), stack_size, dtype)
        self._num_actions = num_actions
        self.reseed(0)

    @property
    def states(self) -> np.ndarray:
        """Shape [N, *observation, stack]. The next `see` overwrites it."""
        return self._stack.state

    @property
    def observations(self) -> np.ndarray:
        """The newest in `states`, shape [N, *observation]."""
        return self._stack.newest

    def reseed(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def clear(self) -> None:
        self._stack.clear()

    def see(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        """Adds observations [N, *observation] to their episodes' stacks, and gives `states`."""
        if len(observations) != len(self.states):
            self._resize(len(observations))
        if any(starts):
            self.states[np.asarray(starts, bool)] = 0
        self._stack.push(observations)
        return self.states

    def earn(self, lanes: Sequence[int], rewards: Sequence[Any]) -> None:
        """Takes what those environments' latest actions paid. Only `StockActor` needs it."""

    def choose(self, greedy: Callable[[np.ndarray], np.ndarray], epsilon: float) -> np.ndarray:
        """Actions [N]: random with chance `epsilon`, or else what `greedy` gives for `states`."""
        # In plain Python, which for a few environments is several times as fast as NumPy.
        explores = [self.rng.random() < epsilon for _ in range(len(self.states))]
        actions = np.empty(len(explores), int) if all(explores) else np.array(greedy(self.states))
        for index in itertools.compress(itertools.count(), explores):
            actions[index] = self.rng.integers(self._num_actions)
        return actions

    def state(self, prefix: str = "phase/") -> Arrays:
        """For `Agent.state_in_phase`: its stacks and its generator."""
        generator = np.frombuffer(json.dumps(self.rng.bit_generator.state).encode(), np.uint8)
        return {f"{prefix}states": self.states, f"{prefix}generator": generator}

    def restore(self, read: Reader, prefix: str = "phase/") -> None:
        states = read(f"{prefix}states")
        self._resize(len(states))
        self.states[:], self._stack.newest[:] = states, states[..., -1]
        self.rng.bit_generator.state = json.loads(read(f"{prefix}generator").tobytes())

    def _resize(self, count: int) -> None:
        _, *shape, size = self.states.shape
        self._stack = FrameStack((count, *shape), size, self.states.dtype)
