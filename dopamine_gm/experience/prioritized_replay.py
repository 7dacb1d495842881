"""Prioritized replay (Schaul et al. 2016), with the fixed exponents of Dopamine's Rainbow."""

import numpy as np

from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.experience.replay import Replay
from dopamine_gm.experience.steps import Spec, Steps
from dopamine_gm.experience.sum_tree import SumTree

# Distances are fetched from the device once in this many updates, so that it seldom waits.
UPDATES_BETWEEN_PRIORITIES = 16
_LEAST_PRIORITY = 1e-5


class PrioritizedReplay(Replay):
    """Draws a transition with a chance in proportion to its priority p, and weighs it by 1 / √p.

    A new transition has the highest priority so far. Weights are divided by the batch's largest.
    """

    def __init__(self, spec: Spec, capacity: int) -> None:
        super().__init__(spec, capacity)
        self._tree = SumTree(self.capacity)
        self._highest = np.ones(1)
        # Within each lane, the steps before this one have been given a priority.
        self._admitted = np.zeros(self._lanes, int)
        self._drawn = np.zeros((UPDATES_BETWEEN_PRIORITIES, spec.batch_size), np.int64)
        self._samples = 0

    @property
    def wants_priorities(self) -> bool:
        return self._samples % UPDATES_BETWEEN_PRIORITIES == 0

    def sample(self, rng: np.random.Generator) -> Steps:
        """One stretch from each of B equal shares of the priorities."""
        low, high = self._usable()
        self._admit(low, high)
        size = self.spec.batch_size
        slots = self._tree.find((np.arange(size) + rng.random(size)) / size)
        oldest = self._oldest(low, slots)
        steps = oldest + (slots - oldest) % self.capacity
        self._drawn[self._samples % UPDATES_BETWEEN_PRIORITIES] = steps
        self._samples += 1

        priorities = self._tree.leaves[slots]
        weights = np.sqrt(priorities.min() / priorities).astype(np.float32)
        return self.gather(steps)._replace(weights=weights)

    def set_priorities(self, distances: np.ndarray) -> None:
        """For the latest samples, oldest first: shape [UPDATES_BETWEEN_PRIORITIES, B]."""
        still_stored = self._drawn >= self._oldest(self._usable()[0], self._drawn)
        priorities = np.maximum(distances[still_stored], _LEAST_PRIORITY)
        self._tree.set(self._drawn[still_stored] % self.capacity, priorities)
        self._highest[0] = priorities.max(initial=self._highest[0])

    def state(self) -> Arrays:
        return super().state() | {
            "replay/highest_priority": self._highest,
            "replay/drawn": self._drawn,
            "replay/progress": np.append(self._admitted, self._samples),
        }

    def restore(self, read: Reader) -> None:
        super().restore(read)
        *self._admitted[:], self._samples = read("replay/progress").tolist()
        self._tree.set(np.arange(self.capacity), self._tree.leaves)

    def _storage(self) -> Arrays:
        return super()._storage() | {"replay/priorities": self._tree.leaves}

    def _oldest(self, low: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The number of the first usable step in the lane of each of `steps`."""
        lanes = steps % self._lanes
        return low[lanes] * self._lanes + lanes

    def _admit(self, low: np.ndarray, high: np.ndarray) -> None:
        """Gives new transitions their priority, and none to the slots that cannot be drawn."""
        counts, length = np.array(self._counts), self.capacity // self._lanes
        # Once a lane has wrapped, the steps past its count stand for its oldest slots.
        first = np.maximum(self._admitted, low)
        end = np.where(counts > length, low + length, counts)
        offsets, lanes = np.nonzero(np.arange((end - first).max())[:, None] < end - first)
        places = first[lanes] + offsets
        steps = places * self._lanes + lanes
        usable = (places < high[lanes]) & ~self._is_cut(steps)
        self._tree.set(steps % self.capacity, self._highest * usable)
        self._admitted = high
