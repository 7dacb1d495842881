"""What a run shows: one progress bar on a terminal, and plain lines elsewhere."""

import collections
import sys
import time
from typing import Any

from dopamine_gm.output.console import Bar, say
from dopamine_gm.output.text_table import number

_PLAIN_LINE_SECONDS = 60


class Progress:
    """Counts training steps. The time left allows for evaluation once some has been seen.

    It leaves out the first `warm_up` steps, which do not learn and so are many times as fast.
    """

    def __init__(
        self, first_iteration: int, iterations: int, steps_each: int, warm_up: int = 0
    ) -> None:
        self._iterations, self._steps_each, self._warm_up = iterations, steps_each, warm_up
        self._position = first_iteration * steps_each
        self._first_timed_step = max(self._position, warm_up)
        self._started = time.monotonic()
        self._recent: collections.deque[float] = collections.deque(maxlen=20)
        self._bar = None
        if sys.stdout.isatty():
            self._bar = Bar(
                total=iterations * steps_each,
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
                file=sys.stdout,
                dynamic_ncols=True,
                leave=False,
            )
        self.start_phase(first_iteration, "train")

    def start_phase(self, iteration: int, phase: str, steps: int = 0) -> None:
        """`steps` of it were taken before a restart."""
        self._iteration, self._phase = iteration, phase
        self._steps = self._steps_shown = steps
        done = min(steps, self._steps_each) if phase == "train" else self._steps_each
        if (position := iteration * self._steps_each + done) > self._position:
            self._position = position
            self._first_timed_step = max(self._first_timed_step, position)
        self._shown_at = time.monotonic()

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._phase == "train":
            self._position = self._iteration * self._steps_each + min(self._steps, self._steps_each)
        if self._position <= self._first_timed_step:
            self._started = time.monotonic()
        waited = time.monotonic() - self._shown_at
        if waited < (_PLAIN_LINE_SECONDS if self._bar is None else 0.5):
            return
        recent = number(sum(self._recent) / len(self._recent), 1) if self._recent else "-"
        status = (
            f"iteration {self._iteration + 1}/{self._iterations} {self._phase}, "
            f"{(self._steps - self._steps_shown) / waited:,.0f} steps/s, return {recent}, "
            f"{self._time_left()}"
        )
        self._steps_shown, self._shown_at = self._steps, time.monotonic()
        if self._bar is None:
            say(status)
        else:
            self._bar.n = self._position
            self._bar.set_description_str(status)

    def end_episode(self, score: float) -> None:
        self._recent.append(score)

    def end_iteration(self, row: dict[str, Any]) -> None:
        if self._bar is not None:
            return
        frames = f" ({row['frames']:,} frames)" if row["frames"] != row["steps"] else ""
        training = "-" if row["train_return"] is None else number(row["train_return"], 1)
        evaluation = "" if row["eval_return"] is None else f", eval {number(row['eval_return'], 1)}"
        say(
            f"iteration {row['iteration'] + 1}/{self._iterations}: {row['steps']:,} steps{frames}, "
            f"train return {training}{evaluation}, "
            f"{row['steps_per_second']:,.0f} steps/s, {self._time_left()}"
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _time_left(self) -> str:
        steps = self._iterations * self._steps_each - self._position
        if steps and self._position <= self._first_timed_step:
            return "warming up" if self._position <= self._warm_up else "resuming"
        pace = (time.monotonic() - self._started) / max(self._position - self._first_timed_step, 1)
        return f"{Bar.format_interval(pace * steps)} left"
