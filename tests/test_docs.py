"""The manual's Python and gin examples run, and its links lead somewhere."""

import re
import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dopamine_gm
from dopamine_gm.config import loading
from dopamine_gm.reports import readers
from dopamine_gm.sweeps import grid, preflight
from tests import runs
from tests.agents.test_learning import run_from_the_wrong_action

PAGES = [runs.ROOT / "README.md", *sorted((runs.ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (runs.ROOT / page).read_text(), re.DOTALL)


def printed_by(code):
    printed = []
    exec(code, {"print": lambda *values: printed.append(values)})
    return printed


def test_the_readmes_python_example_against_quadrature():
    ((distance, cvar),) = printed_by(examples("README.md", "python")[-1])
    x, step = np.linspace(-15, 15, 1501, retstep=True)
    p = 0.3 * stats.norm.pdf(x, -2, 0.5) + 0.7 * stats.norm.pdf(x, 2, 0.5)
    gap = (p - stats.norm.pdf(x, 0.8, 2)) * step
    assert float(distance) == pytest.approx(-gap @ np.sqrt(1 + (x - x[:, None]) ** 2) @ gap)
    # The lowest tenth is the lowest third of the left component.
    assert float(cvar) == pytest.approx(-2 - 0.5 * 3 * stats.norm.pdf(stats.norm.ppf(1 / 3)))


def test_the_manuals_python_examples_against_exact_answers():
    ((gradient, plan),), ((_, _, means), (projected,)) = map(
        printed_by, examples("docs/python.md", "python")[1:]
    )
    # More weight on the first component moves from a cost of 1 to one of 9; softmax's slope is 1/4.
    np.testing.assert_allclose(gradient, [2, -2], rtol=1e-5)
    np.testing.assert_allclose(plan, [[0.25, 0.25], [0, 0.5]], atol=1e-6)
    moves, rewards = np.zeros((16, 16)), np.zeros(16)
    for state, by_action in gymnasium.make("FrozenLake-v1").unwrapped.P.items():
        for chance, following, reward, ends in sum(by_action.values(), []):  # noqa: RUF017
            rewards[state] += chance / 4 * reward
            moves[state, following] += chance / 4 * (not ends)
    values = np.linalg.solve(np.eye(16) - 0.9 * moves, rewards)
    np.testing.assert_allclose(means, values, atol=1e-4)
    assert (projected.means.shape, float(projected.mean())) == (
        [2],
        pytest.approx(values[14], 1e-3),
    )


def train_as_in_the_readme(folder, *more):
    (command,) = [text for text in examples("README.md", "sh") if f"--base_dir {folder} " in text]
    name = re.search(r"--gin_files (\S+)", command)[1]
    bindings = re.findall(r'--gin_bindings "(.*?)"', command)
    runs.run(folder, name, [*bindings, *runs.TINY, *more])


def test_the_readmes_strongest_agent_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train_as_in_the_readme("runs/asterix", "Runner.training_steps = 640")
    policy = dopamine_gm.load_policy("runs/asterix")
    assert policy.environment.game == "Asterix"
    assert {"Rollouts", "Forecast horizon=16 clock=True"} <= set(policy.info.parts)


def test_the_tuned_settings_take_a_risk_measure_as_the_manual_says(tmp_path):
    bindings = ["GMDQNAgent.risk = @CVaR()", "CVaR.alpha = 0.25", "GMDQNAgent.target = @Double()"]
    assert "Double" in runs.build(tmp_path, "minatar/gm_dqn_tuned", bindings).agent.info.parts


def test_the_readmes_training_example_and_loading_its_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train_as_in_the_readme("runs/qbert")
    exec(*examples("docs/trained-agents.md", "python"), {})
    printed = capsys.readouterr().out
    assert "GM-DQN (MixtureWasserstein) on Qbert" in printed
    assert "'NOOP'" in printed


def follow_the_tutorial(folder, monkeypatch, bindings):
    """Its scripts share one scope, as a notebook's cells do."""
    task, *scripts = examples("docs/own-task.md", "python")
    (folder / "bets.py").write_text(task)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    train, scope = dopamine_gm.train, {}
    small = runs.small_rollouts("gm_dqn") * (bindings == runs.TINY)

    def with_bindings(base_dir, gin_bindings=(), **others):
        return train(base_dir, gin_bindings=[*gin_bindings, *bindings, *small], **others)

    monkeypatch.setattr(dopamine_gm, "train", with_bindings)
    for script in scripts:
        exec(script.replace("20000", "40") if bindings == runs.TINY else script, scope)
    assert all((folder / name).stat().st_size for name in ("tails.png", "returns.png"))
    return scope


@pytest.mark.thorough
def test_the_tutorial_runs_and_holds_the_readmes_example(tmp_path, monkeypatch):
    assert follow_the_tutorial(tmp_path, monkeypatch, runs.TINY)["ended"]
    lines = examples("README.md", "python")[0].splitlines()
    assert set(lines) <= set("".join(examples("docs/own-task.md", "python")).splitlines())


@pytest.mark.slow
@pytest.mark.learns
def test_the_tutorial_trades_some_mean_for_a_better_tail(tmp_path, monkeypatch):
    neutral, averse = follow_the_tutorial(tmp_path, monkeypatch, runs.FORCED)["results"]
    assert averse["cvar_low"] > neutral["cvar_high"]
    assert neutral["mean_low"] < 6 * 290 < neutral["mean_high"]


@pytest.mark.thorough
def test_the_callback_for_weights_and_biases_offline(tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    (code,) = (each for each in examples("docs/python.md", "python") if "wandb" in each)
    short = code.replace("callbacks=", f"gin_bindings={runs.TINY}, callbacks=")
    subprocess.run([sys.executable, "-c", short], cwd=tmp_path, check=True)
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert log.read_bytes().count(b"eval_return") >= 2


def test_the_configuration_example(tmp_path):
    (tmp_path / "mine.gin").write_text(*examples("docs/configuration.md", "gin"))
    runner = runs.build(tmp_path / "run", tmp_path / "mine.gin")
    assert (runner.environment.game, runner.seed, runner.agent.risk.alpha) == ("Seaquest", 3, 0.05)


def test_the_wrappers_example(tmp_path):
    (tmp_path / "mine.gin").write_text(*examples("docs/gymnasium.md", "gin"))
    assert len(runs.build(tmp_path / "run", tmp_path / "mine.gin").environment.action_names) == 5


def test_the_example_of_optional_parts(tmp_path):
    (tmp_path / "mine.gin").write_text(*examples("docs/parts.md", "gin"))
    parts = runs.build(tmp_path / "run", tmp_path / "mine.gin").agent.info.parts
    assert parts == ("Energy", "Munchausen", "Forecast", "LayerNorm")


def test_the_example_of_rollouts(tmp_path):
    (tmp_path / "mine.gin").write_text(*examples("docs/rollouts.md", "gin"))
    runner = runs.build(tmp_path / "run", tmp_path / "mine.gin")
    assert runner.settings.num_iterations * runner.settings.training_steps == 5_000_000


def test_the_sweep_example(tmp_path):
    loading.parse([], examples("docs/sweeps.md", "gin")[:1])
    answer = preflight._inspect(grid.Sweep().cells(), tmp_path, 1)
    lengths = {name: needs["num_iterations"] for name, needs in answer["needs"].items()}
    assert (lengths, answer["warnings"]) == ({"QR-DQN": 10, "GM-DQN (MW2)": 10}, [])


@pytest.mark.learns
@pytest.mark.thorough
def test_a_kernel_from_the_users_own_file_trains_both_agents(tmp_path, monkeypatch):
    (code,), (config,) = (examples("docs/metrics.md", language) for language in ("python", "gin"))
    assert len(code.splitlines()) < 20
    (tmp_path / "my_kernel.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    for agent in ("gm_dqn", "mmdqn"):
        (tmp_path / "mine.gin").write_text(config.replace("gm_dqn", agent))
        chain = [
            "game = 'dopamine_gm/Chain-v0'",
            "Runner.num_iterations = 1",
            "epsilon_train = 1.0",
        ]
        chain += [
            "update_horizon = 1",
            "Runner.training_steps = 2000",
            "Runner.evaluation_steps = 9",
        ]
        runner = runs.build(tmp_path / agent, tmp_path / "mine.gin", chain)
        run_from_the_wrong_action(runner, 0)
        assert runner.agent.metric.kernel.width == 10
        assert runner.history.scores[-1]["eval_return"] == 1


def table_under(heading):
    section = (runs.ROOT / "docs/results.md").read_text().split(f"## {heading}\n")[1]
    lines = re.search(r"\n\n(\|.*?)\n\n", section, re.DOTALL)[1].splitlines()
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def our_runs(returns):
    curves = readers.read_sources([str(runs.ROOT / "docs/results.csv")], returns, [])
    return sorted(curves, key=lambda run: (run.game, run.seed))


def test_the_minatar_table_gives_every_final_score_in_the_csv():
    finals = {}
    for run in our_runs("eval"):
        if run.game.startswith("MinAtar/"):
            assert run.iterations[-1] == 10
            finals.setdefault(run.method, {}).setdefault(run.game, []).append(run.scores[-1])

    def cell(scores):
        each = ", ".join(f"{x:.1f}" for x in scores)
        return f"**{sum(scores) / len(scores):.1f}** ({each})" if scores else "-"

    shown = table_under("MinAtar in 250,000 steps")
    games = [f"MinAtar/{game}" for game in ("Asterix", "Breakout", "Seaquest")]
    assert sorted(shown) == sorted(
        [method, *(cell(scores.get(game, [])) for game in games)]
        for method, scores in finals.items()
    )


def test_the_fast_agents_tables_give_the_means_in_the_csv():
    scores = pd.read_csv(runs.ROOT / "docs/scores/minatar_fast.csv").groupby(["method", "game"])
    shown = table_under("MinAtar in 2 million steps")
    assert [(*row[:2], int(row[2]), row[4].split()[0]) for row in shown] == [
        (*names, len(each), f"{each.score.mean():.1f}") for names, each in scores
    ]
    means = " | ".join(f"{x:.0f}" for x in scores.score.mean()["GM-DQN (fast)"])
    controls = scores.score.mean().drop("GM-DQN (fast)").unstack()
    best = " | ".join(f"{x.max():.0f} ({x.idxmax().split()[0]})" for _, x in controls.items())
    readme = (runs.ROOT / "README.md").read_text()
    assert f"| {means} |" in readme and f"| {best} |" in readme


def test_the_table_of_the_standard_length_gives_the_means_in_the_csv():
    games = pd.read_csv(runs.ROOT / "docs/scores/minatar_5m.csv").groupby("game")
    shown = table_under("MinAtar in 5 million steps")
    for row, (game, each) in zip(shown, games, strict=True):
        means = f"{each.score.mean():.1f}", f"{each.coverage_90.mean():.1%}"
        assert (row[0], row[1].split()[0], row[4].split()[0], len(each)) == (game, *means, 3)
        assert each.score.min() > float(row[2])
    means = " | ".join(f"{x:.0f}" for x in games.score.mean())
    assert f"| {means} |" in (runs.ROOT / "README.md").read_text()


def test_the_atari_table_gives_the_training_returns_in_the_csv():
    expected = []
    for run in (run for run in our_runs("train") if not run.game.startswith("MinAtar/")):
        millions = np.ceil(run.frames / 1e6 - 0.05)  # an iteration runs on to its episode's end
        assert run.frames[-1] == pytest.approx(1e6 * millions[-1], rel=0.01)
        means = [run.scores[millions == each].mean() for each in np.unique(millions)]
        cells = [f"{x:,.{int(run.game == 'Pong')}f}".replace("-", "−") for x in means]
        expected.append([run.game, run.method, *cells, *"-" * (5 - len(cells))])
    assert sorted(table_under("Atari")) == sorted(expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
