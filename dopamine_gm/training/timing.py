"""Times a runner's own loop, without writing anything."""

import contextlib
import time
from collections.abc import Callable

from dopamine_gm.training.phases import PHASES, Phase
from dopamine_gm.training.stage import Stage

_ENDLESS = 2**60


class _Enough(Exception):
    """Ends a timed stretch."""


class Stopwatch:
    """Plays one endless phase, 'train' or 'eval', a stretch at a time."""

    def __init__(self, stage: Stage, phase: str = "train") -> None:
        self._iteration = stage.iteration(0, 0, [_ENDLESS * (name == phase) for name in PHASES])

    @property
    def steps(self) -> int:
        return self._iteration.phase.steps

    @property
    def episode_length(self) -> float:
        """The mean so far, or a lower bound if none has ended."""
        phase = self._iteration.phase
        return phase.steps / max(len(phase.episodes), phase.width)

    def skip(self, steps: int) -> None:
        """Plays until the phase has that many, as to compile and to pass a warm-up."""
        self._play_until(lambda taken: taken >= steps)

    def rate(self, seconds: float, period: int = 1) -> float:
        """Steps a second, over at least that long and over whole periods of steps."""
        marks: list[tuple[float, int]] = []

        def is_enough(steps: int) -> bool:
            if steps % period:
                return False
            marks.append((time.perf_counter(), steps))
            return marks[-1][0] - marks[0][0] > seconds

        self._play_until(is_enough)
        (began, before), (ended, after) = marks[0], marks[-1]
        return (after - before) / (ended - began)

    def _play_until(self, is_enough: Callable[[int], bool]) -> None:
        def after_round(phase: Phase, _: object) -> None:
            if is_enough(phase.steps):
                raise _Enough

        with contextlib.suppress(_Enough):
            while True:
                self._iteration.play_phase(after_round)


def phase_rates(stage: Stage, skipped: int, seconds: float) -> dict[str, float]:
    """Each phase's steps a second, after `skipped` steps. Evaluation gets a quarter as long."""
    rates = {}
    for phase, length in zip(PHASES, (seconds, seconds / 4), strict=True):
        stopwatch = Stopwatch(stage, phase)
        stopwatch.skip(skipped)
        rates[phase] = stopwatch.rate(length, period=4)
    return rates
