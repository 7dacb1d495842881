"""Watches the episodes for what would quietly spoil a run, and warns of each thing once."""

import collections

import numpy as np

from dopamine_gm.acting.statistics import RunningStatistics
from dopamine_gm.acting.survey import ReturnSurvey
from dopamine_gm.acting.units import TYPICAL_RETURN, Scaling
from dopamine_gm.agents import Agent, Outcomes
from dopamine_gm.analysis.calibration import discounted_returns
from dopamine_gm.environments.base import Environment, Reward
from dopamine_gm.output import console
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.phases import Phase

# As a share of the support's width. Rounding must not set the warning off.
_MARGIN = 1e-6
# How many times too large or too small a scale may be, and the steps between two looks at it.
_FAR, _STEPS_BETWEEN_LOOKS = 50, 500


class SupportWatch:
    """For returns that an agent with fixed atoms, such as C51, cannot represent."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._info = agent, agent.info
        self._is_on = bool(self._info.support or self._info.support_settings)
        self._rewards: dict[tuple[str, int], list[Reward]] = collections.defaultdict(list)

    def __call__(self, phase: Phase, outcomes: Outcomes) -> None:
        if not self._is_on:
            return
        for lane in phase.stepped:
            self._rewards[phase.name, lane].append(outcomes.rewards[lane])
            if outcomes.ends[lane]:
                rewards = np.array(self._rewards.pop((phase.name, lane)))
                # An agent that finds its own scale has no support until it has.
                self._info = self._info if self._info.support else self._agent.info
                if self._is_on and self._info.support:
                    self._check(rewards, outcomes.terminals[lane], *self._info.support)

    def _check(self, rewards: np.ndarray, terminal: bool, low: float, high: float) -> None:
        returns = discounted_returns(rewards, np.zeros(len(rewards)), self._info.gamma)
        # What a time-out cut off could have been any return within the support.
        left = self._info.gamma ** np.arange(len(rewards), 0, -1) * (not terminal)
        excess = np.maximum(low - (returns + left * high), returns + left * low - high)
        if excess.max() > _MARGIN * (high - low):
            self._is_on = False
            console.warn(
                f"A discounted return of {returns[excess.argmax()]:,.4g} lies outside the agent's "
                f"support, {low:g} to {high:g}, and is learned as the nearest end of that. "
                f"{self._info.support_settings} set the support."
            )


class ScaleWatch:
    """For rewards far from the unit that kernel widths, floors and first outputs are set in."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._statistics = agent, RunningStatistics()
        self._rewards: list[Reward] = []
        self._has_warned = False

    def __call__(self, phase: Phase, outcomes: Outcomes) -> None:
        if self._has_warned:
            return
        self._rewards += outcomes.rewards
        if len(self._rewards) < _STEPS_BETWEEN_LOOKS and not phase.is_over:
            return
        self._statistics.add_rewards(self._rewards)
        self._rewards.clear()
        found, assumed = self._statistics.return_scale(), self._agent.info.return_scale
        if found and assumed and not 1 / _FAR < found / assumed < _FAR:
            self._has_warned = True
            remedy = "'auto', as gin_configs/gymnasium does" if assumed == 1 else f"{found:.2g}"
            console.warn(
                f"This task's rewards are of size {found:.2g}, but the agent's settings suit about "
                f"{assumed:.2g}, so its returns and their risk may come out wrong. In a new run, "
                f"bind Units.return_scale = {remedy}."
            )


class GrowthWatch:
    """For returns that outgrow a scale which followed the task's totals, once that has stopped."""

    def __init__(self, scaling: Scaling) -> None:
        self._scaling, self._survey = scaling, ReturnSurvey(scaling.gamma)
        self._next_look, self._has_warned = _STEPS_BETWEEN_LOOKS, False

    def __call__(self, phase: Phase, outcomes: Outcomes) -> None:
        if self._has_warned or self._scaling.is_following or not phase.trains:
            return
        self._survey.note_rewards(outcomes.rewards, outcomes.ends)
        if self._survey.steps < self._next_look:
            return
        self._next_look += _STEPS_BETWEEN_LOOKS
        found, assumed = self._survey.typical_return(), TYPICAL_RETURN * (self._scaling.scale or 1)
        if found and found > _FAR * assumed:
            self._has_warned = True
            console.warn(
                f"This task's returns have grown to about {found:.2g} since its units were fixed "
                f"to suit {assumed:.2g}, so they and their risk may come out wrong. In a new run, "
                "raise total_steps, which lets the units follow the task for longer."
            )


def scale_watch(agent: Agent) -> ScaleWatch | GrowthWatch:
    scaling = agent.predictor().scaling
    return GrowthWatch(scaling) if scaling and scaling.suits_totals else ScaleWatch(agent)


class LimitWatch:
    """For a gymnasium task's episodes that our limit ends, and not its own."""

    def __init__(self, environment: Environment, settings: RunnerBindings) -> None:
        self._limits = {
            settings.max_steps_per_episode: "Runner.max_steps_per_episode",
            environment.imposed_limit: "GymnasiumEnvironment.default_time_limit",
        }
        # CartPole's own files choose their limit, and the other suites' protocols theirs.
        is_cartpole = environment.game.startswith("CartPole")
        self._is_on = environment.suite == "gymnasium" and not is_cartpole

    def __call__(self, phase: Phase, outcomes: Outcomes) -> None:
        if self._is_on and phase.cut_short:
            self._is_on, length = False, phase.ended[phase.cut_short[0]].length
            console.warn(
                f"{self._limits[length]} cut an episode at {length:,} steps, before the task ended "
                "it. If you did not mean that, raise it or set it to None."
            )
