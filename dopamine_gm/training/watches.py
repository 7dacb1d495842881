"""Watches the episodes for what would quietly spoil a run, and warns of each thing once."""

import collections

import numpy as np

from dopamine_gm.agents.interface import AgentInfo, Outcomes
from dopamine_gm.analysis.calibration import discounted_returns
from dopamine_gm.environments.base import Reward
from dopamine_gm.output import console
from dopamine_gm.training.phases import Phase

# As a share of the support's width. Rounding must not set the warning off.
_MARGIN = 1e-6


class SupportWatch:
    """For returns that an agent with fixed atoms, such as C51, cannot represent."""

    def __init__(self, info: AgentInfo) -> None:
        self._info, self._support = info, info.support
        self._rewards: dict[int, list[Reward]] = collections.defaultdict(list)

    def __call__(self, phase: Phase, outcomes: Outcomes) -> None:
        if not self._support:
            return
        for lane, reward, _, ends, terminal in zip(phase.stepped, *outcomes, strict=True):
            self._rewards[lane].append(reward)
            if ends and self._support:
                self._check(np.array(self._rewards.pop(lane)), terminal, *self._support)

    def _check(self, rewards: np.ndarray, terminal: bool, low: float, high: float) -> None:
        returns = discounted_returns(rewards, np.zeros(len(rewards)), self._info.gamma)
        # What a time-out cut off could have been any return within the support.
        left = self._info.gamma ** np.arange(len(rewards), 0, -1) * (not terminal)
        excess = np.maximum(low - (returns + left * high), returns + left * low - high)
        if excess.max() > _MARGIN * (high - low):
            self._support = None
            console.warn(
                f"A discounted return of {returns[excess.argmax()]:,.4g} lies outside the agent's "
                f"support, {low:g} to {high:g}, and is learned as the nearest end of that. "
                f"{self._info.support_settings} set the support."
            )


class LengthWatch:
    """For episodes that outlast a lane's whole share of an iteration."""

    def __init__(self) -> None:
        self._has_warned = False

    def __call__(self, phase: Phase, outcomes: Outcomes) -> None:
        if self._has_warned or phase.width == 1 or not phase.learned or phase.learns:
            return
        share = phase.learned // phase.width
        if any(phase.lengths[lane] >= share for lane in phase.stepped if lane not in phase.ended):
            self._has_warned = True
            console.warn(
                f"Each environment learns from {share:,} steps an iteration, and an episode is "
                "longer, so its end is never learned. Raise Runner.training_steps, or lower "
                "ResumableRunner.num_envs."
            )
