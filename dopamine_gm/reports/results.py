"""One run's learning curve, whatever it was read from."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dopamine_gm.errors import ConfigError
from dopamine_gm.runs.manifest import describe_axes

MAX_RUNS = 200_000  # in one file
UNKNOWN_GAME = "unknown game"
# What must agree for a fair comparison, and its title in a report.
PROTOCOL = {
    "returns": "Returns",
    "sticky_actions": "Sticky actions",
    "max_noops": "No-op starts",
    "terminal_on_life_loss": "Life loss as an end",
    "full_action_space": "All 18 actions",
    "mode": "Game mode",
    "difficulty": "Game difficulty",
    "preference": "Preferences",
    "num_envs": "Environments at once",
    "exact_steps": "Training cut at its budget",
    "evaluation_episodes": "Episodes in an evaluation",
}
# A source that does not state one of these has not changed it.
USUAL = {
    "full_action_space": False,
    "mode": "the default",
    "difficulty": "the default",
    "num_envs": 1,
    "exact_steps": False,
    "evaluation_episodes": "as many as its steps take",
}


@dataclasses.dataclass
class Run:
    method: str
    game: str
    seed: str
    # At the end of each iteration: its count from the start, the frames so far, and its score.
    iterations: np.ndarray
    frames: np.ndarray | None
    scores: np.ndarray
    # What the source states of `PROTOCOL`. 'returns' is 'train' or 'eval'.
    protocol: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Runs that share a method's name but not this are not seeds of one method.
    variant: str = ""
    unfinished: bool = False
    steps_per_second: float | None = None
    head_size: int | None = None
    learned: bool = True  # false while it is still in its warm-up
    has_curve: bool = True  # false where the source gives only a final score
    # Its values on a sweep's axes, as gin text. They are in `method` too.
    axes: dict[str, str] = dataclasses.field(default_factory=dict)
    # Hashes of a user's task. Runs of one game that share none were trained on different tasks.
    task_marks: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.keep(np.isfinite(self.scores))

    @property
    def family(self) -> str:
        """Its method, whatever the values of the axes."""
        return self.method.replace(describe_axes(self.axes), "")

    def keep(self, mask: np.ndarray) -> None:
        self.iterations, self.scores = self.iterations[mask], self.scores[mask]
        if self.frames is not None:
            self.frames = self.frames[mask]

    def smoothed(self, window: int) -> np.ndarray:
        """The mean of each score and the `window` - 1 before it, or as many as there are."""
        window = min(window, len(self.scores))
        sums = np.convolve(self.scores, np.ones(window))[: len(self.scores)]
        return sums / np.minimum(np.arange(1, len(sums) + 1), window)


def check_count(path: Path, runs: int) -> None:
    if runs > MAX_RUNS:
        raise ConfigError(
            f"{path} holds {runs:,} runs, and the limit is {MAX_RUNS:,}. A run is one seed's "
            "training: leave some out."
        )


def axes_of(runs: Iterable[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.axes))


def atari_run(
    method: str, game: str, seed: int, scores: Any, iterations: Any = None, **more: Any
) -> Run:
    """A published curve. An iteration is a million frames; by default they count from 1."""
    counts = np.arange(1, len(scores) + 1) if iterations is None else np.array(iterations)
    return Run(method, game, str(seed), counts, counts * 1e6, np.array(scores, float), **more)
