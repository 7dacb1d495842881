"""The one learner: compiled steps of the optimizer on a list of terms."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.network_predictor import NetworkPredictor
from dopamine_gm.acting.state import State
from dopamine_gm.basics.arrays import Arrays, Reader, assign
from dopamine_gm.distributions import Mixture
from dopamine_gm.errors import ConfigError
from dopamine_gm.experience.prioritized_replay import UPDATES_BETWEEN_PRIORITIES
from dopamine_gm.experience.steps import Spec, Steps, Transitions
from dopamine_gm.learning import packing
from dopamine_gm.learning.optimizer import Optimizer
from dopamine_gm.learning.terms import Forecasting, Networks, Pair, Term
from dopamine_gm.metrics import Metric
from dopamine_gm.networks import compiled
from dopamine_gm.networks.base import Network

_LIVE_WEIGHT = 0.01


class _Pass(NamedTuple):
    """One run of a network on one of a batch's states, which its place in their list names."""

    network: Network
    place: int
    training: bool


@dataclasses.dataclass
class Objective:
    """What is minimised."""

    terms: Sequence[Term]  # The first is that of the head which chooses actions.
    metric: Metric  # the agent's own, which TensorBoard shows
    # Gives priorities, and the forecast's figure. Unlike some metrics, the default is a true
    # distance, finite against a terminal target, and with unbiased gradients.
    distance: Metric


