"""Targets: the return distribution that a batch's states and actions are trained towards."""

import dataclasses
from typing import Protocol

import gin
import tensorflow as tf

from dopamine_gm.agents.batch import Batch
from dopamine_gm.distributions import Distribution
from dopamine_gm.risk import RiskMeasure


class Returns(Protocol):
    def __call__(self, states: tf.Tensor, training: bool = False) -> Distribution:
        """A network with its head, on a batch's `states` or `next_states`: batch [B, actions]."""


class Target(Protocol):
    def __call__(
        self, online: Returns, frozen: Returns, risk: RiskMeasure, batch: Batch
    ) -> Distribution:
        """A distribution of batch [B]. `frozen` is the target network. No gradient passes."""


@gin.configurable
@dataclasses.dataclass
class Greedy:
    """r + γ Z(s', a*), where the target network gives both Z and a*, the best under `risk`."""

    def __call__(
        self, online: Returns, frozen: Returns, risk: RiskMeasure, batch: Batch
    ) -> Distribution:
        next_returns = frozen(batch.next_states)
        best = next_returns.select(tf.argmax(risk(next_returns), axis=-1))
        return best.affine(shift=batch.rewards, scale=batch.discounts)
