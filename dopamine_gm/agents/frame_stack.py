"""The latest observations of an episode, as a network takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class FrameStack:
    """`state` is [*observation, stack]: oldest first, and zeros before the episode's start."""

    def __init__(self, observation_shape: Sequence[int], size: int, dtype: Any) -> None:
        self.state = np.zeros((*observation_shape, size), dtype)
        self.newest = np.zeros(observation_shape, dtype)

    def clear(self) -> None:
        self.state.fill(0)

    def push(self, observation: np.ndarray) -> None:
        # A copy, since an environment may reuse its array.
        self.newest[...] = np.reshape(observation, self.newest.shape)
        # Shifting the flat array moves each pixel's frames along in one fast copy.
        flat = self.state.reshape(-1)
        flat[:-1] = flat[1:]
        self.state[..., -1] = self.newest
