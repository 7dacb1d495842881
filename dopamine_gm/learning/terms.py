"""The loss is a list of terms. Each sets a prediction beside its target, and measures the gap."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from dopamine_gm.acting.network_predictor import NetworkPredictor
from dopamine_gm.acting.predictor import best_action
from dopamine_gm.acting.state import State
from dopamine_gm.distributions import Distribution
from dopamine_gm.experience.steps import Steps, Transitions
from dopamine_gm.learning.targets import Returns, Target
from dopamine_gm.learning.update_rules import UpdateRule
from dopamine_gm.losses import weights_log_loss
from dopamine_gm.metrics import Metric
from dopamine_gm.networks.base import Network
from dopamine_gm.risk import Mean, RiskMeasure


class Networks(NamedTuple):
    """As a term sees them. `outputs(network, state, training=False)` gives raw outputs."""

    online: Network
    frozen: Network
    outputs: Callable[..., tf.Tensor]


class Pair(NamedTuple):
    """Two distributions of batch [B], in the network's units, and the states that they are of."""

    prediction: Any
    target: Any
    states: State


# From a pair to losses [B], with the gradient of a distance, though not always its value.
Loss = Callable[[Pair], tf.Tensor]


@dataclasses.dataclass
class Term(abc.ABC):
    """Learns from the first `horizon` steps of each stretch, by the sum of its `losses`."""

    predictor: NetworkPredictor
    gamma: float
    horizon: int
    losses: Sequence[Loss]

    is_random = False

    def transitions(self, steps: Steps, draws: tf.Tensor) -> Transitions:
        """In the task's units. `draws` [B] are uniform from 0 to 1, if any term `is_random`."""
        return steps.transitions(self.horizon, self.gamma)

    def pair(self, networks: Networks, batch: Transitions) -> Pair:
        scaled = batch._replace(rewards=self.predictor.scaling.down(batch.rewards))
        prediction, target = self._compare(networks, scaled)
        target = self.predictor.head.project(target).map(tf.stop_gradient)
        return Pair(prediction, target, batch.states)

    @abc.abstractmethod
    def _compare(self, networks: Networks, batch: Transitions) -> tuple[Any, Any]: ...

    def _ranking(self, state: State) -> RiskMeasure:
        """For the network's returns. A user's own measure may depend on the task's units."""
        measure, up = self.predictor.ranking(state), self.predictor.scaling.up
        return measure if isinstance(measure, Mean) else lambda returns: measure(up(returns))


@dataclasses.dataclass
class Bellman(Term):
    """Trains the head that chooses actions towards the agent's `target`."""

    target: Target
    update_rule: UpdateRule

    def _compare(self, networks: Networks, batch: Transitions) -> tuple[Any, Any]:
        def returns(network: Network) -> Returns:
            def of(states: State, training: bool = False) -> Distribution:
                return self.predictor.control(networks.outputs(network, states, training))

            return of

        online, frozen = returns(networks.online), returns(networks.frozen)
        bellman = self.target(online, frozen, self._ranking(batch.next_states), batch)
        prediction = online(batch.states, training=True).select(batch.actions)
        return prediction, self.update_rule(prediction, bellman)


@dataclasses.dataclass
class Restocked(Bellman):
    """One step, from a random stock. The task does not depend on the stock, so any will do.

    That is untrue of longer stretches, whose later actions were chosen for the stock that was held.
    """

    is_random = True

    def transitions(self, steps: Steps, draws: tf.Tensor) -> Transitions:
        batch, stock = super().transitions(steps, draws), self.predictor.stock
        assert stock and self.horizon == 1
        drawn = stock.at(draws)
        return batch._replace(
            states=batch.states._replace(stock=drawn),
            next_states=batch.next_states._replace(stock=stock.after(drawn, batch.rewards)),
        )


@dataclasses.dataclass
class Forecasting(Term):
    """Trains the second head towards its own return at the first head's best action."""

    with_clock: bool = False

    def _compare(self, networks: Networks, batch: Transitions) -> tuple[Any, Any]:
        def forecast(network: Network, outputs: tf.Tensor, state: State) -> Distribution:
            return self.predictor.forecast(
                network, outputs, state.step if self.with_clock else None
            )

        online, frozen, outputs = networks
        now, later = outputs(online, batch.states, True), outputs(frozen, batch.next_states)
        choice = best_action(self._ranking(batch.next_states)(self.predictor.control(later)))
        rest = forecast(frozen, later, batch.next_states).select(choice)
        prediction = forecast(online, now, batch.states).select(batch.actions)
        return prediction, rest.affine(batch.rewards, batch.discounts)


def distance(metric: Metric) -> Loss:
    return lambda pair: metric.surrogate(pair.prediction, pair.target)


def likelihood(weight: float) -> Loss:
    return lambda pair: weight * weights_log_loss(pair.prediction, pair.target)


def shortfall(predictor: NetworkPredictor) -> Loss:
    """The error in the one figure by which `EpisodeCVaR` chooses."""
    measure: Any = predictor.measure
    down = predictor.scaling.down
    return lambda pair: measure.loss(down(pair.states.stock), pair.prediction, pair.target)