@dataclasses.dataclass(eq=False)
class Learner:
    """Holds the frozen network and the optimizer, on the predictor's device.

    With `jit_compile` the whole update is one XLA program, as a GPU wants. Without, XLA compiles
    only what lies above the network's lower layers, as oneDNN's convolutions are faster on a CPU.
    """

    predictor: NetworkPredictor
    objective: Objective
    optimizer: Optimizer
    spec: Spec
    jit_compile: bool

    def __post_init__(self) -> None:
        predictor, spec = self.predictor, self.spec
        self.online, self.target = (
            predictor.network,
            predictor.create_network(bool(predictor.stock)),
        )
        self._is_random = any(term.is_random for term in self.objective.terms)
        self._passes = self._find_passes()
        self._is_in_background = False
        self._latest: Any = None  # the latest update's result
        # Kept on the device, so that no update makes the host wait.
        self._diverged_at = tf.Variable(0, dtype=tf.int64)
        self._gradient_norm = tf.Variable(0.0)
        self._distances = tf.Variable(tf.zeros([UPDATES_BETWEEN_PRIORITIES, spec.batch_size]))
        self.compiled_update = compiled.Function(self._update, predictor.device, self.jit_compile)
        self._compiled_measure = compiled.Function(self._measure, predictor.device, False)
        self.sync_target()

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """Its own, under their names in a checkpoint."""
        named = {f"target/{name}": each for name, each in self.target.weights.items()}
        named |= {f"adam/{name}": each for name, each in self.optimizer.variables.items()}
        return named | ({"priorities/distances": self._distances} if self.spec.weighted else {})

    def pack(self, steps: Steps, rng: np.random.Generator) -> np.ndarray:
        """What `update` and `measure` take."""
        draws = rng.random(len(steps.actions)).astype(np.float32) if self._is_random else None
        return packing.pack(steps, draws)

    def trace(self) -> None:
        packed = self.pack(self.spec.blank(), np.random.default_rng(0))
        for function in (self.compiled_update, self._compiled_measure):
            function.program(packed)

    def update(self, packed: np.ndarray) -> None:
        self.predictor.scaling.settle()
        if self._is_in_background and self._latest is not None:
            self._latest.numpy()  # Waits, so that batches never pile up in memory.
        self._latest = self.compiled_update(packed)

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """`update` returns at once. TensorFlow keeps calls in order, so no result changes."""
        was_synchronous = tf.config.experimental.get_synchronous_execution()
        tf.config.experimental.set_synchronous_execution(False)
        self._is_in_background = True
        try:
            yield
        finally:
            self._is_in_background = False
            tf.config.experimental.set_synchronous_execution(was_synchronous)

    def measure(self, packed: np.ndarray) -> dict[str, float]:
        """Figures for TensorBoard, on one batch."""
        return {name: float(value) for name, value in self._compiled_measure(packed).items()}

    def diverged_at(self) -> int:
        """The number of the first update whose loss or gradient was not finite, or 0."""
        return int(self._diverged_at.numpy())

    def distances(self) -> np.ndarray:
        """Of the latest weighted updates, oldest first: shape [UPDATES_BETWEEN_PRIORITIES, B]."""
        return self._distances.numpy()

    def sync_target(self) -> None:
        for name, weight in self.online.weights.items():
            self.target.weights[name].assign(weight)

    def state(self) -> Arrays:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def restore(self, read: Reader) -> None:
        assign(self.variables, read)

    def pairs(self, packed: Any) -> list[Pair]:
        """Each term's prediction and target. It moves no state of the network."""
        batches = self._batches(*self._unpack(packed))
        return self._pairs(batches, lambda net, x, _=False: net(self.predictor.inputs(x)))

    def loss(self, pairs: Sequence[Pair], weights: tf.Tensor | None) -> tf.Tensor:
        """A scalar with the gradient of the batch's mean distance, though not its value."""
        terms = zip(self.objective.terms, pairs, strict=True)
        losses = tf.add_n([loss(pair) for term, pair in terms for loss in term.losses])
        return tf.reduce_mean(losses if weights is None else weights * losses)

    def _update(self, packed: tf.Tensor) -> tf.Tensor:
        """The lower layers run first, then all that lies above them, and then the way back."""
        in_parts = not self.jit_compile and self.objective.metric.compilable
        steps, draws = compiled.part(self._unpack, in_parts)(packed)
        batches = self._batches(steps, draws)
        states, lower = _states_of(batches), self.online.lower_weights
        upper = {name: x for name, x in self.online.trainable.items() if name not in lower}
        prepare = compiled.part(
            lambda x: self.online.for_update(self.predictor.inputs(x)), in_parts
        )
        features, penalties = {}, list[tf.Tensor]()
        for each in self._passes:
            features[each] = each.network.lower(prepare(states[each.place]), each.training)
            penalties = penalties or (each.network.penalties() if each.training else [])
        trained = [each for each in self._passes if each.training]

        def above() -> Any:
            inside = {each: tf.identity(x) for each, x in features.items()}
            outputs = {each: each.network.upper(x) for each, x in inside.items()}
            pairs = self._pairs(batches, lambda *asked: outputs[_find(states, *asked)])
            loss = self.loss(pairs, steps.weights)
            gradients = tf.gradients(loss, [*upper.values(), *(inside[each] for each in trained)])
            squares = None if steps.weights is None else self.objective.distance(*pairs[0][:2])
            return loss, squares, gradients[: len(upper)], gradients[len(upper) :]

        loss, squares, of_upper, slopes = compiled.part(above, in_parts)()
        ends = [(features[x], g) for x, g in zip(trained, slopes, strict=True) if g is not None]
        outputs, upstream = zip(*ends, *((penalty, None) for penalty in penalties), strict=True)
        of_lower = tf.gradients(outputs, [*lower.values()], upstream, unconnected_gradients="zero")
        gradients = dict(zip([*lower, *upper], of_lower + of_upper, strict=True))
        norm = self.optimizer.apply(gradients, self.jit_compile)

        if squares is not None:
            distances = tf.sqrt(tf.maximum(squares, 0))
            self._distances.assign(tf.concat([self._distances[1:], distances[None]], 0))
        self._gradient_norm.assign(norm)
        first = ~tf.math.is_finite(loss + norm) & tf.equal(self._diverged_at, 0)
        self._diverged_at.assign(tf.where(first, self.optimizer.steps, self._diverged_at))
        return norm

    def _measure(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        pairs = self.pairs(packed)
        prediction = self.predictor.scaling.up(pairs[0].prediction)
        figures = {
            "Loss": self.objective.metric(*pairs[0][:2]),
            "GradientNorm": self._gradient_norm.read_value(),
            "QValue": prediction.mean(),
            "Spread": prediction.stddev(),
        }
        if isinstance(prediction, Mixture):
            is_live = tf.cast(prediction.weights > _LIVE_WEIGHT, tf.float32)
            figures["LiveComponents"] = tf.reduce_sum(is_live, -1)
        if isinstance(self.objective.terms[-1], Forecasting):
            figures["ForecastLoss"] = self.objective.distance(*pairs[-1][:2])
        return {name: tf.reduce_mean(figure) for name, figure in figures.items()}

    def _unpack(self, packed: tf.Tensor) -> tuple[Steps, tf.Tensor]:
        draws = np.zeros(self.spec.batch_size, np.float32) if self._is_random else None
        return packing.unpack(packed, self.spec.blank(), draws)

    def _batches(self, steps: Steps, draws: tf.Tensor) -> list[Transitions]:
        return [term.transitions(steps, draws) for term in self.objective.terms]

    def _pairs(self, batches: Sequence[Transitions], outputs: Callable[..., Any]) -> list[Pair]:
        networks, terms = Networks(self.online, self.target, outputs), self.objective.terms
        return [term.pair(networks, batch) for term, batch in zip(terms, batches, strict=True)]

    def _find_passes(self) -> list[_Pass]:
        """Tries the terms on one blank stretch, which also refuses parts that cannot be joined."""
        blank = dataclasses.replace(self.spec, batch_size=1).blank()
        states = {time: state.map(tf.constant) for time, state in blank.states.items()}
        batches = self._batches(blank._replace(states=states), tf.zeros(1))
        passes, bias = [], tf.constant(self.online.last.head_bias[None], tf.float32)

        def outputs(*asked: Any) -> tf.Tensor:
            passes.append(_find(_states_of(batches), *asked))
            return bias

        self.loss(self._pairs(batches, outputs), None)
        return list(dict.fromkeys(passes))


def _states_of(batches: Sequence[Transitions]) -> list[State]:
    return [state for batch in batches for state in (batch.states, batch.next_states)]


def _find(states: list[State], network: Network, state: State, training: bool = False) -> _Pass:
    if id(state) not in (known := list(map(id, states))):
        raise ConfigError(
            "A target must give a network batch.states or batch.next_states as it is."
        )
    return _Pass(network, known.index(id(state)), training)
