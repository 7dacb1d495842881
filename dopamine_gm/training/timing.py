"""Times a runner's own loop, without writing anything."""

import time
from collections.abc import Iterator

from dopamine_gm.agents import AgentInfo
from dopamine_gm.training.iteration import IterationFactory
from dopamine_gm.training.phases import PHASES

_ENDLESS = 2**60


class Stopwatch:
    """Plays one endless phase, 'train' or 'eval', a stretch at a time."""

    def __init__(self, iterations: IterationFactory, phase: str = "train") -> None:
        self._iteration = iterations.make(0, 0, [_ENDLESS * (name == phase) for name in PHASES])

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
        next(taken for taken in self._counts() if taken >= steps)

    def rate(self, seconds: float, period: int = 1) -> float:
        """Steps a second, over at least that long and over whole periods of steps."""
        marks = ((time.perf_counter(), steps) for steps in self._counts() if steps % period == 0)
        began, before = next(marks)
        ended, after = next(mark for mark in marks if mark[0] - began > seconds)
        return (after - before) / (ended - began)

    def _counts(self) -> Iterator[int]:
        while True:
            yield from (self.steps for _ in self._iteration.play_phase())


def phase_rates(iterations: IterationFactory, info: AgentInfo, seconds: float) -> dict[str, float]:
    """Each phase's steps a second, once the agent learns. Evaluation gets a quarter as long."""
    rates, period = {}, info.update_period
    skipped = info.warm_up + period + 8 * iterations.plan.num_envs
    for phase, length in zip(PHASES, (seconds, seconds / 4), strict=True):
        stopwatch = Stopwatch(iterations, phase)
        stopwatch.skip(skipped if phase == "train" else 4 * iterations.plan.width(phase))
        rates[phase] = stopwatch.rate(length, period if phase == "train" else 1)
    return rates
