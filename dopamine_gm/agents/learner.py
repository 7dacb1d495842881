"""The one learner. `Objective` is the loss, and `Learner` takes compiled steps on it."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.agents import compiled
from dopamine_gm.agents.batch import Batch, Layout
from dopamine_gm.agents.heads import Head
from dopamine_gm.agents.networks import BaseNetwork, Forward
from dopamine_gm.agents.optimizer import Optimizer
from dopamine_gm.agents.targets import Greedy, Returns, Target
from dopamine_gm.agents.update_rules import UpdateRule
from dopamine_gm.distributions import Distribution
from dopamine_gm.metrics import Metric
from dopamine_gm.risk import RiskMeasure


@dataclasses.dataclass
class Objective:
    """What is minimised, as a function of the online network and its frozen copy."""

    head: Head
    metric: Metric
    risk: RiskMeasure
    update_rule: UpdateRule
    target: Target = dataclasses.field(default_factory=Greedy)

    def loss(self, online: Forward, frozen: Forward, batch: Batch) -> tf.Tensor:
        """A scalar with the gradient of the batch's mean distance, though not its value."""
        prediction, target = self.prediction_and_target(online, frozen, batch)
        return tf.reduce_mean(self.metric.surrogate(prediction, target))

    def prediction_and_target(
        self, online: Forward, frozen: Forward, batch: Batch
    ) -> tuple[Distribution, Distribution]:
        bellman = self.target(self._returns(online), self._returns(frozen), self.risk, batch)
        prediction = self.head(online(batch.states, training=True)).select(batch.actions)
        return prediction, self.update_rule(prediction, bellman).map(tf.stop_gradient)

    def check(self, layout: Layout, num_actions: int) -> None:
        """Refuses parts that have no meaning together, by trying them on one blank transition."""
        one = dataclasses.replace(layout, batch_size=1)
        outputs = tf.constant(np.tile(self.head.initial_bias(), (1, num_actions, 1)), tf.float32)

        def untrained(states: tf.Tensor, training: bool = False) -> tf.Tensor:
            return outputs

        self.loss(untrained, untrained, one.for_networks(tf.zeros(one.size, tf.uint8)))

    def _returns(self, network: Forward) -> Returns:
        return lambda states, training=False: self.head(network(states, training))


class Learner:
    """Holds the networks and the optimizer on one device. Nothing is traced twice.

    With `jit_compile` the whole update is one XLA program, as a GPU wants. Without, the network
    decides which parts of it to compile.
    """

    def __init__(
        self,
        online: BaseNetwork,
        target: BaseNetwork,
        objective: Objective,
        optimizer: Optimizer,
        layout: Layout,
        device: str,
        jit_compile: bool,
    ) -> None:
        self.online, self.target = online, target
        self.objective = objective
        self.optimizer = optimizer
        self.jit_compile = jit_compile
        self._layout = layout
        # Kept on the device, so that no update makes the host wait.
        self._diverged_at = tf.Variable(0, dtype=tf.int64)
        self._gradient_norm = tf.Variable(0.0)
        self._compiled_update = compiled.Function(self._update, device, jit_compile)
        self._compiled_measure = compiled.Function(self._measure, device, jit_compile=False)
        self.sync_target()

    @functools.cached_property
    def variables(self) -> dict[str, tf.Variable]:
        groups = {
            "online": self.online.weights,
            "target": self.target.weights,
            "adam": self.optimizer.variables,
        }
        return {
            f"{group}/{name}": variable
            for group, members in groups.items()
            for name, variable in members.items()
        }

    @property
    def update_function(self) -> Any:
        return self._compiled_update.traced((self._layout.size,), tf.uint8)

    def trace(self) -> None:
        for function in (self._compiled_update, self._compiled_measure):
            function.traced((self._layout.size,), tf.uint8)

    def update(self, packed: np.ndarray) -> None:
        self._compiled_update(packed)

    def measure(self, packed: np.ndarray) -> dict[str, float]:
        """Figures for TensorBoard, on one batch."""
        return {name: float(value) for name, value in self._compiled_measure(packed).items()}

    def diverged_at(self) -> int:
        """The number of the first update whose loss or gradient was not finite, or 0."""
        return int(self._diverged_at.numpy())

    def sync_target(self) -> None:
        for name, weight in self.online.weights.items():
            self.target.weights[name].assign(weight)

    def _update(self, packed: tf.Tensor) -> None:
        compile_parts = not self.jit_compile and self.objective.metric.compilable
        batch = compiled.part(self._layout.for_networks, compile_parts)(packed)
        loss = functools.partial(self.objective.loss, batch=batch)
        value, gradients = self.online.gradients(loss, self.target, compile_parts)
        norm = self.optimizer.apply(gradients)

        self._gradient_norm.assign(norm)
        first = ~tf.math.is_finite(value + norm) & tf.equal(self._diverged_at, 0)
        self._diverged_at.assign(tf.where(first, self.optimizer.steps, self._diverged_at))

    def _measure(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        def online(states: tf.Tensor, training: bool = False) -> tf.Tensor:
            return self.online(states)  # A measurement must not move any state of the network.

        batch = self._layout.for_networks(packed)
        prediction, target = self.objective.prediction_and_target(online, self.target, batch)
        return {
            "Loss": tf.reduce_mean(self.objective.metric(prediction, target)),
            "GradientNorm": self._gradient_norm.read_value(),
            "QValue": tf.reduce_mean(prediction.mean()),
            "Spread": tf.reduce_mean(prediction.stddev()),
        }
