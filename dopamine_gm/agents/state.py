"""How an agent's state passes to and from a checkpoint: as named arrays, never copied whole."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]

# The names of the arrays that acting needs start with this.
WEIGHTS = "online/"


class Reader(Protocol):
    def __call__(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        """The stored array of that name, read straight into `out` if given."""


def reader_of(arrays: Mapping[str, np.ndarray]) -> Reader:
    def read(name: str, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            return arrays[name]
        out[...] = arrays[name]
        return out

    return read


def wanted(state: Mapping[str, Any], weights_only: bool) -> list[tuple[str, Any]]:
    """The items that a restore reads."""
    return [item for item in state.items() if item[0].startswith(WEIGHTS) or not weights_only]
