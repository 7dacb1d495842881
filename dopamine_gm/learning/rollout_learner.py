"""PQN's learner (Gallici et al. 2024): a few epochs of minibatches over each fresh rollout."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.state import State
from dopamine_gm.errors import ConfigError
from dopamine_gm.experience.rollouts import Rollouts
from dopamine_gm.experience.steps import Steps
from dopamine_gm.learning import averaging, packing
from dopamine_gm.learning.learner import Learner, Pass
from dopamine_gm.learning.terms import Lesson, Networks, Pair
from dopamine_gm.networks import compiled
from dopamine_gm.networks.base import Network


@dataclasses.dataclass(eq=False)
class RolloutLearner(Learner):
    """An update takes a whole rollout, and all its minibatches are one loop on the device.

    There is no target network. Targets come from the outputs that the network gave as it acted,
    so they cost no pass, and they stay fixed until the next rollout.
    """

    minibatch_size: int
    rollouts: Rollouts

    def __post_init__(self) -> None:
        super().__post_init__()
        self.descents = self.rollouts.epochs * self.spec.batch_size // self.minibatch_size
        self._averages = self.online is not self.predictor.network
        # Refuses parts that cannot be joined.
        blank = dataclasses.replace(self.spec, batch_size=1).blank()
        lessons = self._lessons(
            tf.nest.map_structure(lambda x: x if x is None else tf.constant(x), blank)
        )
        self.loss(self._pairs(lessons, lambda *_: self._blank_outputs()), None)

    @property
    def variables(self) -> dict[str, tf.Variable]:
        named = self.online.weights if self._averages else {}
        latest = {f"latest/{name}": each for name, each in named.items()}
        return super().variables | latest

    def pack(self, steps: Steps, rng: np.random.Generator) -> np.ndarray:
        """With the steps of each minibatch. An epoch takes every step once."""
        orders = [rng.permutation(len(steps.actions)) for _ in range(self.rollouts.epochs)]
        return packing.pack(steps, np.array(orders, np.int32).reshape(self.descents, -1))

    def pairs(self, packed: Any) -> list[Pair]:
        """Of the first minibatch."""
        lessons, minibatches, _ = self._prepare(packed)
        return self._pairs(_pick(lessons, minibatches[0]), self._run)

    @property
    def _is_one_program(self) -> bool:
        """On a CPU only the loop's body is, as XLA there runs a loop's convolutions very slowly."""
        return self.jit_compile and "GPU" in self.predictor.device

    def _update(self, packed: tf.Tensor) -> tf.Tensor:
        prepare = compiled.part(self._prepare, self.objective.metric.compilable)
        lessons, minibatches, weights = prepare(packed)
        the_pass = Pass(self.online, 0, training=True)

        def descend(index: tf.Tensor, norm: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = tf.gather(minibatches, index)  # A slice would compile each.
            picked = _pick(lessons, rows)
            emphasis = None if weights is None else tf.gather(weights, rows)

            def pairs_of(outputs: dict[Pass, tf.Tensor]) -> list[Pair]:
                pairs = self._pairs(picked, lambda *_: outputs[the_pass])
                return [pair._replace(emphasis=emphasis) for pair in pairs]

            return index + 1, self._descend([the_pass], [picked[0].states], pairs_of)[0]

        def goes_on(index: tf.Tensor, norm: tf.Tensor) -> tf.Tensor:
            return index < self.descents

        body = compiled.part(descend, self.jit_compile)
        _, norm = tf.while_loop(goes_on, body, (0, 0.0), parallel_iterations=1)
        if self._averages:
            start = (self.rollouts.average_after or 0) // self.rollouts.steps
            count = self.optimizer.steps // self.descents - start
            averaging.fold_in(self.predictor.network, self.online, count)
        return norm

    def _prepare(self, packed: tf.Tensor) -> tuple[list[Lesson], tf.Tensor, tf.Tensor | None]:
        """Each term's lesson, the rows of each minibatch, and any emphasis on the rows."""
        like = np.zeros((self.descents, self.minibatch_size), np.int32)
        steps, minibatches = packing.unpack(packed, self.spec.blank(), like)
        return self._lessons(steps), minibatches, steps.weights

    def _lessons(self, steps: Steps) -> list[Lesson]:
        known = [*steps.states.values(), *steps.on_policy().states.values()]

        def as_it_acted(network: Network, state: State, training: bool = False) -> tf.Tensor:
            if not any(state is each for each in known):
                raise ConfigError(
                    "A target must give a network batch.states or batch.next_states as it is."
                )
            return state.outputs

        networks = Networks(self.online, self.online, as_it_acted)
        return [term.lesson(networks, term.batch(steps, None)) for term in self.objective.terms]

    def _pairs(self, lessons: Sequence[Lesson], outputs: Callable[..., Any]) -> list[Pair]:
        networks = Networks(self.online, self.online, outputs)
        terms = zip(self.objective.terms, lessons, strict=True)
        return [term.pair(networks, lesson) for term, lesson in terms]


def _pick(lessons: Sequence[Lesson], rows: tf.Tensor) -> list[Lesson]:
    """A minibatch of each. All terms learn at the same states."""

    def pick(tensor: tf.Tensor) -> tf.Tensor:
        return tf.gather(tensor, rows)

    states, actions = lessons[0].states._replace(outputs=None).map(pick), pick(lessons[0].actions)
    return [Lesson(states, actions, lesson.target.map(pick)) for lesson in lessons]
