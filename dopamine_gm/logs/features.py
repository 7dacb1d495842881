"""A log's rows as a network's inputs, which are made a batch at a time."""

from collections.abc import Mapping

import numpy as np

from dopamine_gm.errors import ConfigError
from dopamine_gm.logs.columns import MAX_VALUES, Column

MAX_FEATURES = 4096
_EXTREME = 0.005  # This share of a column's values, at each end, does not set its scale.


class Features:
    """Numbers are scaled, and words get a one-hot code. Whole numbers may be ids, so get both."""

    def __init__(self, columns: Mapping[str, Column], steps: np.ndarray) -> None:
        self._steps, self._longest = steps, steps.max() + 1
        self._numbers: list[np.ndarray] = []
        self._codes: list[np.ndarray] = []  # each row's place in the one-hot part
        codes_size = 0
        for values, words in columns.values():
            if words is None:
                self._numbers.append(_scaled(values))
            if words is not None or values.dtype.kind == "i":
                known, codes = np.unique(values, return_inverse=True)
                if len(known) <= MAX_VALUES:
                    self._codes.append((codes_size + codes).astype(np.int32))
                    codes_size += len(known)
        self.size = codes_size + len(self._numbers) + len(self._of_time(steps[:1]))
        if self.size > MAX_FEATURES:
            raise ConfigError(
                f"The observation takes {self.size:,} inputs, with one for each different word or "
                f"whole number, and the limit is {MAX_FEATURES:,}. Name fewer with --observation."
            )

    def of(self, rows: np.ndarray, spare: int = 0) -> np.ndarray:
        """Shape [B, size + spare], with zeros in the last columns."""
        inputs = np.zeros((len(rows), self.size + spare), np.float32)
        for codes in self._codes:
            inputs[np.arange(len(rows)), codes[rows]] = 1
        numbers = [*(each[rows] for each in self._numbers), *self._of_time(self._steps[rows])]
        inputs[:, self.size - len(numbers) : self.size] = np.transpose(numbers)
        return inputs

    def _of_time(self, steps: np.ndarray) -> list[np.ndarray]:
        """The roots tell apart the first steps, and the last before a time limit."""
        gone, left = steps / self._longest, (self._longest - 1 - steps) / self._longest
        return [4 * gone - 2, 2 * np.sqrt(gone) - 1, 2 * np.sqrt(left) - 1, left == 0]


def _scaled(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [_EXTREME, 1 - _EXTREME])
    usual = np.clip(values, low, high) if low < high else values
    # An outlier counts only by its logarithm.
    return (3 * np.arcsinh((values - usual.mean()) / (3 * usual.std() or 1))).astype(np.float32)
