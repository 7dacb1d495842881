"""Budgets, Atari's variants, C51's support, and the files of published protocols."""

import gin
import numpy as np
import pytest

from dopamine_gm import cli
from dopamine_gm.environments import AtariEnvironment
from dopamine_gm.errors import ConfigError
from dopamine_gm.runs.folder import RunFolder
from tests import runs
from tests.experience.test_replay import plain
from tests.plugin.test_gin_files import TABLE_2, values_in_use

EXACT = "ResumableRunner.exact_steps = True"
# Its episodes have 10 steps.
PLAIN = ["game = 'tests.tasks:Plain-v0'", "Runner.num_iterations = 2", "Runner.training_steps = 25"]


def test_a_budget_of_300_steps_runs_300_on_pong(tmp_path, capsys):
    bindings = ["game = 'Pong'", "Runner.training_steps = 300", "Runner.evaluation_steps = 0"]
    for length in (1, 2):
        run = tmp_path / "run"
        runner = runs.run(
            run, "atari/gm_dqn", [*bindings, EXACT, f"Runner.num_iterations = {length}"]
        )
    rows = RunFolder(run).read_scores()
    assert [(row["steps"], row["train_return"]) for row in rows] == [("300", ""), ("600", "")]
    assert runner.agent.buffer.replay.add_count == 600 + 2  # and the observation at each cut
    assert runner.agent.schedule.steps == 600
    assert "No episode ended" in capsys.readouterr().out
    gin.clear_config()
    assert cli.main(["status", str(run)]) == 0
    assert cli.main(["report", str(run), f"--out={tmp_path / 'report'}"]) == 1
    assert "adds no scores" in capsys.readouterr().err


def test_a_cut_episode_is_a_time_out_and_has_no_score(tmp_path):
    bindings = [*PLAIN, EXACT, "ResumableRunner.evaluation_episodes = 3", "min_replay_history = 99"]
    runner = runs.run(tmp_path, "cartpole/gm_dqn", bindings)
    log = runner.history.logs["iteration_1"]
    assert (log["train_episode_lengths"], log["eval_episode_lengths"]) == ([10] * 2, [10] * 3)
    assert runner.history.steps == 50
    replay = runner.agent.buffer.replay
    batch = plain(replay.gather(np.full(32, 24)), 0.99)
    assert (batch.discounts[0], batch.next_states[0, 0, 0]) == (pytest.approx(0.99), 5)
    assert RunFolder(tmp_path).read_info()["protocol"] == {
        "sticky_actions": False,
        "exact_steps": True,
        "evaluation_episodes": 3,
    }
    with pytest.raises(ConfigError, match="evaluation_episodes: 3 in the run, 4 now"):
        runs.run(
            tmp_path, "cartpole/gm_dqn", [*bindings, "ResumableRunner.evaluation_episodes = 4"]
        )


def test_a_training_schedule_evaluates_no_episodes(tmp_path):
    bindings = [
        "ResumableRunner.evaluation_episodes = 3",
        "create_runner.schedule = 'continuous_train'",
    ]
    (first, _) = runs.run(tmp_path, runs.LINEAR, [*PLAIN, *bindings]).history.scores
    assert first["eval_return"] is None


def frames_of(**variant):
    environment = AtariEnvironment("Freeway", **variant)
    environment.seed(1)
    environment.reset()
    return np.array([environment.step(1)[0] for _ in range(150)]).tobytes()


def test_modes_and_difficulties_change_the_game_after_every_seed():
    variants = [{}, {"mode": 3}, {"difficulty": 1}, {"mode": 0, "difficulty": 0}]
    default, mode, difficulty, stated = (frames_of(**variant) for variant in variants)
    assert len({default, mode, difficulty}) == 3
    assert stated == default
    with pytest.raises(ConfigError, match=r"mode is 9, but Freeway has only \[0, 1,"):
        AtariEnvironment("Freeway", mode=9)


