"""Running statistics of what a task shows and pays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np


class RunningStatistics:
    """Keeps no history, and holds only arrays, so that a checkpoint can take it as it is."""

    def __init__(self, shape: Sequence[int] = ()) -> None:
        self.arrays = {
            "count": np.zeros(()),
            # For each feature: its mean, its summed squared deviations, its least and its greatest.
            "moments": np.zeros((4, *shape)),
            "is_graded": np.zeros(shape, bool),  # whether it has been anything but 0 or 1
            # The number of rewards that were not 0, and their summed squares.
            "rewards": np.zeros(2),
        }

    def add_observations(self, observations: np.ndarray) -> None:
        """By Welford's method, which stays exact for a small spread about a large mean."""
        count, moments = self.arrays["count"], self.arrays["moments"]
        for x in observations.astype(float):
            if not count:
                moments[2:] = x
            count += 1
            gap = x - moments[0]
            moments[0] += gap / count
            moments[1] += gap * (x - moments[0])
            moments[2:] = np.minimum(moments[2], x), np.maximum(moments[3], x)
            self.arrays["is_graded"] |= (x != 0) & (x != 1)

    def add_rewards(self, rewards: Sequence[Any]) -> None:
        paid = np.asarray(rewards, float)
        self.arrays["rewards"] += np.count_nonzero(paid), np.vdot(paid, paid)

    @property
    def means(self) -> np.ndarray:
        return self.arrays["moments"][0]

    def return_scale(self) -> float | None:
        """The root mean square of the rewards that were not 0, if there were any."""
        count, squares = self.arrays["rewards"]
        return math.sqrt(squares / count) if count else None

    def normalization(self) -> tuple[np.ndarray, np.ndarray]:
        mean, squares, least, greatest = self.arrays["moments"]
        variance = squares / max(self.arrays["count"], 1)
        return normalization(mean, variance, least, greatest, self.arrays["is_graded"])


def normalization(
    mean: Any, variance: Any, least: Any, greatest: Any, is_graded: Any
) -> tuple[np.ndarray, np.ndarray]:
    """From each feature's statistics, what to subtract from it and then divide it by.

    Flags and one-hot codes stay as they are. All the numbers of an image are treated alike.
    """
    if mean.ndim >= 3:
        variance, mean = variance.mean() + mean.var(), mean.mean()
        least, greatest, is_graded = least.min(), greatest.max(), np.array(is_graded.any())
    # A rare value must not stand out by dozens of stddevs, nor one that has yet to change.
    spread = np.maximum(np.sqrt(variance), (greatest - least) / 6)
    spread = np.where(spread > 0, spread, np.abs(mean))
    return np.where(is_graded, mean, 0), np.where(is_graded & (spread > 0), spread, 1)
