"""Seeds the global generators for code that knows no others."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from dopamine_gm.basics import turns


@contextlib.contextmanager
def own_generators(seed: int, state: list[Any] | None = None) -> Iterator[None]:
    """Seeds NumPy's and Python's global generators, and gives the caller's back afterwards.

    Dopamine's replays draw from them, and so do Keras and many tasks. Given a `global_state`,
    they go on from that.
    """
    with turns.taken():
        callers = np.random.get_state(), random.getstate()
        seed_globals(seed)
        if state:
            of_numpy, (version, numbers, gaussian) = state
            np.random.set_state(tuple(of_numpy))
            random.setstate((version, tuple(numbers), gaussian))
        try:
            yield
        finally:
            np.random.set_state(callers[0])
            random.setstate(callers[1])


def seed_globals(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


def global_state() -> list[Any]:
    """NumPy's and Python's, as JSON would give them back."""
    of_numpy = [np.asarray(part).tolist() for part in np.random.get_state()]
    version, numbers, gaussian = random.getstate()
    return [of_numpy, [version, list(numbers), gaussian]]
