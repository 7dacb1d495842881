"""Checks and times our compiled programs on a GPU machine that has JAX but no TensorFlow.

    python -m benchmarks.gpu.export FOLDER    # where dopamine-gm is installed
    python -m benchmarks.gpu.run FOLDER       # on the GPU machine; needs only JAX

The first writes the StableHLO of each update and action, with TensorFlow's results on the CPU.
"""

import math
import zlib

import numpy as np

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
