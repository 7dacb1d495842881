"""Predicts each action's return, and chooses by it. It needs no environment, optimizer or gin."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.state import State, only_legal
from dopamine_gm.acting.stock import Stock
from dopamine_gm.acting.timeline import Timeline
from dopamine_gm.acting.units import Scaling
from dopamine_gm.distributions import Distribution
from dopamine_gm.risk import RiskMeasure

# From frames to returns in TensorFlow's ops, and the variables that those read.
InTensorFlow = tuple[Callable[[tf.Tensor], Distribution], list[tf.Variable]]


class Prediction(NamedTuple):
    returns: Distribution  # of batch [B, actions], in the task's units
    values: Any  # [B, actions], by which the actions are ranked. An illegal one has minus infinity.
    actions: Any  # [B], the best

    @classmethod
    def of(cls, returns: Distribution, values: tf.Tensor, legal: Any) -> Prediction:
        values = only_legal(values, legal)
        return cls(returns, values, best_action(values))

    def on_host(self) -> Prediction:
        return Prediction(self.returns, np.asarray(self.values), np.asarray(self.actions))


def best_action(values: tf.Tensor) -> tf.Tensor:
    """The only choice of an action, for acting, targets and exports: from [B, actions] to [B]."""
    # After a divergence that has not been noticed yet, the argmax of NaNs may be anything.
    return tf.clip_by_value(tf.argmax(values, -1), 0, values.shape[-1] - 1)


class Predictor:
    """For any agent whose returns depend on the frames alone. Its `measure` ranks actions."""

    stock: Stock | None = None  # keeps its states' stock, if they have one
    scaling: Scaling | None = None  # its units, with a timeline if it sees the step
    has_clock = False  # whether a clock corrects its returns for a state's step

    def __init__(
        self,
        returns_of: Callable[[Any], Distribution],
        measure: RiskMeasure,
        as_tensorflow: Callable[[], InTensorFlow],
    ) -> None:
        self.measure, self._returns_of, self._as_tensorflow = measure, returns_of, as_tensorflow

    @property
    def timeline(self) -> Timeline | None:
        return self.scaling.timeline if self.scaling else None

    @property
    def uses_step(self) -> bool:
        return self.has_clock or bool(self.timeline)

    def __call__(self, state: State) -> Prediction:
        """For a state of arrays. The values and the actions come as arrays too."""
        return self._rank(self.returns(state), state).on_host()

    def returns(self, state: State) -> Distribution:
        """Only those, for any number of states at a time. The step may be missing."""
        return self._returns_of(self._input(state))

    def for_export(self) -> tuple[Callable[[State], Prediction], list[tf.Variable]]:
        """The same as a call, in TensorFlow's ops, and the variables that those read."""
        returns_of, variables = self._as_tensorflow()
        return lambda state: self._rank(returns_of(self._input(state)), state), variables

    def _input(self, state: State) -> Any:
        """What the agent's own functions take."""
        return state.frames

    def _rank(self, returns: Distribution, state: State) -> Prediction:
        return Prediction.of(returns, tf.convert_to_tensor(self.measure(returns)), state.legal)
