"""Tiny tasks whose return distributions are known, to try a metric or a risk measure on."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_Step = tuple[int, Any, bool, bool, dict[str, Any]]


class _Task(gymnasium.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}


class Bimodal(_Task):
    """Two steps, whatever the actions. The second pays 0.3 N(-2, 0.25²) + 0.7 N(2, 0.25²)."""

    def step(self, action: int) -> _Step:
        if self.position == 0:
            self.position = 1
            return 1, 0.0, False, False, {}
        mode = -2.0 if self.np_random.random() < 0.3 else 2.0
        return 1, self.np_random.normal(mode, 0.25), True, False, {}


class SafeOrRisky(_Task):
    """One choice, of equal means: action 0 pays 0.5, and action 1 pays -1 or 2 at even odds."""

    def step(self, action: int) -> _Step:
        return 1, self.np_random.choice([-1.0, 2.0]) if action else 0.5, True, False, {}


class Chain(_Task):
    """Action 0 leaves with 0.3. Action 1 walks on, and its third step ends the task with 1."""

    observation_space = spaces.Discrete(4)

    def step(self, action: int) -> _Step:
        if action == 0:
            return self.position, 0.3, True, False, {}
        self.position += 1
        return self.position, float(self.position == 3), self.position == 3, False, {}


class Correlated(_Task):
    """Two steps. The second pays two unit normals, correlated 0.8 by action 0 and -0.6 by 1.

    Action 0 also adds 1 to both.
    """

    reward_space = spaces.Box(-np.inf, np.inf, (2,))

    def step(self, action: int) -> _Step:
        if self.position == 0:
            self.position = 1
            return 1, np.zeros(2), False, False, {}
        mean, rho = ((1.0, 0.8), (0.0, -0.6))[action]
        reward = self.np_random.multivariate_normal([mean, mean], [[1, rho], [rho, 1]])
        return 1, reward, True, False, {}


def register() -> None:
    for task in (Bimodal, SafeOrRisky, Chain, Correlated):
        gymnasium.register(f"dopamine_gm/{task.__name__}-v0", f"{__name__}:{task.__name__}")
