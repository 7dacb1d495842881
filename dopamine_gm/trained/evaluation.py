"""Sums up the scores of trained policies and of rules, their differences and their calibration."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm.analysis import figures
from dopamine_gm.errors import ConfigError, check_integer, check_number
from dopamine_gm.output.console import Bar
from dopamine_gm.trained import playing, rules
from dopamine_gm.trained.calibrating import Calibration
from dopamine_gm.trained.evaluation_views import Result, describe, plot_frontier, plot_tails
from dopamine_gm.trained.policy import Policy
from dopamine_gm.trained.rules import Rule
from dopamine_gm.training.phases import MAX_ENVS, MAX_EPISODES

__all__ = ["describe", "evaluate", "plot_frontier", "plot_tails"]

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
Given = Policy | rules.Function


def evaluate(
    policy: Given | Sequence[Given] | Mapping[str, Given],
    count: int = 30,
    seed: int = 0,
    alpha: float = 0.1,
    calibrate: bool = False,
    num_envs: int | None = None,
    *,
    task: rules.Task | None = None,
    below: float | None = None,
    levels: Sequence[float] = (),
) -> Any:
    """Figures of `count` episodes' undiscounted scores, as a dict that is ready for JSON.

    Args:
        policy: a trained policy, or a function from the task's observation to its action. Several,
            in a list or by name, give a list of results. They play the same seeds, and each later
            result has its `difference` from the first.
        alpha: the level of the CVaR.
        calibrate: also sets a trained policy's predictions beside what came. That plays as many
            episodes again, each of which tries one action at a random moment.
        num_envs: how many episodes are played at once. None leaves that to the environment.
        task: what functions play: an id, a class, or a policy whose task they share. None takes
            that of the first trained policy.
        below: also gives the chance of a score under this.
        levels: an `EpisodeCVaR` policy also plays with each of these as its own α. Their results
            are in its `levels`.
    """
    check_integer("--episodes", count, 1, MAX_EPISODES)
    check_integer("--seed", seed, 0)
    check_number("--alpha", alpha, 0, 1)
    for level in levels:
        check_number("Each of --levels", level, 0, 1)
    if below is not None:
        check_number("--below", below, -math.inf)
    if num_envs is not None:
        check_integer("--num_envs", num_envs, 1, MAX_ENVS)
    is_one = not isinstance(policy, Sequence | Mapping) or isinstance(policy, str)
    players = _players([policy] if is_one else policy, task)

    def result_of(player: Policy | Rule, calibrates: bool) -> Result:
        width = player.task.evaluation_width if num_envs is None else num_envs
        return _result(player, count, seed, alpha, below, min(width, count), calibrates)

    results = []
    for name, player in players:
        results.append(result := result_of(player, calibrate and isinstance(player, Policy)))
        result |= {} if name is None else {"run": name}
        if levels and isinstance(player, Policy) and player.predictor.stock:
            result["levels"] = {str(x): result_of(player.at_level(x), False) for x in levels}
    for result in results[1:]:
        if result["game"] == results[0]["game"]:
            pair = np.array(result["scores"]), np.array(results[0]["scores"])
            result["difference"] = figures.of_pairs(*pair, alpha, below, seed)
    return results[0] if is_one else results


def _players(given: Any, task: rules.Task | None) -> list[tuple[str | None, Policy | Rule]]:
    named = list(given.items()) if isinstance(given, Mapping) else [(None, x) for x in given]
    if not named or not all(isinstance(x, Policy) or callable(x) for _, x in named):
        raise ConfigError(
            "Give functions, or trained policies such as run.policy or load_policy(folder), "
            f"and not {given!r}."
        )
    if task is not None and all(isinstance(x, Policy) for _, x in named):
        raise ConfigError(
            "task is for functions. To put a trained policy on another, use load_policy(run, "
            'task=...), or --gin_bindings "game = ...".'
        )
    task = task or next((x for _, x in named if isinstance(x, Policy)), None)
    if task is None:
        raise ConfigError(
            "A function needs a task to play. Give task=MyTask in Python, or --task module:MyTask."
        )
    return [(name, x if isinstance(x, Policy) else Rule(x, task)) for name, x in named]


def _result(
    policy: Any,
    count: int,
    seed: int,
    alpha: float,
    below: float | None,
    width: int,
    calibrate: bool,
) -> Result:
    def play(numbers: Iterable[int], trials: Any = None) -> Iterable[playing.Played]:
        episodes = playing.episodes(policy, seed, width, numbers, calibrate, trials)
        return Bar(episodes, policy.method, count, unit="episode", leave=False, disable=None)

    by_number, cut_short, calibration = {}, 0, Calibration(policy, alpha, seed)
    for number, episode, is_cut_short, steps in play(range(count)):
        by_number[number] = episode
        cut_short += is_cut_short
        if calibrate:
            calibration.add(number, steps)

    played = [by_number[number] for number in range(count)]
    raw = np.array([episode.score for episode in played])
    scores = np.dot(raw, weights := 1.0 if policy.preference is None else policy.preference)
    result = {
        "method": policy.method,
        "game": policy.task.game,
        "iteration": policy.iteration,
        "episodes": count,
        "cut_short": cut_short,
        "seed": seed,
        "cvar_alpha": alpha,
        **({} if below is None else {"below": below}),
        **figures.of_scores(scores, alpha, below, seed),
        "quantiles": {str(q): np.quantile(scores, q) for q in QUANTILES},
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
            tried.add(number, steps, only=trials[number])
        result["calibration"] = overall | {"by_action": tried.by_action(trials)}
        if policy.info.caveat:
            result["caveat"] = policy.info.caveat
    return result
