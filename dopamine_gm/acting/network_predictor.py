"""Our agents' predictor: a network, its head, the task's units and a risk measure."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.predictor import Prediction, Predictor
from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.stock import Stock
from dopamine_gm.acting.units import Scaling
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader, assign
from dopamine_gm.distributions import Distribution
from dopamine_gm.networks import compiled
from dopamine_gm.networks.base import Inputs, Network
from dopamine_gm.networks.heads import Head
from dopamine_gm.risk import EpisodeCVaR, RiskMeasure


@dataclasses.dataclass(eq=False)
class NetworkPredictor(Predictor):
    """States and returns are in the task's units. Only `inputs` and the heads are in others."""

    create_network: Callable[[int], Network]  # from the number of extra features
    head: Head
    scaling: Scaling
    measure: RiskMeasure
    gamma: float
    device: str

    def __post_init__(self) -> None:
        if isinstance(self.measure, EpisodeCVaR):
            self.stock = Stock(self.measure, self.gamma, self._control_returns, self.device)
        self.network = self.create_network(bool(self.stock))
        self.has_clock = self.network.last.clock is not None
        self._is_overruled = False
        self._compile()

    def __call__(self, state: State) -> Prediction:
        return self._predict(*state._replace(step=state.step if self.has_clock else None)).on_host()

    def best_actions(self, state: State) -> np.ndarray:
        """Only a prediction's actions, which is faster."""
        return self._choose(*state._replace(step=None)).numpy()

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
        outputs, up = self.network(self.inputs(state)), self.scaling.up
        returns = up(self.forecast(self.network, outputs, state.step))
        ranked = returns if self._is_overruled else up(self.control(outputs))
        return Prediction.of(returns, self.ranking(state)(ranked))

    def ranking(self, state: State) -> RiskMeasure:
        """What gives each action's value in that state, from its return."""
        uses_stock = self.stock and not self._is_overruled
        return self.measure.at(state.stock) if uses_stock else self.measure  # type: ignore[attr-defined]

    def inputs(self, state: State) -> Inputs:
        extras = self.stock and self.stock.feature(state.stock)[:, None]
        return Inputs(self.scaling.states(state.frames), extras)

    def control(self, outputs: tf.Tensor) -> Distribution:
        """The returns that choose actions, from raw outputs [B, actions, size]."""
        return self.head(outputs[..., : self.head.size])

    def forecast(self, network: Network, outputs: tf.Tensor, step: Any = None) -> Distribution:
        """The second head's returns, or the only head's. A clock corrects them for `step` [B]."""
        outputs, clock = outputs[..., -self.head.size :], network.last.clock
        return self.head(clock(outputs, step) if clock and step is not None else outputs)

    def note(self, observations: np.ndarray, outcomes: Outcomes) -> None:
        """Takes a round of training, from which the units and the stock's range are found."""
        self.scaling.note(observations, outcomes.rewards)
        if self.stock:
            self.stock.note(outcomes.rewards, outcomes.ends)

    def state(self) -> Arrays:
        weights = {WEIGHTS + name: each.numpy() for name, each in self.network.weights.items()}
        others = self.scaling.state() | (self.stock.state() if self.stock else {})
        return weights | self.network.fingerprint() | others

    def restore(self, read: Reader, weights_only: bool) -> None:
        assign(self.network.weights, read, WEIGHTS)
        self.network.check_fingerprint(read)
        self.scaling.restore(read, weights_only)
        if self.stock:
            self.stock.restore(read, weights_only)

    def _control_returns(self, state: State) -> Distribution:
        return self.scaling.up(self.control(self.network(self.inputs(state))))

    def _compile(self) -> None:
        self._predict = compiled.Function(lambda *parts: self.assess(State(*parts)), self.device)
        self._choose = compiled.Function(lambda *x: self.assess(State(*x)).actions, self.device)
