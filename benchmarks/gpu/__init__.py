"""Checks and times our compiled programs on a GPU machine that has JAX but no TensorFlow.

    python -m benchmarks.gpu.export FOLDER [AGENT ...]    # where dopamine-gm is installed
    python -m benchmarks.gpu.run FOLDER [AGENT ...]       # on the GPU machine; needs only JAX

The first writes the StableHLO of each update and action, with its results on the CPU. It does the
same for the updates of Dopamine's QR-DQN and IQN, which are the peers.
"""

import dataclasses
import json
import math
import zlib
from pathlib import Path
from typing import Self

import numpy as np

PEERS = ("qr_dqn", "iqn")
PRECISIONS = ("float32", "tf32")
# Larger arrays are drawn from a seed and compared at a sample, so that the folder stays small.
STORED_SIZE = 4096


def first_value(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A large variable before the update: a random kernel, or a moment of 0."""
    if name.startswith("adam/"):
        return np.zeros(shape, np.float32)
    limit = math.sqrt(6 / math.prod(shape[:-1]))
    uniform = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    return (2 * uniform - 1) * np.float32(limit)


def sample(array: np.ndarray) -> np.ndarray:
    flat = np.ravel(array)
    return flat[np.linspace(0, flat.size - 1, min(flat.size, STORED_SIZE)).astype(int)]


@dataclasses.dataclass
class Exported:
    """A program that takes the `given` arrays and then the variables."""

    texts: dict[str, str]  # its StableHLO, for each precision
    given: list[np.ndarray]
    variables: dict[str, np.ndarray]
    changed: dict[int, int]  # for each output that is a variable's new value, that variable's place
    expected: dict[int, np.ndarray]  # a `sample` of the CPU's result, for each output to compare
    uses_tf32: bool = True  # whether the agent does on a GPU

    def save(self, path: Path) -> None:
        arrays = {f"given/{index}": each for index, each in enumerate(self.given)}
        arrays |= {f"expected/{index}": each for index, each in self.expected.items()}
        for name, each in self.variables.items():
            if each.size <= STORED_SIZE or not np.array_equal(each, first_value(name, each.shape)):
                arrays[f"variable/{name}"] = each
        shapes = {name: each.shape for name, each in self.variables.items()}
        places = len(self.given), [*self.changed.items()], [*self.expected]
        about = [self.texts, shapes, places, self.uses_tf32]
        np.savez_compressed(path, about=json.dumps(about).encode(), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = dict(np.load(path))
        texts, shapes, (count, changed, compared), uses_tf32 = json.loads(arrays["about"].item())
        variables = {
            name: arrays[key] if (key := f"variable/{name}") in arrays else first_value(name, shape)
            for name, shape in shapes.items()
        }
        given = [arrays[f"given/{index}"] for index in range(count)]
        expected = {index: arrays[f"expected/{index}"] for index in compared}
        return cls(texts, given, variables, dict(changed), expected, uses_tf32)
