"""What the learners share: compiled steps of the optimizer on a list of terms."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.network_predictor import NetworkPredictor
from dopamine_gm.acting.state import State
from dopamine_gm.basics.arrays import Arrays, Reader, assign
from dopamine_gm.distributions import Mixture
from dopamine_gm.experience.steps import Spec, Steps
from dopamine_gm.learning.optimizer import Optimizer
from dopamine_gm.learning.terms import Forecasting, Pair, Term
from dopamine_gm.metrics import Metric
from dopamine_gm.networks import compiled
from dopamine_gm.networks.base import Network

_LIVE_WEIGHT = 0.01


class Pass(NamedTuple):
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

    def times(self, cuts: Collection[bool] = (False, True)) -> tuple[int, ...]:
        """Those after 0 at which states are needed, by the terms that cut their traces or not."""
        traces = [term.trace for term in self.terms if term.trace.cuts in cuts]
        return tuple(sorted({horizon for trace in traces for horizon in trace.horizons}))


@dataclasses.dataclass(eq=False)
class Learner(abc.ABC):
    """Holds the optimizer, on the predictor's device. An update is one compiled call.

    With `jit_compile` the whole update is one XLA program, as a GPU wants. Without, XLA compiles
    only what lies above the network's lower layers, as oneDNN's convolutions are faster on a CPU.
    """

    predictor: NetworkPredictor
    objective: Objective
    optimizer: Optimizer
    spec: Spec
    jit_compile: bool

    descents = 1  # the optimizer's steps in one update

    def __post_init__(self) -> None:
        self.online, placed = self.predictor.learned, self.predictor.placed
        self._in_parts = not self.jit_compile and self.objective.metric.compilable
        self._is_in_background = False
        self._latest: Any = None  # the latest update's result
        # Kept on the device, so that no update makes the host wait.
        self._diverged_at = tf.Variable(0, dtype=tf.int64)
        self._gradient_norm = tf.Variable(0.0)
        self.compiled_update = compiled.Function(self._update, placed, self._is_one_program)
        self._compiled_measure = compiled.Function(self._measure, placed, False)

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """Its own, under their names in a checkpoint."""
        return {f"adam/{name}": each for name, each in self.optimizer.variables.items()}

    @property
    def _is_one_program(self) -> bool:
        return self.jit_compile

    @abc.abstractmethod
    def pack(self, steps: Steps, rng: np.random.Generator) -> np.ndarray:
        """What `update` and `measure` take."""

    @abc.abstractmethod
    def pairs(self, packed: Any) -> list[Pair]:
        """Each term's prediction and target, for one batch. It moves no state of the network."""

    @abc.abstractmethod
    def _update(self, packed: tf.Tensor) -> tf.Tensor: ...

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
        """The number of the first descent whose loss or gradient was not finite, or 0."""
        return int(self._diverged_at.numpy())

    def distances(self) -> np.ndarray:
        """For `Experience.feedback`, of the latest batches that had weights."""
        raise NotImplementedError

    def sync_target(self) -> None:  # noqa: B027
        """Copies the weights to the target network, if there is one."""

    def state(self) -> Arrays:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def restore(self, read: Reader) -> None:
        assign(self.variables, read)

    def loss(self, pairs: Sequence[Pair], weights: tf.Tensor | None) -> tf.Tensor:
        """A scalar with the gradient of the batch's mean distance, though not its value."""
        terms = zip(self.objective.terms, pairs, strict=True)
        losses = tf.add_n([loss(pair) for term, pair in terms for loss in term.losses])
        return tf.reduce_mean(losses if weights is None else weights * losses)

    def _descend(
        self,
        passes: Sequence[Pass],
        states: Sequence[State],
        pairs_of: Callable[[dict[Pass, tf.Tensor]], list[Pair]],
        weights: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """One step of the optimizer. Gives the gradient's norm and, with `weights`, the distances.

        The lower layers run first, then all that lies above them, and then the way back.
        """
        lower = self.online.lower_weights
        upper = {name: x for name, x in self.online.trainable.items() if name not in lower}
        prepare = compiled.part(
            lambda x: self.online.for_update(self.predictor.inputs(x)), self._in_parts
        )
        features, penalties = {}, list[tf.Tensor]()
        for each in passes:
            features[each] = each.network.lower(prepare(states[each.place]), each.training)
            penalties = penalties or (each.network.penalties() if each.training else [])
        trained = [each for each in passes if each.training]

        def above() -> Any:
            inside = {each: tf.identity(x) for each, x in features.items()}
            pairs = pairs_of({each: each.network.upper(x) for each, x in inside.items()})
            loss = self.loss(pairs, weights)
            gradients = tf.gradients(loss, [*upper.values(), *(inside[each] for each in trained)])
            squares = None if weights is None else self.objective.distance(*pairs[0][:2])
            return loss, squares, gradients[: len(upper)], gradients[len(upper) :]

        loss, squares, of_upper, slopes = compiled.part(above, self._in_parts)()
        ends = [(features[x], g) for x, g in zip(trained, slopes, strict=True) if g is not None]
        outputs, upstream = zip(*ends, *((penalty, None) for penalty in penalties), strict=True)
        of_lower = tf.gradients(outputs, [*lower.values()], upstream, unconnected_gradients="zero")
        gradients = dict(zip([*lower, *upper], of_lower + of_upper, strict=True))
        norm = self.optimizer.apply(gradients, self.jit_compile)

        self._gradient_norm.assign(norm)
        first = ~tf.math.is_finite(loss + norm) & tf.equal(self._diverged_at, 0)
        self._diverged_at.assign(tf.where(first, self.optimizer.steps, self._diverged_at))
        return norm, None if squares is None else tf.sqrt(tf.maximum(squares, 0))

    def _run(self, network: Network, state: State, training: bool = False) -> tf.Tensor:
        """Raw outputs, as when acting."""
        return network(self.predictor.inputs(state))

    def _blank_outputs(self) -> tf.Tensor:
        """Stands in for one state's, so that terms can be tried before anything is traced."""
        return tf.zeros([1, *self.online.last.output_shape])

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
