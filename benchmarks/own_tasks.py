"""What gin_configs/gymnasium reach on tasks with known answers, with only the task bound.

python -m benchmarks.own_tasks [--agent gm_dqn] [--seeds 1 2 3] [CASE ...]

The cases of sepsis need `pip install icu-sepsis`.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import dopamine_gm
from tests import battery, press, risky_tasks

INVENTORY, BETS = "tests.risky_tasks:Inventory", "tests.risky_tasks:Bets"
BATTERY = "tests.battery:Battery"
SEPSIS = "icu_sepsis:Sepsis/ICU-Sepsis-v2"
MASKED = "GymnasiumEnvironment.wrappers = ['benchmarks.sepsis.Masked']"


def last_day(policy: Any) -> str:
    from dopamine_gm import risk

    unit = policy.environment.env.unwrapped.unit
    found = risk.CVaR(0.1)(policy.returns([risky_tasks.LAST_DAY])).numpy()[0] / unit
    worst = np.abs(found - risky_tasks.LAST_DAY_CVAR).max()
    return f"last-day CVaRs {found.round().astype(int).tolist()}, at most {worst:.0f} off"


def scores(policy: Any, episodes: int = 4000) -> str:
    from dopamine_gm.trained import evaluation

    found = evaluation.evaluate(policy, episodes, seed=1000, num_envs=min(episodes, 64))
    form = "mean {mean:.4g} [{mean_low:.4g}, {mean_high:.4g}]"
    return f"{form}, CVaR {{cvar:.4g}} [{{cvar_low:.4g}}, {{cvar_high:.4g}}]".format(**found)


def both(policy: Any) -> str:
    return f"{last_day(policy)}; {scores(policy)}"


def bets(policy: Any) -> str:
    return f"exact CVaR {risky_tasks.exact_cvar_of_bets(policy, 0.25):.0f}"


def at_first(policy: Any) -> Any:
    action = policy.act(0)
    return policy.returns()[action]


def totals_of_the_press(policy: Any) -> str:
    from dopamine_gm import risk

    first = at_first(policy)
    chances = press.exact_chances(press.chooser(policy), policy.environment.env.unwrapped.weeks)
    mean, cvar = press.mean_and_cvar(chances)
    predicted = f"{first.mean():,.0f} and {risk.CVaR(0.1)(first):,.0f}"
    return f"exact mean {mean:,.0f} and CVaR {cvar:,.0f}; predicted {predicted}"


def totals_of_the_battery(policy: Any) -> str:
    return f"{scores(policy, 20_000)}; the best CVaR is {battery.best_cvar(0.1):,.0f}"


def totals_with_cover(policy: Any) -> str:
    from dopamine_gm import risk

    predicted = risk.CVaR(0.1)(at_first(policy))
    return f"{scores(policy, 20_000)}; predicted CVaR {predicted:.1f}"


def sepsis(policy: Any) -> str:
    from benchmarks.sepsis import survival_and_predicted_risk

    survival, risk = survival_and_predicted_risk(policy)
    return f"survival {survival:.3f}; risk of death {1 - survival:.1%}, predicted {risk:.1%}"


def corridor(policy: Any) -> str:
    from dopamine_gm import risk

    last = policy.returns([11])[0][1]
    return f"the last step's mean {last.mean():.1f} and CVaR {risk.CVaR(0.1)(last):.1f}"


def quiz(policy: Any) -> str:
    last = policy.returns([policy.environment.reset()], steps=0)[0]
    best = last[int(np.argmax(last.mean()))]
    quartiles = f"{best.quantile(0.25):.2f} and {best.quantile(0.75):.2f}"
    return f"{scores(policy, 200)}; the predicted total has the quartiles {quartiles}"


class Case(NamedTuple):
    game: str
    describe: Callable[[Any], str]
    bindings: tuple[str, ...] = ()


def averse(measure: str, alpha: float) -> tuple[str, ...]:
    return f"AGENT.risk = @{measure}()", f"{measure}.alpha = {alpha}"


CASES = {
    "press": Case("tests.press:Press", totals_of_the_press),
    "press_episode": Case("tests.press:Press", totals_of_the_press, averse("EpisodeCVaR", 0.1)),
    "press_long": Case("tests.press:SevenYears", totals_of_the_press),
    "press_rule": Case(
        "tests.press:CurrentRule", lambda policy: f"{at_first(policy).cdf(10_000):.1%} under 10,000"
    ),
    "battery": Case(BATTERY, totals_of_the_battery),
    "battery_episode": Case(BATTERY, totals_of_the_battery, averse("EpisodeCVaR", 0.1)),
    "battery_blend": Case(
        BATTERY,
        totals_of_the_battery,
        (*averse("EpisodeCVaR", 0.1), "EpisodeCVaR.mean_weight = 0.3"),
    ),
    "cover": Case("tests.risky_tasks:Cover", totals_with_cover, averse("EpisodeCVaR", 0.1)),
    "sepsis": Case(SEPSIS, sepsis, (MASKED,)),
    "sepsis_short": Case(SEPSIS, sepsis, (MASKED, "total_steps = 50000")),
    "corridor": Case("tests.risky_tasks:Corridor", corridor),
    "three_prizes": Case("tests.risky_tasks:ThreePrizes", corridor),
    "rare_disaster": Case("tests.risky_tasks:RareDisaster", corridor),
    "jackpot": Case("tests.risky_tasks:Jackpot", corridor),
    "early_disaster": Case("tests.risky_tasks:EarlyDisaster", quiz),
    "late_feature": Case("tests.risky_tasks:LateFeature", quiz),
    "stamp": Case("tests.risky_tasks:Stamp", quiz),
    "inventory": Case(INVENTORY, both),
    "inventory_episode": Case(INVENTORY, both, averse("EpisodeCVaR", 0.1)),
    "bets_episode": Case(BETS, bets, averse("EpisodeCVaR", 0.25)),
    "bets_truncated": Case("tests.risky_tasks:TruncatedBets", bets, averse("EpisodeCVaR", 0.25)),
    "bets_trap": Case("tests.risky_tasks:BetsWithATrap", bets, averse("EpisodeCVaR", 0.25)),
    "bets_step": Case(BETS, bets, averse("CVaR", 0.25)),
    "blackjack": Case("Blackjack-v1", lambda policy: scores(policy, 50_000)),
    "frozen_lake": Case("FrozenLake-v1", scores),
    "taxi": Case("Taxi-v4", lambda policy: scores(policy, 1000)),
    "acrobot": Case("Acrobot-v1", lambda policy: scores(policy, 200)),
    "cartpole": Case("CartPole-v1", lambda policy: scores(policy, 64)),
    "minigrid": Case("minigrid:MiniGrid-Empty-5x5-v0", lambda policy: scores(policy, 20)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--agent", default="gm_dqn")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--gin_bindings", action="append", default=[])
    options = parser.parse_intermixed_args()
    owner = "MMDQNAgent" if options.agent.startswith("mmdqn") else "GMDQNAgent"
    for name in options.names or CASES:
        case = CASES[name]
        for seed in options.seeds:
            bindings = [f"game = {case.game!r}", f"seed = {seed}", *options.gin_bindings]
            bindings += [each.replace("AGENT", owner) for each in case.bindings]
            with tempfile.TemporaryDirectory() as folder:
                with contextlib.redirect_stdout(sys.stderr):
                    file = f"gin_configs/gymnasium/{options.agent}.gin"
                    started, run = time.process_time(), dopamine_gm.train(folder, file, bindings)
                cost = f"{run.scores.steps.iloc[-1]:,} steps, {time.process_time() - started:.0f} s"
                print(f"{name}, seed {seed}, {cost}: {case.describe(run.policy)}", flush=True)


if __name__ == "__main__":
    main()
