"""The one learner: a compiled update and a compiled greedy action, for any head and metric."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.agents import compiled
from dopamine_gm.agents.batch import Batch, Layout
from dopamine_gm.agents.heads import Head
from dopamine_gm.agents.networks import Network
from dopamine_gm.agents.optimizer import Optimizer
from dopamine_gm.agents.update_rules import UpdateRule
from dopamine_gm.distributions import Distribution
from dopamine_gm.metrics import Metric
from dopamine_gm.risk import RiskMeasure


@dataclasses.dataclass
class Objective:
    """What is minimised, as a function of the networks' raw outputs [B, actions, size]."""

    head: Head
    metric: Metric
    risk: RiskMeasure
    update_rule: UpdateRule

    def prediction_and_target(
        self, outputs: tf.Tensor, next_outputs: tf.Tensor, batch: Batch
    ) -> tuple[Distribution, Distribution]:
        next_returns = self.head(next_outputs)
        greedy_returns = next_returns.select(tf.argmax(self.risk(next_returns), axis=-1))
        bellman = greedy_returns.affine(shift=batch.rewards, scale=batch.discounts)
        prediction = self.head(outputs).select(batch.actions)
        return prediction, self.update_rule(prediction, bellman).map(tf.stop_gradient)


class Learner:
    """Holds the networks and the optimizer on one device. Nothing is traced twice.

    With `jit_compile` the whole update is one XLA program, as a GPU wants. Without, XLA compiles
    the dense layers and the loss, while oneDNN runs the convolutions, which is faster for a large
    network on a CPU. oneDNN also runs the first `unfused_layers` dense layers.
    """

    def __init__(
        self,
        online: Network,
        target: Network,
        objective: Objective,
        optimizer: Optimizer,
        layout: Layout,
        device: str,
        precision: str,
        jit_compile: bool,
        unfused_layers: int = 0,
    ) -> None:
        self.online, self.target = online, target
        self.objective = objective
        self.optimizer = optimizer
        self.jit_compile = jit_compile
        self._layout = layout
        self._device = device
        self._precision = precision
        self._unfused = unfused_layers
        # Kept on the device and read with the action, so that no update makes the host wait.
        self._diverged_at = tf.Variable(0, dtype=tf.int64)
        self._gradient_norm = tf.Variable(0.0)

        packed = tf.TensorSpec([layout.size], tf.uint8)
        state_shape = (*layout.observation_shape, layout.stack_size)
        state = tf.TensorSpec(state_shape, layout.observation_dtype)
        self.update_function = self._compile(self._update, jit_compile, packed)
        self.act_function = self._compile(self._act, True, state)
        self._measure_function = self._compile(self._measure, False, packed)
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

    def update(self, packed: np.ndarray) -> None:
        self._call(self.update_function, packed)

    def act(self, state: np.ndarray) -> int:
        """The greedy action, or -1 once an update has diverged."""
        return int(self._call(self.act_function, state).numpy())

    def measure(self, packed: np.ndarray) -> dict[str, float]:
        """Figures for TensorBoard, on one batch."""
        figures = self._call(self._measure_function, packed)
        return {name: float(value) for name, value in figures.items()}

    def diverged_at(self) -> int:
        """The number of the first update whose loss or gradient was not finite, or 0."""
        return int(self._diverged_at.numpy())

    def sync_target(self) -> None:
        for name, weight in self.online.weights.items():
            self.target.weights[name].assign(weight)

    def _update(self, packed: tf.Tensor) -> None:
        batch = self._fuse(self._inputs)(packed)
        with tf.GradientTape() as tape:
            features = self.online.convolve(batch.states, self._unfused)
        next_features = self.target.convolve(batch.next_states, self._unfused)
        batch = batch._replace(states=features, next_states=next_features)
        surrogate, upstream, gradients = self._fuse(self._dense_gradients)(batch)
        if below := self.online.split_weights(self._unfused)[0]:
            gradients = tape.gradient(features, below, upstream) + gradients
        norm = self.optimizer.apply(gradients)

        self._gradient_norm.assign(norm)
        first = ~tf.math.is_finite(surrogate + norm) & tf.equal(self._diverged_at, 0)
        self._diverged_at.assign(tf.where(first, self.optimizer.steps, self._diverged_at))

    def _dense_gradients(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """For a batch of features: the loss's surrogate, and its gradients in them and above."""
        next_outputs = self.target.dense(batch.next_states, self._unfused)
        with tf.GradientTape() as tape:
            tape.watch(batch.states)
            outputs = self.online.dense(batch.states, self._unfused)
            prediction, target = self.objective.prediction_and_target(outputs, next_outputs, batch)
            surrogate = tf.reduce_mean(self.objective.metric.surrogate(prediction, target))
        above = self.online.split_weights(self._unfused)[1]
        return surrogate, *tape.gradient(surrogate, (batch.states, above))

    def _act(self, state: tf.Tensor) -> tf.Tensor:
        values = self.objective.risk(self.objective.head(self.online(state[None])))
        return tf.where(self._diverged_at > 0, tf.constant(-1, tf.int64), tf.argmax(values[0]))

    def _measure(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        batch = self._inputs(packed)
        prediction, target = self.objective.prediction_and_target(
            self.online.dense(self.online.convolve(batch.states)),
            self.target.dense(self.target.convolve(batch.next_states)),
            batch,
        )
        return {
            "Loss": tf.reduce_mean(self.objective.metric(prediction, target)),
            "GradientNorm": self._gradient_norm.read_value(),
            "QValue": tf.reduce_mean(prediction.mean()),
            "Spread": tf.reduce_mean(prediction.stddev()),
        }

    def _inputs(self, packed: tf.Tensor) -> Batch:
        batch = self._layout.unpack(packed)
        stack_last = [0, *range(2, batch.states.shape.rank), 1]
        states, next_states = (
            tf.cast(self.online.inputs(tf.transpose(stacks, stack_last)), self._precision)
            for stacks in (batch.states, batch.next_states)
        )
        return batch._replace(states=states, next_states=next_states)

    def _fuse(self, function: Callable) -> Callable:
        if self.jit_compile or not self.objective.metric.compilable:
            return function
        return tf.function(function, jit_compile=True, autograph=False)

    def _compile(self, function: Callable, jit_compile: bool, spec: tf.TensorSpec) -> Any:
        with tf.device(self._device):
            return compiled.trace(function, spec, jit_compile)

    def _call(self, function: Any, array: np.ndarray) -> Any:
        with tf.device(self._device):
            return compiled.call(function, array)
