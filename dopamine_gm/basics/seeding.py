"""Seeds the global generators for code that knows no others."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import mtrand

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


class LaneGenerators:
    """Global generators of one environment's own, in place while it is entered.

    A task that draws from those then plays the same, whatever its other copies and the agent draw.
    """

    def __init__(self, seed: int) -> None:
        self._of_numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._of_python = random.Random(seed).getstate()

    def swap(self, *_: object) -> None:
        of_numpy, of_python = mtrand.get_bit_generator(), random.getstate()
        mtrand.set_bit_generator(self._of_numpy)
        random.setstate(self._of_python)
        self._of_numpy, self._of_python = of_numpy, of_python

    __enter__ = __exit__ = swap
