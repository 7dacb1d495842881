"""From logs to a decision, against the press's exact answers and the fleet's simulated ones."""

import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.analysis import figures
from dopamine_gm.assessment import choosing
from dopamine_gm.assessment.estimating import Candidate
from dopamine_gm.assessment.fitting import Fitter
from dopamine_gm.errors import ConfigError
from dopamine_gm.logs import episodes
from tests import fleet, press, runs
from tests.risky_tasks import Inventory
from tests.test_docs import examples

PAGE, WORDS = "docs/is-it-safer.md", np.array(["hard", "gentle", "service"])
EXACT = press.exact_chances(lambda week, wear, _: press.proposed(wear))
SMALL = press.logs(60, 0)


def proposed(row):
    return press.proposed(row["wear"])


@pytest.fixture
def as_on_the_page(tmp_path, monkeypatch):
    logs = press.logs(2000, 0)
    logs.assign(action=WORDS[logs.action]).to_csv(tmp_path / "year.csv", index=False)
    assert (tmp_path / "year.csv").read_text().split()[0] == examples(PAGE, "csv")[0].split()[0]
    hard = "\n\ndef hard(row):\n    return 'hard'\n"
    (tmp_path / "rules.py").write_text(examples(PAGE, "python")[0] + hard)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield logs
    sys.modules.pop("rules", None)


@pytest.mark.thorough
def test_the_page_goes_from_a_csv_to_the_decision(as_on_the_page, tmp_path, capsys):
    assert cli.main([*shlex.split(examples(PAGE, "sh")[0])[1:], "--policy=rules:hard"]) == 0
    out, printed = tmp_path / "runs/decision", capsys.readouterr()
    table = pd.read_csv(out / "table.csv", index_col=0)
    new, logged, hard = (table.loc[name] for name in ("rules:proposed", "logged", "rules:hard"))
    mean, cvar = press.mean_and_cvar(EXACT)
    assert (new["mean"], new.cvar) == (pytest.approx(mean, abs=600), pytest.approx(cvar, abs=2000))
    assert new.chance_below_low < EXACT[press.TOTALS < 25000].sum() < new.chance_below_high
    assert 500 < new.cvar_high - new.cvar < 3500
    assert (new.verdict, new.difference_cvar) == ("safer", pytest.approx(new.cvar - logged.cvar))
    assert logged["mean"] == pytest.approx(as_on_the_page.reward.sum() / 2000)

    assert (hard.verdict, hard[["mean", "cvar", "chance_below"]].isna().all()) == ("declined", True)
    assert "It takes 'hard' where wear > 3, and the log did so in 0 of" in printed.out
    check = json.loads((out / "assessment.json").read_text())["check"]
    assert check["real"]["cvar_low"] < check["fitted"]["cvar"] < check["real"]["cvar_high"]
    assert "Warning" not in printed.err
    assert (out / "tails.png").stat().st_size


@pytest.mark.slow
def test_the_pages_python_repeats_from_its_seed(as_on_the_page):
    first, second = {}, {}
    for scope in (first, second):
        exec(examples(PAGE, "python")[1], scope)
    pd.testing.assert_frame_equal(first["result"].table, second["result"].table)
    assert first["result"].table.verdict.to_dict() == {"logged": "", "proposed": "safer"}


@pytest.mark.thorough
def test_the_fit_alone_finds_the_mean_from_each_state():
    log = episodes.read(press.logs(600, 0))
    policy = Candidate(log, choosing.of("proposed", proposed, log))
    logged, fitter = policy.logged(policy.size, 5000), Fitter(policy.size, 155, 0, lambda: None)
    fitter.fit(logged, np.flatnonzero(policy.follows))
    values = [np.zeros(press.LEVELS)]
    for _ in range(press.WEEKS):
        rows = (press.OUTCOMES[wear][press.proposed(wear)] for wear in range(press.LEVELS))
        values.insert(0, [sum(p * (r + values[0][to]) for p, r, to in row) for row in rows])
    exact = np.array(values)[log.steps, log.observations["wear"].values]
    errors = 5000 * fitter.moments(logged, np.arange(len(exact)))[0] - exact
    assert np.abs(errors).mean() < 0.05 * exact.mean()


@pytest.mark.slow
def test_words_idle_features_and_episodes_that_the_log_cuts_off():
    logs = fleet.played(fleet.habit, 4000, 0)
    real = figures.values(logs.groupby("episode").reward.sum().to_numpy(), 0.1, None)
    logs = logs[(logs.episode % 3 > 0) | (logs.step <= logs.episode % 20)]
    table = dopamine_gm.assess(logs, {"careful": fleet.careful}).table
    truth = figures.values(fleet.totals(fleet.by_rule(fleet.careful), 40_000, 1), 0.1, None)
    for name, expected in {"careful": truth, "logged": real}.items():
        for figure, value in expected.items():
            assert table.loc[name, f"{figure}_low"] < value < table.loc[name, f"{figure}_high"]


@pytest.mark.slow
def test_the_check_warns_of_something_that_the_log_leaves_out(capsys):
    luck = np.random.default_rng(0).choice([-100, 100], 500).repeat(20)
    logs = {"episode": np.arange(10_000) // 20, "action": 0, "reward": 100 + luck}
    dopamine_gm.assess(pd.DataFrame(logs), {"same": lambda row: 0})
    assert "missed the held-out episodes" in capsys.readouterr().err


@pytest.mark.thorough
def test_a_run_chooses_in_each_row_as_it_would_have_there(tmp_path):
    bindings = [*runs.TINY, "GMDQNAgent.risk = @EpisodeCVaR()"]
    file = "gin_configs/gymnasium/gm_dqn_replay.gin"
    policy = dopamine_gm.train(tmp_path, file, bindings, Inventory).policy
    task, rng, rows, expected = Inventory(), np.random.default_rng(0), [], []
    for number in range(50):
        (seen, _), reward = task.reset(seed=number), None
        policy.reset()
        for _ in range(10):
            expected.append((policy.act(seen, reward=reward), policy.state[-1, 0]))
            cells = {name: np.ravel(value)[0] for name, value in seen.items()}
            seen, reward, *_ = task.step(action := rng.integers(5))
            rows.append({"episode": number, **cells, "action": action, "reward": reward})
    choices = choosing.of("run", policy, episodes.read(pd.DataFrame(rows)))
    actions, stocks = np.transpose(expected)
    assert len(set(actions)) > 1
    assert choices.actions.as_list() == list(actions)
    np.testing.assert_allclose(choices.memory["the policy's stock"].values, stocks, atol=0.01)
    with pytest.raises(ConfigError, match="no column 'days_left'"):
        dopamine_gm.assess(SMALL, {"run": tmp_path})


def test_a_function_gets_the_step_and_may_answer_in_any_type():
    log = episodes.read(SMALL.rename(columns=str.title))
    choices = choosing.of("f", lambda row, step: np.float32(row["wear"] + step), log)
    assert choices.actions.as_list() == list(SMALL.wear + SMALL.step)


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"new": lambda row: row["age"]}, "no column 'age'. Its columns are wear"),
        ({"new": lambda row: "gentle"}, "gave the action 'gentle' for row 0.* 0, 1, 2"),
        ({"new": lambda row: None}, "gave the action None"),
        ({"new": 3}, "must be a run or a function"),
        ({"new": "tests.press:missing"}, "neither a run's folder nor a function"),
        ({"logged": proposed}, "the log's own row"),
        ([proposed], "must map"),
    ],
)
def test_refusals(policies, message):
    with pytest.raises(ConfigError, match=message):
        dopamine_gm.assess(SMALL, policies)
