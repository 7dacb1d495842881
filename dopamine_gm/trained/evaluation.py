"""Sums up a trained policy's scores and its calibration."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import stats
from tqdm import tqdm

from dopamine_gm import risk
from dopamine_gm.analysis import resampling
from dopamine_gm.distributions import Particles
from dopamine_gm.errors import check_integer, check_number
from dopamine_gm.trained import playing
from dopamine_gm.trained.calibrating import Calibration
from dopamine_gm.trained.evaluation_views import describe, plot_tails
from dopamine_gm.trained.policy import Policy
from dopamine_gm.training.phases import MAX_ENVS, MAX_EPISODES

__all__ = ["describe", "evaluate", "plot_tails"]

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

    `num_envs` of them are played at once. None leaves that to the environment. To `calibrate`
    plays as many again, each of which tries one action at a random moment.
    """
    check_integer("--episodes", count, 1, MAX_EPISODES)
    check_integer("--seed", seed, 0)
    check_number("--alpha", alpha, 0, 1)
    weights = 1.0 if policy.info.preference is None else policy.info.preference
    width = policy.task.evaluation_width if num_envs is None else num_envs
    check_integer("--num_envs", width, 1, MAX_ENVS)

    def play(numbers: Iterable[int], trials: Any = None) -> Iterable[playing.Played]:
        episodes = playing.episodes(policy, seed, min(width, count), numbers, calibrate, trials)
        return tqdm(episodes, policy.method, count, unit="episode", leave=False, disable=None)

    by_number, cut_short, calibration = {}, 0, Calibration(policy, alpha, seed)
    for number, episode, is_cut_short, steps in play(range(count)):
        by_number[number] = episode
        cut_short += is_cut_short
        if calibrate:
            calibration.add(number, steps)

    played = [by_number[number] for number in range(count)]
    raw = np.array([episode.score for episode in played])
    scores = np.dot(raw, weights)
    margin = stats.t.ppf(0.975, count - 1) * stats.sem(scores) if count > 1 else None
    tail = resampling.cvar_interval(scores, alpha, seed)
    result = {
        "method": policy.method,
        "game": policy.task.game,
        "iteration": policy.iteration,
        "episodes": count,
        "cut_short": cut_short,
        "seed": seed,
        "mean": scores.mean(),
        "mean_low": None if margin is None else scores.mean() - margin,
        "mean_high": None if margin is None else scores.mean() + margin,
        "quantiles": {str(q): np.quantile(scores, q) for q in QUANTILES},
        "cvar_alpha": alpha,
        "cvar": float(risk.CVaR(alpha)(Particles(scores))),
        "cvar_low": None if tail is None else tail[0],
        "cvar_high": None if tail is None else tail[1],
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
        overall, trials = calibration.overall(), calibration.plan_trials()
        tried = Calibration(policy, alpha, seed)
        for number, _, _, steps in play(trials, trials):
            tried.add(number, steps, only=trials[number].time)
        result["calibration"] = overall | {"by_action": tried.by_action(trials)}
        if policy.info.caveat:
            result["caveat"] = policy.info.caveat
    return result
