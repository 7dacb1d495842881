"""The one learner: compiled steps on an `Objective`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.agents import compiled
from dopamine_gm.agents.batch import Layout
from dopamine_gm.agents.networks import BaseNetwork
from dopamine_gm.agents.objective import Objective
from dopamine_gm.agents.optimizer import Optimizer
from dopamine_gm.agents.prioritized_replay import UPDATES_BETWEEN_PRIORITIES
from dopamine_gm.agents.translator import Translator
from dopamine_gm.distributions import Mixture

_LIVE_WEIGHT = 0.01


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
        translator: Translator,
        device: str,
        jit_compile: bool,
    ) -> None:
        self.online, self.target = online, target
        self.objective = objective
        self.optimizer = optimizer
        self.jit_compile = jit_compile
        self._layout, self._translator = layout, translator
        self._is_in_background = False
        self._latest: Any = None  # the latest update's result
        # Kept on the device, so that no update makes the host wait.
        self._diverged_at = tf.Variable(0, dtype=tf.int64)
        self._gradient_norm = tf.Variable(0.0)
        self._distances = tf.Variable(tf.zeros([UPDATES_BETWEEN_PRIORITIES, layout.batch_size]))
        self._compiled_update = compiled.Function(self._update, device, jit_compile)
        self._compiled_measure = compiled.Function(self._measure, device, jit_compile=False)
        self.sync_target()

    @functools.cached_property
    def variables(self) -> dict[str, tf.Variable]:
        groups = {
            "online": self.online.weights,
            "target": self.target.weights,
            "adam": self.optimizer.variables,
            "priorities": {"distances": self._distances} if self._layout.weighted else {},
        }
        return {
            f"{group}/{name}": variable
            for group, members in groups.items()
            for name, variable in members.items()
        }

    @property
    def update_function(self) -> Any:
        return self._compiled_update.program((self._layout.size,), tf.uint8).traced

    def trace(self) -> None:
        for function in (self._compiled_update, self._compiled_measure):
            function.program((self._layout.size,), tf.uint8)

    def update(self, packed: np.ndarray) -> None:
        if self._is_in_background and self._latest is not None:
            self._latest.numpy()  # Waits, so that batches never pile up in memory.
        self._latest = self._compiled_update(packed)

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

    def _update(self, packed: tf.Tensor) -> tf.Tensor:
        compile_parts = not self.jit_compile and self.objective.metric.compilable
        sample = compiled.part(self._translator.sample, compile_parts)(packed)
        loss = functools.partial(self.objective.loss, sample=sample)
        (value, distances), gradients = self.online.gradients(loss, self.target, compile_parts)
        norm = self.optimizer.apply(gradients, self.jit_compile)

        if distances is not None:
            self._distances.assign(tf.concat([self._distances[1:], distances[None]], 0))
        self._gradient_norm.assign(norm)
        first = ~tf.math.is_finite(value + norm) & tf.equal(self._diverged_at, 0)
        self._diverged_at.assign(tf.where(first, self.optimizer.steps, self._diverged_at))
        return norm

    def _measure(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        def online(states: tf.Tensor, training: bool = False) -> tf.Tensor:
            return self.online(states)  # A measurement must not move any state of the network.

        sample = self._translator.sample(packed)
        control, *forecasts = self.objective.pairs(online, self.target, sample)
        prediction = self._translator.scaling.up(control.prediction)
        figures = {
            "Loss": self.objective.metric(*control),
            "GradientNorm": self._gradient_norm.read_value(),
            "QValue": prediction.mean(),
            "Spread": prediction.stddev(),
        }
        if isinstance(prediction, Mixture):
            is_live = tf.cast(prediction.weights > _LIVE_WEIGHT, tf.float32)
            figures["LiveComponents"] = tf.reduce_sum(is_live, -1)
        if forecasts:
            figures["ForecastLoss"] = self.objective.yardstick(*forecasts[-1])
        return {name: tf.reduce_mean(figure) for name, figure in figures.items()}
