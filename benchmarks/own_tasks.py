"""What gin_configs/gymnasium reach on tasks with known answers, with only the task bound.

python -m benchmarks.own_tasks [--agent gm_dqn] [--seeds 10 11 12] [CASE ...]
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import dopamine_gm
from tests import risky_tasks

INVENTORY, BETS = "tests.risky_tasks:Inventory", "tests.risky_tasks:Bets"


def last_day(policy: Any) -> str:
    from dopamine_gm import risk

    unit = policy.environment.env.unwrapped.unit
    found = risk.CVaR(0.1)(policy.returns([risky_tasks.LAST_DAY])).numpy()[0] / unit
    worst = np.abs(found - risky_tasks.LAST_DAY_CVAR).max()
    return f"last-day CVaRs {found.round().astype(int).tolist()}, at most {worst:.0f} off"


def scores(policy: Any, episodes: int = 4000) -> str:
    from dopamine_gm.trained import evaluation

    found = evaluation.evaluate(policy, episodes, seed=1000, num_envs=64)
    form = "mean {mean:.4g} [{mean_low:.4g}, {mean_high:.4g}]"
    return f"{form}, CVaR {{cvar:.4g}} [{{cvar_low:.4g}}, {{cvar_high:.4g}}]".format(**found)


def both(policy: Any) -> str:
    return f"{last_day(policy)}; {scores(policy)}"


def bets(policy: Any) -> str:
    return f"exact CVaR {risky_tasks.exact_cvar_of_bets(policy, 0.25):.0f}"


class Case(NamedTuple):
    game: str
    describe: Callable[[Any], str]
    bindings: tuple[str, ...] = ()


def averse(measure: str, alpha: float) -> tuple[str, ...]:
    return f"AGENT.risk = @{measure}()", f"{measure}.alpha = {alpha}"


CASES = {
    "inventory": Case(INVENTORY, both),
    "inventory_small": Case(
        INVENTORY, last_day, ("GymnasiumEnvironment.options = {'unit': 1e-4}",)
    ),
    "inventory_large": Case(INVENTORY, last_day, ("GymnasiumEnvironment.options = {'unit': 1e4}",)),
    "inventory_episode": Case(INVENTORY, both, averse("EpisodeCVaR", 0.1)),
    "bets_episode": Case(BETS, bets, averse("EpisodeCVaR", 0.25)),
    "bets_step": Case(BETS, bets, averse("CVaR", 0.25)),
    "blackjack": Case("Blackjack-v1", lambda policy: scores(policy, 50_000)),
    "frozen_lake": Case("FrozenLake-v1", scores),
    "taxi": Case("Taxi-v4", lambda policy: scores(policy, 1000)),
    "acrobot": Case("Acrobot-v1", lambda policy: scores(policy, 200)),
    "minigrid": Case(
        "minigrid:MiniGrid-Empty-5x5-v0", lambda policy: scores(policy, 20), ("gamma = 0.9",)
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--agent", default="gm_dqn")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--gin_bindings", action="append", default=[])
    options = parser.parse_intermixed_args()
    owner = "MMDQNAgent" if options.agent == "mmdqn" else "GMDQNAgent"
    for name in options.names or CASES:
        case = CASES[name]
        for seed in options.seeds:
            bindings = [f"game = {case.game!r}", f"seed = {seed}", *options.gin_bindings]
            bindings += [each.replace("AGENT", owner) for each in case.bindings]
            with tempfile.TemporaryDirectory() as folder:
                with contextlib.redirect_stdout(sys.stderr):
                    file = f"gin_configs/gymnasium/{options.agent}.gin"
                    run = dopamine_gm.train(folder, file, bindings)
                cost = f"{run.scores.steps.iloc[-1]:,} steps, {run.scores.seconds.sum():.0f} s"
                print(f"{name}, seed {seed}, {cost}: {case.describe(run.policy)}", flush=True)


if __name__ == "__main__":
    main()