@pytest.mark.thorough
def test_a_report_notes_another_variant_of_a_game(tmp_path, capsys):
    short = [*runs.TINY, "game = 'Freeway'", "Runner.num_iterations = 1", "min_replay_history = 99"]
    variant = ["AtariEnvironment.full_action_space = True", "AtariEnvironment.mode = 3"]
    runs.run(tmp_path / "runs/a", "atari/gm_dqn", short)
    assert runs.run(tmp_path / "runs/b", "atari/mmdqn", short + variant).agent.num_actions == 18
    folders = [str(tmp_path / "runs" / name) for name in "ab"]
    assert cli.main(["report", *folders, f"--out={tmp_path}/out"]) == 0
    printed = capsys.readouterr().out
    assert "All 18 actions: False for GM-DQN (Energy); True for MMDQN" in printed
    assert "Game mode: the default for GM-DQN (Energy); 3 for MMDQN" in printed


@pytest.mark.parametrize(
    ("low", "high", "limit", "warnings"),
    [(0, 10, 10, 0), (0, 2, 10, 1), (1, 10, 10, 1), (1, 10, 5, 0), (0, 0.5, 5, 1)],
)
def test_returns_that_leave_the_support_get_one_warning(
    tmp_path, capsys, low, high, limit, warnings
):
    """Each step pays 0 or 1, so some last step's return is 0, unless the episode timed out."""
    support = [f"CategoricalHead.vmin = {low}", f"CategoricalHead.vmax = {high}"]
    bindings = [*PLAIN, *support, f"Runner.max_steps_per_episode = {limit}"]
    bindings += ["GMDQNAgent.representation = @CategoricalHead()", "Runner.evaluation_steps = 0"]
    runs.run(tmp_path, "cartpole/gm_dqn", bindings)
    assert capsys.readouterr().err.count("CategoricalHead.vmin and vmax set") == warnings


def test_c51s_support_can_start_at_0_and_warns_too(tmp_path, capsys):
    bindings = [*PLAIN, "JaxRainbowAgent.vmax = 2", "Runner.evaluation_steps = 0"]
    support = runs.run(tmp_path, "cartpole/c51", bindings).agent.agent._support
    np.testing.assert_allclose(support, np.linspace(0, 2, 51), atol=1e-6)
    assert "support, 0 to 2" in capsys.readouterr().err


DOPAMINE = TABLE_2 | {
    "replay_capacity": 10**6,
    "target_update_period": 8000,
    "min_replay_history": 20_000,
    "epsilon": [1, 0.8812, 0.3862, 0.01, 0.01],
    "sticky_probability": 0.25,
}


@pytest.mark.parametrize(
    ("agent", "horizon", "rate", "epsilon", "scheme"),
    [
        ("dqn", 1, 6.25e-5, 1.5e-4, "uniform"),
        ("c51", 1, 2.5e-4, 3.125e-4, "uniform"),
        ("rainbow", 3, 6.25e-5, 1.5e-4, "prioritized"),
        ("qr_dqn", 3, 5e-5, 3.125e-4, "prioritized"),
        ("iqn", 3, 5e-5, 3.125e-4, "uniform"),
    ],
)
def test_dopamines_published_settings(tmp_path, monkeypatch, agent, horizon, rate, epsilon, scheme):
    monkeypatch.setattr("dopamine_gm.machine.memory.available", lambda: 10**10)
    runner = runs.build(tmp_path, f"papers/dopamine/{agent}")
    assert values_in_use(runner) == DOPAMINE | {
        "update_horizon": horizon,
        "adam": [rate, 0.9, 0.999, epsilon],
        "replay_scheme": scheme,
    }
    assert type(runner.agent.agent.network_def).__module__ == "dopamine.jax.networks"


def test_atari_100k_is_100000_steps_for_every_agent():
    for path in (runs.ROOT / "gin_configs/atari_100k").glob("[!p]*.gin"):
        gin.clear_config()
        gin.parse_config_file(str(path))
        runner, own = gin.get_bindings("Runner"), gin.get_bindings("ResumableRunner")
        assert runner["num_iterations"] * runner["training_steps"] == 100_000
        assert (own["exact_steps"], own["evaluation_episodes"]) == (True, 100)
        assert gin.query_parameter("%update_horizon") == 10
