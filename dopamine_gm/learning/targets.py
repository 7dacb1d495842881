"""Targets: the return distribution that a batch's states and actions are trained towards."""

import dataclasses
import math
from typing import Any, Protocol

import gin
import tensorflow as tf

from dopamine_gm.acting.predictor import best_action
from dopamine_gm.acting.state import State, only_legal
from dopamine_gm.distributions import Distribution, Particles, Univariate
from dopamine_gm.errors import ConfigError, check_number
from dopamine_gm.experience.steps import Transitions
from dopamine_gm.learning import traces
from dopamine_gm.risk import Mean, RiskMeasure

_NO_CHANCE = 200.0  # a gap in logits whose exponential is 0 in float32


class Returns(Protocol):
    def __call__(self, states: State, training: bool = False) -> Distribution:
        """A network with its head, on a batch's `states` or `next_states`: batch [B, actions]."""


class Target(Protocol):
    def __call__(
        self, online: Returns, frozen: Returns, risk: RiskMeasure, batch: Transitions
    ) -> Distribution:
        """A distribution of batch [B]. `frozen` is the target network. No gradient passes."""


@dataclasses.dataclass
class AmongLegal:
    """The `risk` that a target is given on a task with masks: no illegal action is ever best."""

    measure: RiskMeasure
    legal: Any  # [B, actions]

    def __call__(self, returns: Distribution) -> tf.Tensor:
        return only_legal(self.measure(returns), self.legal)


@gin.configurable
@dataclasses.dataclass
class Greedy:
    """r + γ Z(s', a*), where the target network gives both Z and a*, the best under `risk`."""

    def __call__(
        self, online: Returns, frozen: Returns, risk: RiskMeasure, batch: Transitions
    ) -> Distribution:
        next_returns = frozen(batch.next_states)
        best = next_returns.select(best_action(risk(next_returns)))
        return best.affine(shift=batch.rewards, scale=batch.discounts)


@gin.configurable
@dataclasses.dataclass
class Double:
    """As `Greedy`, but the online network chooses a* (van Hasselt et al. 2016)."""

    def __call__(
        self, online: Returns, frozen: Returns, risk: RiskMeasure, batch: Transitions
    ) -> Distribution:
        choice = best_action(risk(online(batch.next_states)))
        best = frozen(batch.next_states).select(choice)
        return best.affine(shift=batch.rewards, scale=batch.discounts)


@gin.configurable
@dataclasses.dataclass
class Munchausen:
    """r + α max(τ log π(a|s), clip) + γ (Z(s', a') - τ log π(a'|s')), for a' drawn from π(·|s').

    π is the softmax of the target network's means over τ (Vieillard et al. 2020, equation 2).
    What is learned includes those logarithms, and so is not the distribution of the return.

    Attributes:
        tau: the temperature, in units of reward.
        alpha: the weight of the action's own logarithm. 0 gives soft DQN.
        clip: the floor of that logarithm, times τ.
    """

    tau: float = 0.03
    alpha: float = 0.9
    clip: float = -1.0

    def __post_init__(self) -> None:
        check_number("Munchausen.tau", self.tau)
        check_number("Munchausen.alpha", self.alpha, 0, 1, "[]")
        check_number("Munchausen.clip", self.clip, -math.inf, 0, "(]")

    def __call__(
        self, online: Returns, frozen: Returns, risk: RiskMeasure, batch: Transitions
    ) -> Distribution:
        returns, next_returns = frozen(batch.states), frozen(batch.next_states)
        measure = risk.measure if isinstance(risk, AmongLegal) else risk
        if not (isinstance(returns, Univariate) and isinstance(measure, Mean)):
            raise ConfigError(
                "Munchausen adds terms of its own to a scalar reward, so the risk in what it "
                "learns is not the task's. With vector rewards or a risk other than @Mean(), set "
                "the agent's target to @Greedy() or @Double()."
            )
        log_policy = self._log_policy(returns, batch.states)
        next_log_policy = self._log_policy(next_returns, batch.next_states)
        taken = tf.gather(log_policy, batch.actions, batch_dims=1)
        bonus = self.alpha * tf.maximum(self.tau * taken, self.clip)
        soft = _mixed(next_returns.affine(-self.tau * next_log_policy, 1), tf.exp(next_log_policy))
        return soft.affine(shift=batch.rewards + bonus, scale=batch.discounts)

    def _log_policy(self, returns: Distribution, states: State) -> tf.Tensor:
        logits = returns.mean() / self.tau
        if states.legal is None:
            return tf.nn.log_softmax(logits)
        # Finite, as it is multiplied by a chance of 0.
        floor = tf.reduce_min(logits, -1, keepdims=True) - _NO_CHANCE
        return tf.nn.log_softmax(tf.maximum(only_legal(logits, states.legal), floor))


def _mixed(returns: Any, policy: tf.Tensor) -> Distribution:
    """From batch [B, A] to batch [B]: the exact mixture, with A times the components or atoms.

    Particles cannot take weights, so their quantiles are averaged, as in Vieillard et al.'s M-IQN.
    That keeps their number and the mixture's mean.
    """
    if isinstance(returns, Particles):
        return Particles(tf.reduce_sum(policy[..., None] * tf.sort(returns.values), -2))
    return traces.mixture(returns, policy)
