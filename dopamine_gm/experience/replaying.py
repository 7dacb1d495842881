"""DQN's experience: every step goes into a replay, from which a batch is drawn now and then."""

from collections.abc import Iterator

import numpy as np

from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.experience.replay import Replay
from dopamine_gm.experience.steps import Spec, Steps


class Replaying:
    """An `Experience` that yields one batch in each `update_period`, after a warm-up."""

    def __init__(self, replay: Replay, spec: Spec, warm_up: int, update_period: int) -> None:
        self.replay, self._spec, self._update_period = replay, spec, update_period
        # Among many environments, a tiny warm-up might end before any has a whole stretch.
        self._warm_up = max(warm_up, spec.num_envs * (spec.times[-1] + 1))

    def add(self, before: State, actions: np.ndarray, outcomes: Outcomes, after: State) -> None:
        self._spec.check_width(len(actions))

        def extras(state: State, lane: int) -> dict[str, np.ndarray]:
            return {name: getattr(state, name)[lane] for name in self._spec.extras}

        steps = zip(before.frames[..., -1], actions.tolist(), *outcomes, strict=True)
        for lane, (observation, action, reward, following, ends, terminal) in enumerate(steps):
            timed_out = ends and not terminal
            if timed_out and following is None:
                self.replay.cut_off(observation, lane, **extras(before, lane))
                continue
            self.replay.add(observation, action, reward, terminal, lane, **extras(before, lane))
            if timed_out:
                last = np.reshape(following, observation.shape)
                self.replay.cut_off(last, lane, **extras(after, lane))

    def due(self, step: int, rng: np.random.Generator) -> Iterator[Steps]:
        if step % self._update_period == 0 and self.replay.add_count > self._warm_up:
            yield self.replay.sample(rng)

    @property
    def wants_feedback(self) -> bool:
        return getattr(self.replay, "wants_priorities", False)

    def feedback(self, distances: np.ndarray) -> None:
        self.replay.set_priorities(distances)  # type: ignore[attr-defined]

    def state(self) -> Arrays:
        return self.replay.state()

    def restore(self, read: Reader) -> None:
        self.replay.restore(read)
