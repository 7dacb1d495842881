"""How a run ends: it plays fresh episodes, and sets what it predicted beside what they paid."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from dopamine_gm import risk
from dopamine_gm.agents import Agent
from dopamine_gm.analysis import resampling
from dopamine_gm.analysis.figures import misses
from dopamine_gm.basics import seeding
from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture, Particles
from dopamine_gm.environments.pool import Pool
from dopamine_gm.output import console, files, text_table
from dopamine_gm.output.text_table import number
from dopamine_gm.runs.folder import FORMAT_VERSION, RunFolder
from dopamine_gm.training import rounds
from dopamine_gm.training.phases import PHASES, Plan
from dopamine_gm.training.players import PredictorPlayer

MAX_EPISODES = 5000
_USUAL_ALPHA = 0.1


class _Episodes(rounds.Rounds):
    """They start while the budget lasts, and each is played to its end."""

    def __init__(self, pool: Pool, plan: Plan, budget: int) -> None:
        super().__init__(pool, plan.settings.max_steps_per_episode, plan.settings.clip_rewards)
        self._budget, self._left = budget, MAX_EPISODES

    @property
    def is_over(self) -> bool:
        return not (self.playing or self._due())

    def begin(self) -> None:
        self.start(due := self._due())
        self._left -= len(due)

    def _due(self) -> list[int]:
        return self.idle[: self._left] if self.steps < self._budget else []


def check(
    agent: Agent, pool: Pool, plan: Plan, budget: int, after_round: Callable[[], None]
) -> dict[str, Any]:
    """The predicted and the real mean and CVaR of the return from an episode's start."""
    predictions, returns, filled = _play(agent, pool, plan, budget, after_round)
    weights, means, stddevs = map(np.concatenate, zip(*predictions, strict=True))
    predicted = GaussianMixture(
        weights / weights.sum(dtype=float), means.astype(float), stddevs.astype(float)
    )
    measure = agent.predictor().measure
    alpha = measure.alpha if isinstance(measure, risk.CVaR | risk.EpisodeCVaR) else _USUAL_ALPHA

    def figures(of: risk.RiskMeasure, ends: np.ndarray | None) -> dict[str, float | None]:
        low, high = (None, None) if ends is None else ends.tolist()
        both = {"predicted": float(of(predicted)), "real": float(of(Particles(returns)))}
        return both | {"low": low, "high": high}

    return {
        "episodes": len(returns),
        "timed_out": filled,
        "gamma": agent.info.gamma,
        "alpha": alpha,
        "size": float(np.sqrt(np.mean(returns**2))),
        "mean": figures(risk.Mean(), resampling.mean_interval(returns, np.arange(len(returns)))),
        "cvar": figures(risk.CVaR(alpha), resampling.cvar_interval(returns, alpha)),
        "caveat": agent.info.caveat,
    }


def store(found: dict[str, Any], folder: RunFolder, iterations: int) -> None:
    whole = {"format_version": FORMAT_VERSION, "iterations": iterations, **found}
    files.write_text(folder.check, json.dumps(whole, indent=2) + "\n")


def announce(found: dict[str, Any]) -> None:
    names = {"mean": "mean", "cvar": f"CVaR at {found['alpha']:g}"}
    rows, wrong = [["", "predicted", "real [95% interval]"]], []
    for key, name in names.items():
        predicted, real, low, high = found[key].values()
        ends = "" if low is None else f" [{number(low)}, {number(high)}]"
        rows.append([name, number(predicted), number(real) + ends])
        if misses(predicted, low, high, found["size"]):
            wrong.append(name)
    kind = "total" if found["gamma"] == 1 else f"return, discounted by {found['gamma']:g},"
    console.say(f"The {kind} of {found['episodes']:,} fresh episodes:\n{text_table.render(rows)}")
    if found["timed_out"]:
        console.say(
            f"{found['timed_out']:,} timed out, and end with the agent's own predicted mean."
        )
    if found["caveat"]:
        console.say(found["caveat"])
    elif wrong:
        console.warn(
            f"The predicted {' and the predicted '.join(wrong)} missed what really came, so do not "
            "rely on returns(). Train a new run with more total_steps, and judge this one by its "
            "real scores."
        )


def _play(
    agent: Agent, pool: Pool, plan: Plan, budget: int, after_round: Callable[[], None]
) -> tuple[list[list[np.ndarray]], np.ndarray, int]:
    """Each episode's first prediction as a mixture's parameters, its return, and the time-outs."""
    info, lanes = agent.info, _Episodes(pool, plan, budget)
    player = PredictorPlayer(agent.predictor(), pool.example.task_info, info)
    player.epsilon, preference = 0, 1.0 if info.preference is None else info.preference
    sequence = np.random.SeedSequence([plan.seed, 0, len(PHASES)])  # which no phase has
    own_seed, *seeds = sequence.generate_state(1 + pool.width).tolist()
    predictions, returns, timed_out = [], [], 0
    sums, discounts = np.zeros(pool.width), np.ones(pool.width)

    def chosen(row: int) -> GaussianMixture:
        each: Any = player.latest.returns
        own = each.map(lambda x: np.asarray(x)[row, player.latest.actions[row]])
        is_vector = isinstance(own, MultivariateGaussianMixture)
        return (own.weighted_sum(preference) if is_vector else own).as_mixture()

    with seeding.own_generators(own_seed):
        agent.reseed(own_seed)
        lanes.seed(dict(enumerate(seeds)))
        for rewards, _, ends, terminals in rounds.play(lanes, player):
            for lane, row in zip(lanes.stepped, player.rows, strict=True):
                if player.actor.steps[lane] == 1:
                    predictions.append(list(map(np.asarray, chosen(row).parameters.values())))
                    sums[lane], discounts[lane] = 0, 1
                is_cut = ends[lane] and not terminals[lane]
                paid = chosen(row).mean() if is_cut else np.dot(rewards[lane], preference)
                sums[lane] += discounts[lane] * float(paid)
                discounts[lane] *= info.gamma
                returns += [sums[lane]] * ends[lane]
                timed_out += is_cut
            after_round()
    return predictions, np.array(returns), timed_out
