"""How long runs are, and the common length at which those of one game are compared."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from dopamine_gm.reports.results import Run


class Lengths:
    """Measures runs in frames, or in iterations if a source has no frames."""

    def __init__(self, curves: Sequence[Run]) -> None:
        self.unit = "iterations" if any(run.frames is None for run in curves) else "frames"

    def positions(self, run: Run) -> np.ndarray:
        return run.iterations if run.frames is None or self.unit == "iterations" else run.frames

    def differ(self, runs: Sequence[Run]) -> bool:
        """Whether by more than phases do that run on to an episode's end."""
        last = np.array([self.positions(run)[-1] for run in runs])
        counts = np.array([max(run.iterations[-1], 1) for run in runs])
        if np.ptp(counts) == 0:
            return last.max() > 1.25 * last.min()
        # Sources may cut the same frames into different numbers of iterations.
        return np.ptp(last) > np.min(last / counts) / 2

    def in_common(self, runs: Sequence[Run]) -> list[Run]:
        """Copies that end with the shortest curve among them. Each keeps at least one score."""
        curves = [run for run in runs if run.has_curve]
        if not curves or not self.differ(curves):
            return list(runs)
        shortest = min(self.positions(run)[-1] for run in curves)
        copies = [dataclasses.replace(run) for run in runs]
        for run in (run for run in copies if run.has_curve):
            count = np.abs(self.positions(run) - shortest).argmin() + 1
            run.keep(np.arange(len(run.scores)) < count)
        return copies

    def ends(self, runs: Iterable[Run]) -> list[float]:
        """The least and the greatest length of those that have a curve, or nothing."""
        ends = [float(self.positions(run)[-1]) for run in runs if run.has_curve]
        return [min(ends), max(ends)] if ends else []


def span(ends: Sequence[float]) -> str:
    """Such as '250k' or '1M to 3M'."""
    return " to ".join(dict.fromkeys(map(brief, ends))) or "-"


def brief(number: float, _: object = None) -> str:
    """Such as '250k' or '1.5M'."""
    size, suffix = next(
        pair for pair in ((1e6, "M"), (1e3, "k"), (0, "")) if abs(number) >= pair[0]
    )
    return f"{number / (size or 1):.4g}{suffix}"
