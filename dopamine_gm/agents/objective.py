"""The loss, as a function of the online network and its frozen copy."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dopamine_gm.agents.batch import Layout, Sample
from dopamine_gm.agents.forecast import Clock
from dopamine_gm.agents.heads import Head
from dopamine_gm.agents.networks import Forward
from dopamine_gm.agents.targets import Greedy, Returns, Target
from dopamine_gm.agents.update_rules import UpdateRule
from dopamine_gm.distributions import Distribution
from dopamine_gm.losses import weights_log_loss
from dopamine_gm.metrics import Cramer, Metric
from dopamine_gm.risk import EpisodeCVaR, RiskMeasure


class Pair(NamedTuple):
    """Two distributions of batch [B]. No gradient passes through the target."""

    prediction: Distribution
    target: Distribution


@dataclasses.dataclass
class Objective:
    """What is minimised.

    Attributes:
        yardstick: trains a forecast, and gives priorities. Unlike some metrics, the default is a
            true distance, finite against a terminal target, and with unbiased gradients.
        likelihood_weight: that of `weights_log_loss`, which is added for each head.
        clocks: the online network's and the frozen one's, if the forecast has them.
    """

    head: Head
    metric: Metric
    risk: RiskMeasure
    update_rule: UpdateRule
    target: Target = dataclasses.field(default_factory=Greedy)
    yardstick: Metric = dataclasses.field(default_factory=Cramer)
    likelihood_weight: float = 0.0
    clocks: tuple[Clock | None, Clock | None] = (None, None)

    def loss(
        self, online: Forward, frozen: Forward, sample: Sample
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """A scalar with the gradient of the batch's mean distance, though not its value.

        For a weighted sample, also each transition's distance [B], to be its priority.
        """
        control, *forecasts = pairs = self.pairs(online, frozen, sample)
        losses = self.metric.surrogate(*control)
        for forecast in forecasts:
            losses += self.yardstick.surrogate(*forecast)
        for pair in pairs if self.likelihood_weight else ():
            losses += self.likelihood_weight * weights_log_loss(*pair)  # type: ignore[arg-type]
        if isinstance(self.risk, EpisodeCVaR):
            losses += self.risk.loss(sample.stocks, *control)  # type: ignore[arg-type]
        if sample.weights is None:
            return tf.reduce_mean(losses), None
        distances = tf.sqrt(tf.maximum(self.yardstick(*control), 0))
        return tf.reduce_mean(sample.weights * losses), distances

    def pairs(self, online: Forward, frozen: Forward, sample: Sample) -> list[Pair]:
        """That of the head which chooses actions, then any forecast's, and then its clock's."""
        batch = sample.batch
        risk = self.risk
        if isinstance(risk, EpisodeCVaR):
            risk = risk.at(sample.next_stocks)
        bellman = self.target(self._returns(online), self._returns(frozen), risk, batch)
        outputs = online(batch.states, training=True)
        prediction = self.control(outputs).select(batch.actions)
        control = self._pair(prediction, self.update_rule(prediction, bellman))
        if sample.longer is None:
            return [control]
        return [control, *self._forecast_pairs(outputs, frozen(sample.longer.next_states), sample)]

    def control(self, outputs: tf.Tensor) -> Distribution:
        """The returns that choose actions, from raw outputs [B, actions, size]."""
        return self.head(outputs[..., : self.head.size])

    def forecast(
        self, outputs: tf.Tensor, times: tf.Tensor | None = None, is_frozen: bool = False
    ) -> Distribution:
        """The second head's returns, or the only head's. A clock corrects them for `times` [B]."""
        outputs, clock = outputs[..., -self.head.size :], self.clocks[is_frozen]
        return self.head(clock(outputs, times) if clock and times is not None else outputs)

    def check(self, layout: Layout, num_actions: int) -> None:
        """Refuses parts that have no meaning together, by trying them on one blank transition."""
        one = dataclasses.replace(layout, batch_size=1)
        outputs = tf.constant(np.tile(self.head.initial_bias(), (1, num_actions, 1)), tf.float32)

        def untrained(states: tf.Tensor, training: bool = False) -> tf.Tensor:
            return outputs

        self.loss(untrained, untrained, one.for_networks(tf.zeros(one.size, tf.uint8)))

    def _forecast_pairs(self, outputs: tf.Tensor, later: tf.Tensor, sample: Sample) -> list[Pair]:
        """The forecast is also learned without its clock, for callers that know no time."""
        longer: Any = sample.longer
        choice = tf.argmax(self.risk(self.control(later)), -1)

        def pair(now: tf.Tensor | None = None, then: tf.Tensor | None = None) -> Pair:
            rest = self.forecast(later, then, is_frozen=True).select(choice)
            prediction = self.forecast(outputs, now).select(longer.actions)
            return self._pair(prediction, rest.affine(longer.rewards, longer.discounts))

        return (
            [pair()] if sample.times is None else [pair(), pair(*tf.unstack(sample.times, axis=1))]
        )

    def _pair(self, prediction: Distribution, target: Distribution) -> Pair:
        return Pair(prediction, self.head.project(target).map(tf.stop_gradient))

    def _returns(self, network: Forward) -> Returns:
        return lambda states, training=False: self.control(network(states, training))
