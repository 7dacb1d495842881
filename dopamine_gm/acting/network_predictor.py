"""Our agents' predictor: a network, its head, the task's units and a risk measure."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.predictor import Prediction, Predictor
from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.stock import Stock
from dopamine_gm.acting.stock_axis import Axis, FocusedAxis
from dopamine_gm.acting.units import STEP_FEATURES, Scaling
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader, assign
from dopamine_gm.distributions import Distribution
from dopamine_gm.networks import compiled, devices
from dopamine_gm.networks.base import Inputs, Network
from dopamine_gm.networks.heads import Head
from dopamine_gm.risk import EpisodeCVaR, RiskMeasure


@dataclasses.dataclass(eq=False)
class NetworkPredictor(Predictor):
    """States and returns are in the task's units. Only `inputs` and the heads are in others.

    Attributes:
        network: predicts, and chooses actions.
        learned: the one that the optimizer moves. That is `network`, unless it `averages`.
    """

    create_network: Callable[[int], Network]  # from the number of extra features
    head: Head
    scaling: Scaling = dataclasses.field()
    measure: RiskMeasure
    gamma: float
    device: str

    def __post_init__(self) -> None:
        if isinstance(self.measure, EpisodeCVaR):
            width = self.measure.stock_width
            axis = FocusedAxis(self.scaling, width) if width else Axis()
            self.stock = Stock(self.measure, self.gamma, self._control_returns, self.placed, axis)
        self.network = self.learned = self.new_network()
        self.has_clock = self.network.last.clock is not None
        self._is_overruled = False
        self._compile()

    def placed(self) -> contextlib.AbstractContextManager:
        """The device and the arithmetic for all that runs the network."""
        is_exact = "GPU" in self.device and not self.network.wants_tf32
        return devices.without_tf32(self.device) if is_exact else tf.device(self.device)

    def averages(self) -> None:
        """From now on `network` is to be an average of another one's weights."""
        self.learned = self.new_network()

    def new_network(self) -> Network:
        return self.create_network(bool(self.stock) + STEP_FEATURES * bool(self.timeline))

    def __call__(self, state: State) -> Prediction:
        return self._predict(*state._replace(step=state.step if self.uses_step else None)).on_host()

    def returns(self, state: State) -> Distribution:
        with self.placed():
            return self.assess(state).returns

    def best_actions(self, state: State) -> np.ndarray:
        """Only a prediction's actions, which is faster."""
        return self._choose(*self._for_choosing(state)).numpy()

    def best_actions_and_outputs(self, state: State, averaged: bool = False) -> list[np.ndarray]:
        """With `State.outputs`, which are the `learned` network's unless they are `averaged`."""
        run = self._choose_and_show[averaged]
        return [each.numpy() for each in run(*self._for_choosing(state))]

    def under(self, measure: RiskMeasure) -> Self:
        """One that shares the weights, and chooses by that measure of the returns that it shows."""
        other = copy.copy(self)
        other.measure, other._is_overruled = measure, True
        other._compile()
        return other

    def for_export(self) -> tuple[Callable[[State], Prediction], list[tf.Variable]]:
        others = [*self.scaling.variables.values(), *([self.stock.range] if self.stock else [])]
        return self.assess, [*self.network.weights.values(), *others]

    def assess(self, state: State) -> Prediction:
        """For a state of tensors. It shows the forecast, if there is one, but acts by `control`."""
        return self._judge(state, self.network(self.inputs(state)))

    def ranking(self, state: State) -> RiskMeasure:
        """What gives each action's value in that state, from its return."""
        uses_stock = self.stock and not self._is_overruled
        return self.measure.at(state.stock) if uses_stock else self.measure  # type: ignore[attr-defined]

    def inputs(self, state: State) -> Inputs:
        extras = [self.stock.feature(state.stock)[:, None]] if self.stock else []
        if self.timeline:
            extras.append(
                self.scaling.step_features(tf.identity(self.scaling.with_step(state).step))
            )
        return Inputs(self.scaling.states(state.frames), tf.concat(extras, -1) if extras else None)

    def control(self, outputs: tf.Tensor) -> Distribution:
        """The returns that choose actions, from raw outputs [B, actions, size]."""
        return self.head(outputs[..., : self.head.size])

    def forecast(self, network: Network, outputs: tf.Tensor, step: Any = None) -> Distribution:
        """The second head's returns, or the only head's. A clock corrects them for `step` [B]."""
        outputs, clock = outputs[..., -self.head.size :], network.last.clock
        return self.head(clock(outputs, step) if clock and step is not None else outputs)

    def note(self, observations: np.ndarray, steps: np.ndarray, outcomes: Outcomes) -> None:
        """Takes a round of training, from which the units and the stock's range are found."""
        self.scaling.note(observations, steps, outcomes)
        if self.stock:
            self.stock.note(outcomes.rewards, outcomes.ends)

    def state(self) -> Arrays:
        weights = {WEIGHTS + name: each.numpy() for name, each in self.network.weights.items()}
        others = self.scaling.state() | (self.stock.state() if self.stock else {})
        return weights | self.network.fingerprint() | others

    def restore(self, read: Reader, weights_only: bool) -> None:
        assign(self.network.weights, read, WEIGHTS)
        self.network.check_fingerprint(read)
        if self.learned is not self.network:
            assign(self.learned.weights, read, WEIGHTS)  # A resumed learner then reads its own.
        self.scaling.restore(read, weights_only)
        if self.stock:
            self.stock.restore(read, weights_only)

    def _judge(self, state: State, outputs: tf.Tensor) -> Prediction:
        up = self.scaling.up
        returns = up(self.forecast(self.network, outputs, state.step))
        ranked = returns if self._is_overruled else up(self.control(outputs))
        return Prediction.of(returns, self.ranking(state)(ranked), state.legal)

    def _for_choosing(self, state: State) -> State:
        """A forecast's clock has no part in a choice."""
        return state if self.timeline else state._replace(step=None)

    def _control_returns(self, state: State) -> Distribution:
        return self.scaling.up(self.control(self.network(self.inputs(state))))

    def _compile(self) -> None:
        def choose_and_show(averaged: bool, *parts: Any) -> tuple[tf.Tensor, tf.Tensor]:
            outputs = self.network(inputs := self.inputs(state := State(*parts)))
            shown = outputs if averaged or self.learned is self.network else self.learned(inputs)
            return self._judge(state, outputs).actions, shown

        self._choose_and_show = {
            averaged: compiled.Function(functools.partial(choose_and_show, averaged), self.placed)
            for averaged in (False, True)
        }
        self._predict = compiled.Function(lambda *parts: self.assess(State(*parts)), self.placed)
        self._choose = compiled.Function(lambda *x: self.assess(State(*x)).actions, self.placed)
