"""The loss is a list of terms. Each sets a prediction beside its target, and measures the gap."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import tensorflow as tf

from dopamine_gm.acting.network_predictor import NetworkPredictor
from dopamine_gm.acting.predictor import best_action
from dopamine_gm.acting.state import State
from dopamine_gm.distributions import Distribution
from dopamine_gm.experience.steps import Steps, Transitions
from dopamine_gm.learning.likelihood import crowding, half_blurred, log_loss
from dopamine_gm.learning.spares import in_use, spare_components, waiting
from dopamine_gm.learning.targets import AmongLegal, Double, Returns, Target
from dopamine_gm.learning.traces import Trace
from dopamine_gm.learning.update_rules import UpdateRule
from dopamine_gm.metrics import Metric
from dopamine_gm.networks.base import Network
from dopamine_gm.risk import Mean, RiskMeasure

# In steps: the length of episode at which `value_error` has its given weight, and the length below
# which that weight grows no further.
_USUAL_EPISODE, _SHORT_EPISODE = 25.0, 5.0
_WIDE = 3.0  # the stddev beyond which that error counts for less, where a typical return is 8


class Networks(NamedTuple):
    """As a term sees them. `outputs(network, state, training=False)` gives raw outputs."""

    online: Network
    frozen: Network
    outputs: Callable[..., tf.Tensor]


class Batch(NamedTuple):
    """What a term takes from B stretches, in the task's units."""

    transitions: Transitions  # B rows for each horizon of its trace
    states: list[State]  # those at the start, and then those at each horizon
    actions: Any  # [B, T], or None if the trace need not be cut where they left the policy

    def joining(self, networks: Networks) -> Networks:
        """Networks that take the transitions' states, and run only once on each of `states`."""
        (first, *later), (*_, before, after) = self.states, self.transitions
        parts = {id(before): [first] * len(later), id(after): later}

        def outputs(network: Network, state: State, training: bool = False) -> tf.Tensor:
            asked = parts.get(id(state), [state])
            return tf.concat([networks.outputs(network, x, training) for x in asked], 0)

        return networks._replace(outputs=outputs)


class Lesson(NamedTuple):
    """The return of these actions [B] in these states should be the `target`, of batch [B]."""

    states: State
    actions: Any
    target: Any  # in the network's units


class Pair(NamedTuple):
    """Two distributions of batch [B], in the network's units, and the states that they are of."""

    prediction: Any
    target: Any
    states: State
    actions: Any = None  # [B]
    emphasis: Any = None  # [B]: the weights of the losses that are `emphasised`, if there are any


# From a pair to losses [B], with the gradient of a distance, though not always its value.
Loss = Callable[[Pair], tf.Tensor]


