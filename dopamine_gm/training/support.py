"""Warns an agent with fixed atoms, such as C51, of returns that they cannot represent."""

import numpy as np

from dopamine_gm.agents import Agent
from dopamine_gm.analysis.calibration import discounted_returns
from dopamine_gm.environments.base import Reward
from dopamine_gm.output import console

# As a share of the support's width. Rounding must not set the warning off.
_MARGIN = 1e-6


class SupportWatch:
    """Plays as the agent does, and warns once."""

    def __init__(self, agent: Agent, support: tuple[float, float]) -> None:
        self._agent, self._info, self._support = agent, agent.info, support
        self._rewards: list[Reward] = []
        self._has_warned = False

    def begin_episode(self, observation: np.ndarray) -> int:
        self._rewards = []
        return self._agent.begin_episode(observation)

    def step(self, reward: Reward, observation: np.ndarray) -> int:
        self._rewards.append(reward)
        return self._agent.step(reward, observation)

    def end_episode(self, reward: Reward, terminal: bool, observation: np.ndarray) -> None:
        self._agent.end_episode(reward, terminal, observation)
        if not self._has_warned:
            self._check(np.array([*self._rewards, reward]), terminal)

    def _check(self, rewards: np.ndarray, terminal: bool) -> None:
        low, high = self._support
        returns = discounted_returns(rewards, np.zeros(len(rewards)), self._info.gamma)
        # What a time-out cut off could have been any return within the support.
        left = self._info.gamma ** np.arange(len(rewards), 0, -1) * (not terminal)
        excess = np.maximum(low - (returns + left * high), returns + left * low - high)
        if excess.max() > _MARGIN * (high - low):
            self._has_warned = True
            console.warn(
                f"A discounted return of {returns[excess.argmax()]:,.4g} lies outside the agent's "
                f"support, {low:g} to {high:g}, and is learned as the nearest end of that. "
                f"{self._info.support_settings} set the support."
            )
