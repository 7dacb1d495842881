"""A sum tree that reads and writes many leaves at once."""

import numpy as np

# Wide, because the time goes to NumPy's calls, of which each level takes a few.
_CHILDREN = 64


class SumTree:
    """Each sum is worked out anew from its children, so it depends on the leaves alone."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # from the leaves up, a row for each parent
        count = size
        while not self._levels or count > 1:
            count = -(-count // _CHILDREN)
            self._levels.append(np.zeros((count, _CHILDREN)))
        self.leaves = self._levels[0].reshape(-1)[:size]

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.leaves[indices] = values
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = np.unique(indices // _CHILDREN)
            parents.reshape(-1)[indices] = children[indices].sum(1)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The leaves at which the running sum passes these shares of the total, each in [0, 1)."""
        remaining = shares * self._levels[-1].sum()
        nodes, rows = np.zeros(len(shares), int), np.arange(len(shares))
        for level in reversed(self._levels):
            children = level[nodes]
            sums = children.cumsum(1)
            # Rounding must not carry a query past the last child that has any weight.
            remaining = np.clip(remaining, 0, np.nextafter(sums[:, -1], 0))
            chosen = (sums > remaining[:, None]).argmax(1)
            remaining -= sums[rows, chosen] - children[rows, chosen]
            nodes = nodes * _CHILDREN + chosen
        return nodes
