"""Logged episodes as the experience from which a given policy's return is learned."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np

from dopamine_gm.acting.state import State
from dopamine_gm.experience.steps import Steps


@dataclasses.dataclass
class Logged:
    """N rows, with each episode's together and in order.

    A stretch starts at a row whose action is the policy's, and follows the log for as long as the
    policy would. The return of the policy's own action at the next row then ends it. That needs no
    probabilities of the logged actions, if the observation holds all that drove them.
    """

    inputs: Callable[[np.ndarray], np.ndarray]  # from rows [B] to the network's, with that action
    rewards: np.ndarray  # [N]
    follows: np.ndarray  # [N]: whether the row's action is the policy's, and its sequel is known
    ends: np.ndarray  # [N]: whether its episode ends there

    @functools.cached_property
    def lasts(self) -> np.ndarray:
        """For each row, the last of a stretch that starts there."""
        stops = np.flatnonzero(self.ends | ~np.append(self.follows[1:], False))
        return stops.repeat(np.diff(stops, prepend=-1))

    def batches(
        self,
        starts: np.ndarray,
        size: int,
        outputs: Callable[[State], np.ndarray],
        rng: np.random.Generator,
    ) -> Iterator[Steps]:
        """Without end. All `starts` take equal turns, and each stretch counts as one step."""
        sums, waiting = np.append(0, self.rewards.cumsum()), starts[:0]
        while True:
            while len(waiting) < size:
                waiting = np.append(waiting, rng.permutation(starts))
            rows, waiting = waiting[:size], waiting[size:]
            lasts = self.lasts[rows]
            later = outputs(State(self.inputs(lasts + ~self.ends[lasts])[..., None]))
            yield Steps(
                {
                    0: State(self.inputs(rows)[..., None], outputs=later),
                    1: State(None, outputs=later),
                },
                np.zeros((size, 1), np.int32),
                (sums[lasts + 1] - sums[rows]).astype(np.float32)[:, None],
                np.ones(size, np.int32),
                self.ends[lasts].astype(np.int32),
            )