@dataclasses.dataclass
class Term(abc.ABC):
    """Learns the first step of each stretch from those after it, by the sum of its `losses`."""

    predictor: NetworkPredictor
    gamma: float
    trace: Trace
    losses: Sequence[Loss]

    is_random = False

    def batch(self, steps: Steps, draws: tf.Tensor | None) -> Batch:
        """`draws` [B] are uniform from 0 to 1, if any term `is_random`."""
        actions = steps.actions if self.trace.cuts and not steps.cut else None
        steps, horizons = steps.on_policy() if self.trace.cuts else steps, self.trace.horizons
        states = [steps.states[time] for time in (0, *horizons)]
        return Batch(steps.transitions(horizons, self.gamma), states, actions)

    def lesson(self, networks: Networks, batch: Batch) -> Lesson:
        """It needs no gradient, so it can be worked out once and learned many times."""
        networks, scaling = batch.joining(networks), self.predictor.scaling
        scaled = batch.transitions._replace(rewards=scaling.down(batch.transitions.rewards))
        follows, length = self._follows(networks, batch), self._episode_length(batch)
        target = self.trace.mix(self._target(networks, scaled), follows, length)
        return Lesson(batch.states[0], scaled.actions[: follows.shape[0]], target)

    def pair(self, networks: Networks, lesson: Lesson) -> Pair:
        outputs = networks.outputs(networks.online, lesson.states, True)
        prediction = self._return(networks.online, outputs, lesson.states, lesson.actions)
        target = self.predictor.head.project(self._pulled_to(prediction, lesson.target))
        return Pair(prediction, target.map(tf.stop_gradient), lesson.states, lesson.actions)

    @abc.abstractmethod
    def _return(self, network: Network, outputs: Any, state: State, actions: Any) -> Distribution:
        """What its head makes of a network's raw outputs, for those actions: batch [B]."""

    @abc.abstractmethod
    def _target(self, networks: Networks, batch: Transitions) -> Distribution:
        """One for each transition."""

    def _episode_length(self, batch: Batch) -> Any:
        """The mean of recent ones or, if that is more, of those that the batch's steps lie in.

        Where exploration ends many episodes early, the policy's own are far longer than the mean.
        """
        mean, steps = self.predictor.scaling.episode_length, batch.states[0].step
        if steps is None:
            return mean
        return tf.maximum(mean, 2 * tf.reduce_mean(tf.cast(steps, tf.float32)))

    def _pulled_to(self, prediction: Distribution, target: Distribution) -> Distribution:
        return target

    def _chooser(self, networks: Networks) -> Network:
        """The network whose policy the targets are the return of."""
        return networks.frozen

    def _follows(self, networks: Networks, batch: Batch) -> tf.Tensor:
        """Whether the action after each horizon but the last was the policy's."""
        *times, _ = horizons = self.trace.horizons
        if batch.actions is None or not times:
            return tf.fill([batch.states[0].frames.shape[0], len(times)], True)
        best = tf.cast(self._choice(networks, batch.transitions.next_states), tf.int32)
        by_time = tf.transpose(tf.reshape(best, [len(horizons), -1])[:-1])
        return tf.equal(by_time, tf.gather(batch.actions, times, axis=1))

    def _choice(self, networks: Networks, state: State) -> tf.Tensor:
        returns = self.predictor.control(networks.outputs(self._chooser(networks), state))
        return best_action(self._ranking(state)(returns))

    def _ranking(self, state: State) -> RiskMeasure:
        """For the network's returns. A user's own measure may depend on the task's units."""
        measure, up = self.predictor.ranking(state), self.predictor.scaling.up
        scaled = measure if isinstance(measure, Mean) else lambda returns: measure(up(returns))
        return scaled if state.legal is None else AmongLegal(scaled, state.legal)


@dataclasses.dataclass
class Bellman(Term):
    """Trains the head that chooses actions towards the agent's `target`."""

    target: Target
    update_rule: UpdateRule

    def _return(self, network: Network, outputs: Any, state: State, actions: Any) -> Distribution:
        # Picking first spares the head the other actions. A mask's gradient is a fast one.
        is_taken = tf.one_hot(actions, outputs.shape[1], on_value=True, off_value=False)
        return self.predictor.control(tf.reduce_sum(tf.where(is_taken[..., None], outputs, 0), 1))

    def _target(self, networks: Networks, batch: Transitions) -> Distribution:
        def returns(network: Network) -> Returns:
            def of(states: State, training: bool = False) -> Distribution:
                return self.predictor.control(networks.outputs(network, states, training))

            return of

        online, frozen = returns(networks.online), returns(networks.frozen)
        return self.target(online, frozen, self._ranking(batch.next_states), batch)

    def _pulled_to(self, prediction: Distribution, target: Distribution) -> Distribution:
        return self.update_rule(prediction, target)

    def _chooser(self, networks: Networks) -> Network:
        return networks.online if isinstance(self.target, Double) else networks.frozen


