"""Carries states and samples from the task's terms to the network's, and its returns back."""

import numpy as np
import tensorflow as tf

from dopamine_gm import risk
from dopamine_gm.agents.batch import Layout, Sample
from dopamine_gm.agents.interface import Outcomes
from dopamine_gm.agents.state import Arrays, Reader
from dopamine_gm.agents.stock import StockRange
from dopamine_gm.agents.units import Scaling, Units


class Translator:
    """It rescales under `Units`, and adds the stock under `EpisodeCVaR`. Otherwise it does nothing.

    Attributes:
        input_shape: of one state, as the network takes it.
    """

    def __init__(self, units: Units, layout: Layout, gamma: float) -> None:
        self._layout = layout
        shape = layout.observation_shape
        self.scaling = Scaling(units, shape, layout.reward_shape)
        self.stocks = StockRange(layout.num_envs, gamma) if layout.stocked else None
        self.input_shape = (shape[0] + 1, 1) if self.stocks else (*shape, layout.stack_size)

    @property
    def variables(self) -> list[tf.Variable]:
        return [*self.scaling.variables.values(), *([self.stocks.variable] if self.stocks else [])]

    def note(self, observations: np.ndarray, outcomes: Outcomes) -> None:
        """Takes a round of training: observations [N, *observation], and what came of them."""
        self.scaling.note(observations, outcomes.rewards)
        if self.stocks:
            self.stocks.note(outcomes.rewards, outcomes.ends)

    def complete(self, packed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Readies itself and a replay's batch for an update."""
        self.scaling.settle()
        if self.stocks:
            self._layout.view_all(packed).stocks[:] = self.stocks.draw(rng, self._layout.batch_size)
        return packed

    def inputs(self, states: tf.Tensor) -> tf.Tensor:
        """From an actor's states."""
        if not self.stocks:
            return self.scaling.states(states)
        states = tf.cast(states, tf.float32)
        return self.stocks.attach(self.scaling.states(states[:, :-1]), states[:, -1, 0])

    def sample(self, packed: tf.Tensor) -> Sample:
        """In the network's units."""
        given = self._layout.for_networks(packed)
        batch = self.scaling.batch(given.batch)
        if not self.stocks:
            return given._replace(
                batch=batch, longer=given.longer and self.scaling.batch(given.longer)
            )
        batch = batch._replace(
            states=self.stocks.attach(batch.states, given.stocks),
            next_states=self.stocks.attach(batch.next_states, given.next_stocks),
        )
        return given._replace(batch=batch, stocks=self.scaling.down(given.stocks))

    def measure(self, measure: risk.RiskMeasure) -> risk.RiskMeasure:
        """For the network's returns. A user's own measure may depend on the task's units."""
        if not self.scaling.is_active or isinstance(measure, risk.Mean | risk.EpisodeCVaR):
            return measure
        return lambda returns: measure(self.scaling.up(returns))

    def state(self) -> Arrays:
        return self.scaling.state() | (self.stocks.state() if self.stocks else {})

    def restore(self, read: Reader, weights_only: bool) -> None:
        self.scaling.restore(read, weights_only)
        if self.stocks:
            self.stocks.restore(read, weights_only)
