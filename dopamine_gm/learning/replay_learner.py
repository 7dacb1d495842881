"""DQN's learner: one step of the optimizer for each batch, towards a target network."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.state import State
from dopamine_gm.errors import ConfigError
from dopamine_gm.experience.prioritized_replay import UPDATES_BETWEEN_PRIORITIES
from dopamine_gm.experience.steps import Steps
from dopamine_gm.learning import packing
from dopamine_gm.learning.learner import Learner, Pass
from dopamine_gm.learning.terms import Batch, Networks, Pair
from dopamine_gm.networks import compiled
from dopamine_gm.networks.base import Network


class ReplayLearner(Learner):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.target = self.predictor.new_network()
        self._is_random = any(term.is_random for term in self.objective.terms)
        self._passes = self._find_passes()
        self._distances = tf.Variable(tf.zeros([UPDATES_BETWEEN_PRIORITIES, self.spec.batch_size]))
        self.sync_target()

    @property
    def variables(self) -> dict[str, tf.Variable]:
        named = {f"target/{name}": each for name, each in self.target.weights.items()}
        named |= super().variables
        return named | ({"priorities/distances": self._distances} if self.spec.weighted else {})

    def pack(self, steps: Steps, rng: np.random.Generator) -> np.ndarray:
        draws = rng.random(len(steps.actions)).astype(np.float32) if self._is_random else None
        return packing.pack(steps, draws)

    def distances(self) -> np.ndarray:
        """Oldest first: shape [UPDATES_BETWEEN_PRIORITIES, B]."""
        return self._distances.numpy()

    def sync_target(self) -> None:
        for name, weight in self.online.weights.items():
            self.target.weights[name].assign(weight)

    def pairs(self, packed: Any) -> list[Pair]:
        return self._pairs(self._batches(*self._unpack(packed)), self._run)

    def _update(self, packed: tf.Tensor) -> tf.Tensor:
        steps, draws = compiled.part(self._unpack, self._in_parts)(packed)
        states = _states_of(batches := self._batches(steps, draws))

        def pairs_of(outputs: dict[Pass, tf.Tensor]) -> list[Pair]:
            return self._pairs(batches, lambda *asked: outputs[_find(states, *asked)])

        norm, distances = self._descend(self._passes, states, pairs_of, steps.weights)
        if distances is not None:
            self._distances.assign(tf.concat([self._distances[1:], distances[None]], 0))
        return norm

    def _unpack(self, packed: tf.Tensor) -> tuple[Steps, tf.Tensor]:
        draws = np.zeros(self.spec.batch_size, np.float32) if self._is_random else None
        return packing.unpack(packed, self.spec.blank(), draws)

    def _batches(self, steps: Steps, draws: tf.Tensor) -> list[Batch]:
        return [term.batch(steps, draws) for term in self.objective.terms]

    def _pairs(self, batches: Sequence[Batch], outputs: Callable[..., Any]) -> list[Pair]:
        networks = Networks(self.online, self.target, outputs)
        terms = zip(self.objective.terms, batches, strict=True)
        return [term.pair(networks, term.lesson(networks, batch)) for term, batch in terms]

    def _find_passes(self) -> list[Pass]:
        """Tries the terms on one blank stretch, which also refuses parts that cannot be joined."""
        blank = dataclasses.replace(self.spec, batch_size=1).blank()
        states = {time: state.map(tf.constant) for time, state in blank.states.items()}
        batches, passes = self._batches(blank._replace(states=states), tf.zeros(1)), []

        def outputs(*asked: Any) -> tf.Tensor:
            passes.append(_find(_states_of(batches), *asked))
            return self._blank_outputs()

        self.loss(self._pairs(batches, outputs), None)
        return list(dict.fromkeys(passes))


def _states_of(batches: Sequence[Batch]) -> list[State]:
    return [state for batch in batches for state in batch.states]


def _find(states: list[State], network: Network, state: State, training: bool = False) -> Pass:
    if id(state) not in (known := list(map(id, states))):
        raise ConfigError(
            "A target must give a network batch.states or batch.next_states as it is."
        )
    return Pass(network, known.index(id(state)), training)
