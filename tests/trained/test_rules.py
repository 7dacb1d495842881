"""A user's function plays beside trained runs, on the same seeds."""

import json
import shlex

import numpy as np
import pytest
from scipy import stats

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.analysis import figures
from dopamine_gm.errors import ConfigError
from dopamine_gm.trained import evaluation
from tests import press, runs
from tests.risky_tasks import Bets, Inventory
from tests.test_docs import examples, printed_by

PAGE = "docs/is-it-safer.md"


def always_bet(seen):
    return 1


@pytest.fixture(scope="module")
def averse(tmp_path_factory):
    bindings = [*runs.TINY, "GMDQNAgent.risk = @EpisodeCVaR()", "Runner.max_steps_per_episode = 5"]
    file = "gin_configs/gymnasium/gm_dqn_replay.gin"
    return dopamine_gm.train(tmp_path_factory.mktemp("run"), file, bindings, Bets)


def test_two_rules_and_their_difference_against_exact_answers():
    rules, exact = [press.current, press.proposed], []
    for rule in rules:
        chances = press.exact_chances(lambda week, wear, _, rule=rule: rule(wear))
        exact.append([*press.mean_and_cvar(chances), chances[press.TOTALS < 25000].sum()])
    current, proposed = evaluation.evaluate(rules, 600, task=press.Press, below=25000)
    expected = [*exact, np.subtract(*exact[::-1])]
    for found, values in zip([current, proposed, proposed["difference"]], expected, strict=True):
        for name, value in zip(figures.NAMES, values, strict=True):
            # At twice its width, as there are nine of them.
            assert abs(found[name] - value) < found[f"{name}_high"] - found[f"{name}_low"]
    assert proposed["difference"]["cvar_low"] > 0
    interval = stats.ttest_rel(proposed["scores"], current["scores"]).confidence_interval()
    assert [proposed["difference"][f"mean_{end}"] for end in ("low", "high")] == pytest.approx(
        interval
    )


def test_paired_intervals_hold_the_truth_and_are_narrower_than_each_policys_own():
    rng, held = np.random.default_rng(0), []
    truth = [0.2, 0.2, stats.norm.cdf(-1.2 / 1.04**0.5) - stats.norm.cdf(-1 / 1.04**0.5)]
    for _ in range(40):
        first, second = rng.normal(size=300) + rng.normal([[0], [0.2]], 0.2, (2, 300))
        found = figures.of_pairs(second, first, 0.1, -1)
        held.append(
            [
                found[f"{x}_low"] < y < found[f"{x}_high"]
                for x, y in zip(figures.NAMES, truth, strict=True)
            ]
        )
    assert np.mean(held, 0).min() >= 0.85
    own = figures.of_scores(second, 0.1, -1)
    assert found["cvar_high"] - found["cvar_low"] < 0.7 * (own["cvar_high"] - own["cvar_low"])


@pytest.mark.thorough
def test_a_function_meets_the_same_episodes_as_a_run(averse):
    twin = dopamine_gm.load_policy(averse.path)
    found = evaluation.evaluate({"run": averse.policy, "rule": always_bet}, 40, num_envs=8)
    task, scores = Bets(), []
    for number in range(40):
        task.reset(seed=int(np.random.SeedSequence([0, number]).generate_state(1)[0]))
        scores.append(sum(task.step(1)[1] for _ in range(5)))
    assert (found[1]["run"], found[1]["scores"]) == ("rule", scores)
    assert found[0]["scores"] == [runs.played_by_hand(twin, 0, n).score for n in range(40)]


def test_the_command_compares_and_draws_the_frontier(averse, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = examples(PAGE, "sh")[1].replace("rules:today", f"{__name__}:always_bet")
    arguments = shlex.split(command.replace("runs/bets_averse", str(averse.path)))[1:]
    assert cli.main([*arguments, "--episodes=20", "--levels=0.05", "--json=out.json"]) == 0
    assert "difference in chance under 500" in capsys.readouterr().out
    rule, run = json.loads((tmp_path / "out.json").read_text())
    assert run["difference"]["mean"] == pytest.approx(run["mean"] - rule["mean"])
    assert "alpha=0.05" in run["levels"]["0.05"]["method"]
    assert (tmp_path / "frontier.png").stat().st_size


def test_the_pages_python():
    ((text,),) = printed_by(examples(PAGE, "python")[2].replace("200", "20"))
    assert "difference in mean" in text


def test_a_function_gets_the_tasks_own_observation_the_step_and_the_mask():
    found = evaluation.evaluate(
        lambda seen, step: int(seen["days_left"][0]) + step - 10, 3, task=Inventory
    )
    assert found["scores"] == [0, 0, 0]
    legal = evaluation.evaluate(lambda seen, mask: np.argmax(mask), 2, task="Taxi-v4")
    assert legal["scores"] == [-200, -200]


@pytest.mark.parametrize(
    ("rule", "task", "message"),
    [
        (always_bet, None, "needs a task"),
        (lambda seen: 2, Bets, r"gave 2 at step 0. Make it give an action in Discrete\(2\)"),
        (lambda seen: None, Bets, "gave None"),
        (lambda seen: 5, "Taxi-v4", "That is illegal there"),
        ("runs/mine", Bets, "load_policy"),
    ],
)
def test_refusals(rule, task, message):
    with pytest.raises(ConfigError, match=message):
        evaluation.evaluate(rule, 2, task=task)