@dataclasses.dataclass
class Restocked(Bellman):
    """One step, from a random stock. The task does not depend on the stock, so any will do.

    That is untrue of longer stretches, whose later actions were chosen for the stock that was held.
    """

    is_random = True

    def batch(self, steps: Steps, draws: tf.Tensor | None) -> Batch:
        step, stock = super().batch(steps, draws).transitions, self.predictor.stock
        assert stock
        drawn = stock.at(draws)
        step = step._replace(
            states=step.states._replace(stock=drawn),
            next_states=step.next_states._replace(stock=stock.after(drawn, step.rewards)),
        )
        return Batch(step, [step.states, step.next_states], None)


@dataclasses.dataclass
class Forecasting(Term):
    """Trains the second head towards its own return at the first head's best action."""

    with_clock: bool = False

    def _return(self, network: Network, outputs: Any, state: State, actions: Any) -> Distribution:
        step = state.step if self.with_clock else None
        return self.predictor.forecast(network, outputs, step).select(actions)

    def _target(self, networks: Networks, batch: Transitions) -> Distribution:
        frozen, later = networks.frozen, batch.next_states
        outputs, best = networks.outputs(frozen, later), self._choice(networks, later)
        return self._return(frozen, outputs, later, best).affine(batch.rewards, batch.discounts)


def distance(metric: Metric) -> Loss:
    return lambda pair: metric.surrogate(pair.prediction, pair.target)


def likelihood(weight: float) -> Loss:
    def loss(pair: Pair) -> tf.Tensor:
        fit = log_loss(half_blurred(pair.prediction), half_blurred(pair.target))
        return weight * (fit + crowding(pair.prediction))

    return loss


def spares(weight: float, num_actions: int) -> Loss:
    """Keeps the components that a mixture does not use ready, in case the log loss needs them."""

    def loss(pair: Pair) -> tf.Tensor:
        is_spare = spare_components(in_use(pair.prediction), tf.one_hot(pair.actions, num_actions))
        return weight * tf.reduce_sum(is_spare * waiting(pair.prediction, pair.target), -1)

    return loss


def emphasised(loss: Loss) -> Loss:
    return lambda pair: loss(pair) if pair.emphasis is None else pair.emphasis * loss(pair)


def shortfall(predictor: NetworkPredictor) -> Loss:
    """The error in the one figure by which `EpisodeCVaR` chooses."""
    measure: Any = predictor.measure
    down = predictor.scaling.down
    return lambda pair: measure.loss(down(pair.states.stock), pair.prediction, pair.target)


def value_error(
    predictor: NetworkPredictor, weight: float, is_one_step: bool = False, grows: bool = False
) -> Loss:
    """The squared error in the mean or, with a stock, in the value that `EpisodeCVaR` ranks by.

    The errors of single steps add up to a bias over a long episode, so there they count for less.
    If the weight `grows`, the errors also count for more in a short episode.

    Where the predicted stddev is large, an error is measured against it. The squares of a rare,
    huge outcome would otherwise drown the losses that learn the return's shape.
    """
    scaling, measure = predictor.scaling, cast(Any, predictor.measure)
    shortest = _SHORT_EPISODE if grows else _USUAL_EPISODE
    longest = math.inf if is_one_step else _USUAL_EPISODE

    def value(returns: Distribution, states: State) -> tf.Tensor:
        return (
            measure.value(scaling.down(states.stock), returns)
            if predictor.stock
            else returns.mean()
        )

    def loss(pair: Pair) -> tf.Tensor:
        error = value(pair.prediction, pair.states) - value(pair.target, pair.states)
        error /= tf.maximum(tf.stop_gradient(pair.prediction.stddev()) / _WIDE, 1.0)
        squares = tf.reduce_sum(error**2, list(range(1, error.shape.rank)))  # over any objectives
        length = tf.where(scaling.episode_length > 0, scaling.episode_length, _USUAL_EPISODE)
        return weight * squares * _USUAL_EPISODE / tf.clip_by_value(length, shortest, longest)

    return loss
