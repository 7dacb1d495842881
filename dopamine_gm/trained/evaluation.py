"""Sums up a trained policy's scores and its calibration."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from tqdm import tqdm

from dopamine_gm import risk
from dopamine_gm.analysis import calibration
from dopamine_gm.distributions import Distribution, Particles
from dopamine_gm.errors import ConfigError, check_integer, check_number
from dopamine_gm.output import files, style, text_table
from dopamine_gm.trained.playing import Lanes, Recorder, Step  # noqa: F401 (a released path)
from dopamine_gm.trained.policy import Policy
from dopamine_gm.training.phases import MAX_ENVS, MAX_EPISODES

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def evaluate(
    policy: Policy,
    count: int = 30,
    seed: int = 0,
    alpha: float = 0.1,
    calibrate: bool = False,
    num_envs: int | None = None,
) -> dict[str, Any]:
    """Figures of `count` episodes' undiscounted scores, ready for JSON.

    `num_envs` of them are played at once. None leaves that to the environment.
    """
    check_integer("--episodes", count, 1, MAX_EPISODES)
    check_integer("--seed", seed, 0)
    check_number("--alpha", alpha, 0, 1)
    weights = 1.0 if policy.info.preference is None else policy.info.preference
    width = policy.environment.evaluation_width if num_envs is None else num_envs
    check_integer("--num_envs", width, 1, MAX_ENVS)
    lanes, forecasts = Lanes(policy, seed, min(width, count), calibrate), _Forecasts(policy)
    by_number = {}
    bar = tqdm(lanes.play(count), policy.method, count, unit="episode", leave=False, disable=None)
    for number, episode, steps in bar:
        by_number[number] = episode
        if calibrate:
            forecasts.add(number, steps, weights)

    played = [by_number[number] for number in range(count)]
    raw = np.array([episode.score for episode in played])
    scores = np.dot(raw, weights)
    margin = stats.t.ppf(0.975, count - 1) * stats.sem(scores) if count > 1 else None
    result = {
        "method": policy.method,
        "game": policy.environment.game,
        "iteration": policy.iteration,
        "episodes": count,
        "seed": seed,
        "mean": scores.mean(),
        "mean_low": None if margin is None else scores.mean() - margin,
        "mean_high": None if margin is None else scores.mean() + margin,
        "quantiles": {str(q): np.quantile(scores, q) for q in QUANTILES},
        "cvar_alpha": alpha,
        "cvar": float(risk.CVaR(alpha)(Particles(scores))),
        "scores": scores.tolist(),
        "lengths": [episode.length for episode in played],
    }
    if raw.ndim > 1:
        result |= {
            "preference": np.ravel(weights).tolist(),
            "objective_means": raw.mean(0).tolist(),
        }
    if calibrate:
        policy.warn_of_caveat()
        result["calibration"] = vars(forecasts.calibrate(lanes.kind, seed))
        if policy.info.caveat:
            result["caveat"] = policy.info.caveat
    return result


class _Forecasts:
    """The predicted return of each action taken, and the discounted, clipped one that came."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # By an episode's number: each parameter of its predictions, and then its outcomes.
        self._columns: dict[int, list[np.ndarray]] = {}
        self._time_limit = np.inf

    def add(self, number: int, steps: Sequence[Step], weights: Any) -> None:
        predictions, rewards, terminals = zip(*steps, strict=True)
        outcomes = calibration.discounted_returns(
            np.dot(rewards, weights), np.array(terminals), self._policy.info.gamma
        )
        self._columns[number] = [*map(np.array, zip(*predictions, strict=True)), outcomes]
        if not terminals[-1]:
            self._time_limit = min(self._time_limit, len(rewards))

    def calibrate(self, kind: type[Distribution], seed: int) -> calibration.Calibration:
        episodes = [self._columns[number] for number in sorted(self._columns)]
        # Late states go from every episode. Keeping those that ended in time would favour failure.
        needed = calibration.horizon(self._policy.info.gamma)
        steps = np.concatenate([np.arange(len(outcomes)) for *_, outcomes in episodes])
        full = steps + needed <= self._time_limit
        if not full.any():
            raise ConfigError(
                f"No state has a full return to calibrate on: that takes {needed} steps, and "
                f"episodes timed out after {self._time_limit}. Raise the limit, as with "
                '--gin_bindings "Runner.max_steps_per_episode = 2000".'
            )
        *parameters, outcomes = (np.concatenate(each)[full] for each in zip(*episodes, strict=True))
        predictions: Any = self._policy.scalar(kind(*parameters))
        drawn = self._policy.info.samples_returns
        return calibration.calibrate(predictions, outcomes, seed, drawn)


def describe(results: Sequence[dict[str, Any]]) -> str:
    """A table with a column for each run."""

    def column(result: dict[str, Any]) -> dict[str, str]:
        interval = "" if result["mean_low"] is None else " [{mean_low:,.2f}, {mean_high:,.2f}]"
        cells = {
            "run": result["run"],
            "method": f"{result['method']} on {result['game']}",
            "weights": f"{result['weights']}, after {result['iteration'] + 1} iterations",
            "episodes": result["episodes"],
            "mean [95% interval]": ("{mean:,.2f}" + interval).format(**result),
            **{f"{float(q):.0%} quantile": f"{x:,.2f}" for q, x in result["quantiles"].items()},
            f"CVaR at {result['cvar_alpha']:g}": f"{result['cvar']:,.2f}",
        }
        if "objective_means" in result:
            cells["mean of each objective"] = ", ".join(
                f"{x:,.2f}" for x in result["objective_means"]
            )
        if found := result.get("calibration"):
            cells |= {
                "states calibrated": f"{found['states']:,}",
                "in the 50% interval": f"{found['coverage_50']:.1%}",
                "in the 90% interval": f"{found['coverage_90']:.1%}",
                "CRPS": f"{found['crps']:.4g}",
                "bias of the mean": f"{found['bias']:+.4g}",
                "PIT histogram, %": " ".join(f"{100 * x:.0f}" for x in found["pit_histogram"]),
            }
        return cells

    columns = list(map(column, results))
    labels = dict.fromkeys(label for cells in columns for label in cells)
    return text_table.render(
        [[label, *(cells.get(label, "-") for cells in columns)] for label in labels]
    )


def plot_calibration(results: Sequence[dict[str, Any]], path: Path) -> None:
    with style.applied():
        columns = min(len(results), 4)
        rows = math.ceil(len(results) / columns)
        figure = Figure((max(5, 3 * columns), 0.6 + 2.4 * rows), layout="constrained")
        colours = style.line_styles(dict.fromkeys(result["method"] for result in results))
        top = max(max(result["calibration"]["pit_histogram"]) for result in results)
        for index, result in enumerate(results, 1):
            axes = figure.add_subplot(rows, columns, index)
            shares = result["calibration"]["pit_histogram"]
            edges = np.linspace(0, 1, len(shares) + 1)
            axes.stairs(shares, edges, fill=True, color=colours[result["method"]]["color"])
            axes.axhline(1 / len(shares), color="black", linestyle="--", linewidth=1)
            axes.set(title=result["method"], ylim=(0, 1.05 * top))
        figure.supxlabel("predicted cdf at the outcome", size=10)
        figure.supylabel("share of states", size=10)
        with files.output_file(path) as partial:
            figure.savefig(partial, dpi=130)
