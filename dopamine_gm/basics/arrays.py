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


def assign(variables: Mapping[str, Any], read: Reader, prefix: str = "") -> None:
    """Gives each of TensorFlow's variables the stored array of its name."""
    for name, variable in variables.items():
        variable.assign(read(prefix + name, out=np.empty(variable.shape, variable.dtype.name)))
