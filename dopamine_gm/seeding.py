"""Seeds the global generators for code that knows no others."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def own_generators(seed: int) -> Iterator[None]:
    """Seeds NumPy's and Python's global generators, and gives the caller's back afterwards.

    Dopamine's replays draw from them, and so do Keras and many tasks.
    """
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
