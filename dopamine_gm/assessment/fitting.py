"""Fits a given policy's return to logged stretches, with GM-DQN's learner for rollouts."""

import itertools
from collections.abc import Callable

import gin
import numpy as np

from dopamine_gm.acting.state import State
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.basics.arrays import reader_of
from dopamine_gm.config import gin_tables
from dopamine_gm.errors import RunError
from dopamine_gm.experience.logged import Logged
from dopamine_gm.experience.rollouts import Rollouts
from dopamine_gm.learning.optimizer import Adam, FallingRate
from dopamine_gm.networks.torso import Torso

ROUND = 2048  # stretches, whose targets are worked out together


class Fitter:
    """A network with `size` inputs, which is fitted anew each time, for so many `rounds`.

    The policy's action is among its inputs, so it has one return to give and no choice to make.
    """

    def __init__(
        self, size: int, rounds: int, seed: int, after_round: Callable[[], object]
    ) -> None:
        self._rounds, self._after_round = rounds, after_round
        self._rng = np.random.default_rng(seed)
        with gin_tables.set_aside():
            gin.clear_config()
            agent = GMDQNAgent(
                num_actions=1,
                observation_shape=(size,),
                observation_dtype=np.float32,
                stack_size=1,
                torso=Torso([], [64, 64], input_scale=1.0, layer_norm=True),
                gamma=1.0,
                experience=Rollouts(ROUND, epochs=1),
                batch_size=256,
                cut_traces=False,
                likelihood_weight=0.1,
                wide_range=True,
                optimizer=Adam(FallingRate(0.003, 1e-5, steps=rounds * ROUND), epsilon=1e-8),
                seed=seed,
            )
        self._learner, self._predictor = agent.learner, agent.predictor()
        self._untrained = reader_of(self._predictor.state() | self._learner.state())

    def fit(self, logged: Logged, starts: np.ndarray) -> None:
        """To the stretches from those rows."""
        self._predictor.restore(self._untrained, weights_only=True)
        self._learner.restore(self._untrained)
        batches = logged.batches(starts, ROUND, self._outputs, self._rng)
        for steps in itertools.islice(batches, self._rounds):
            self._learner.update(self._learner.pack(steps, self._rng))
            self._after_round()
        if self._learner.diverged_at():
            raise RunError("The fit diverged. Look in the log for a huge reward that is wrong.")

    def moments(self, logged: Logged, rows: np.ndarray) -> np.ndarray:
        """The mean and the stddev of the fitted return from each row: shape [2, rows]."""
        found = []
        for start in range(0, len(rows), ROUND):
            block = np.resize(rows[start : start + ROUND], ROUND)  # One width is compiled once.
            outputs = self._outputs(State(logged.inputs(block)[..., None]))
            returns = self._predictor.head(outputs[:, 0])
            found.append([returns.mean(), returns.stddev()])
        return np.hstack(found)[:, : len(rows)]

    def _outputs(self, state: State) -> np.ndarray:
        return self._predictor.best_actions_and_outputs(state)[1]
