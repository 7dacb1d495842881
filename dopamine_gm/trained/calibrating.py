"""Sets a policy's predicted returns beside the discounted, clipped ones that then came."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dopamine_gm.analysis import calibration, resampling
from dopamine_gm.errors import ConfigError
from dopamine_gm.trained.playing import Step, Trial
from dopamine_gm.trained.policy import Policy

_SHARES = ("coverage_50", "coverage_90", "below_quantile", "pit_histogram")
_OF_A_GROUP = ("coverage_90", "below_quantile", "predicted_cvar", "realized_cvar", "bias")


class Calibration:
    """Gathers episodes, and then gives figures that are ready for JSON."""

    def __init__(self, policy: Policy, alpha: float, seed: int) -> None:
        self._policy, self._alpha, self._seed = policy, alpha, seed
        # By an episode's number: each parameter of its predictions, its outcomes and its times.
        self._columns: dict[int, list[np.ndarray]] = {}
        self._time_limit = np.inf

    def add(self, number: int, steps: Sequence[Step], only: Trial | None = None) -> None:
        """Keeps every step of the episode, or `only` that of a trial if it was made."""
        info = self._policy.info
        (self._kind, *_), predictions, actions, rewards, terminals = zip(*steps, strict=True)
        paid = np.dot(rewards, 1.0 if info.preference is None else info.preference)
        outcomes = calibration.discounted_returns(paid, np.array(terminals), info.gamma)
        columns = [*map(np.array, zip(*predictions, strict=True)), outcomes, np.arange(len(steps))]
        times, taken = columns[-1], np.array(actions)
        kept = slice(None) if only is None else (times == only.time) & (taken == only.action)
        self._columns[number] = [column[kept].copy() for column in columns]
        if not terminals[-1]:
            self._time_limit = min(self._time_limit, len(steps))

    def overall(self) -> dict[str, Any]:
        if not (found := self._by_state()):
            raise ConfigError(
                "No state has a full return to calibrate on: that takes "
                f"{calibration.horizon(self._policy.info.gamma)} steps, and episodes timed out "
                f"after {self._time_limit}. {self._remedy()}"
            )
        figures, numbers, times = found
        by_time = self._by_group(figures, numbers, _thirds(times))
        return self._summary(figures, numbers) | {"alpha": self._alpha, "by_time": by_time}

    def plan_trials(self) -> dict[int, Trial]:
        """For as many further episodes: each tries one action, at a time like those seen so far."""
        times = self._full()[-1]
        count, actions = len(self._columns), len(self._policy.action_names)
        chosen = np.random.default_rng(self._seed).choice(times, count).tolist()
        return {count + i: Trial(time, i % actions) for i, time in enumerate(chosen)}

    def by_action(self, trials: dict[int, Trial]) -> dict[str, Any]:
        """Under its name, for each action that was tried."""
        if not (found := self._by_state()):
            return {}
        figures, numbers, _ = found
        actions = np.array([trials[number].action for number in numbers])
        tried = {self._policy.action_names[each]: actions == each for each in np.unique(actions)}
        return self._by_group(figures, numbers, tried)

    def _remedy(self) -> str:
        if self._time_limit == self._policy.settings.max_steps_per_episode:
            return 'Raise the limit, as with --gin_bindings "Runner.max_steps_per_episode = 2000".'
        return (
            "That limit is the task's own. Lengthen it, or train a new run from "
            "gin_configs/gymnasium with never_ends = False, under which a return stops there."
        )

    def _by_group(
        self, figures: dict[str, np.ndarray], numbers: np.ndarray, groups: dict[str, np.ndarray]
    ) -> dict[str, Any]:
        return {
            group: self._summary({name: figures[name][mask] for name in _OF_A_GROUP}, numbers[mask])
            for group, mask in groups.items()
        }

    def _summary(self, figures: dict[str, np.ndarray], numbers: np.ndarray) -> dict[str, Any]:
        intervals = {}
        for name, values in figures.items():
            interval = resampling.share_interval if name in _SHARES else resampling.mean_interval
            if (ends := interval(values, numbers, self._seed)) is not None:
                intervals[name] = ends.tolist()
        means = {name: values.mean(0).tolist() for name, values in figures.items()}
        return {"states": len(numbers), **means, "intervals": intervals}

    def _by_state(self) -> tuple[dict[str, Any], np.ndarray, np.ndarray] | None:
        """The figures of each state that has a full return, its episode's number and its time."""
        numbers, *parameters, outcomes, times = self._full()
        if not len(numbers):
            return None
        predictions: Any = self._policy.scalar(self._kind(*parameters))
        drawn = self._policy.info.samples_returns
        figures = calibration.by_state(predictions, outcomes, self._alpha, self._seed, drawn)
        return figures, numbers, times

    def _full(self) -> list[np.ndarray]:
        """Late states go from every episode: to keep those that ended would favour failure."""
        episodes = ([np.full(len(c[0]), n), *c] for n, c in sorted(self._columns.items()))
        columns = [np.concatenate(each) for each in zip(*episodes, strict=True)]
        is_full = columns[-1] + calibration.horizon(self._policy.info.gamma) <= self._time_limit
        return [column[is_full] for column in columns]


def _thirds(times: np.ndarray) -> dict[str, np.ndarray]:
    """Masks of the early, middle and late states, each named by its steps. Ties can leave fewer."""
    parts = np.searchsorted(np.quantile(times, [1 / 3, 2 / 3]), times)
    masks = (parts == part for part in np.unique(parts))
    return {f"{times[mask].min()} to {times[mask].max()}": mask for mask in masks}
