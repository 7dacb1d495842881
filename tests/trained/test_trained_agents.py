"""evaluate, watch, export and load_policy, on real run folders."""

import json
import subprocess
import sys

import gin
import imageio_ffmpeg
import numpy as np
import pytest
import tensorflow as tf

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.errors import ConfigError
from dopamine_gm.trained import evaluation
from tests import runs
from tests.agents.test_learning import on_toy
from tests.marks import slow_but
from tests.plugin.test_train_command import ENDLESS, running


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives the folder and the runner of a tiny run, trained once."""
    cache = {}

    def get(name):
        if name not in cache:
            folder = tmp_path_factory.mktemp("run")
            cache[name] = folder, runs.run(folder, name, [*runs.TINY, "epsilon_eval = 0.0"])
        return cache[name]

    return get


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert cli.main(["evaluate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("agent", slow_but(["gm_dqn", "qr_dqn"], runs.AGENTS))
@pytest.mark.thorough
def test_evaluate_repeats_and_changes_nothing(agent, trained, capsys):
    folder, _ = trained(f"cartpole/{agent}")
    before = runs.files(folder)
    result, again = evaluate(capsys, folder, folder, "--episodes=10", "--alpha=0.2")
    assert set(again.pop("difference").values()) == {0}
    assert result == again
    assert result["mean_low"] < result["mean"] == np.mean(result["scores"]) < result["mean_high"]
    assert result["cvar"] == pytest.approx(np.mean(sorted(result["scores"])[:2]))
    assert result["quantiles"]["0.5"] == np.median(result["scores"])
    assert runs.files(folder) == before


def test_evaluate_works_while_the_run_trains(tmp_path, capsys):
    with running(tmp_path, runs.LINEAR, ENDLESS) as process:
        assert cli.main(["evaluate", str(tmp_path), "--episodes=2", "--weights=best"]) == 0
        assert process.poll() is None
    assert "mean [95% interval]" in capsys.readouterr().out


@pytest.mark.learns
@pytest.mark.parametrize(
    ("agent", "setting"),
    [("gm_dqn", "GMDQNAgent.risk"), pytest.param("qr_dqn", "Policy.risk", marks=pytest.mark.slow)],
)
@pytest.mark.thorough
def test_another_risk_measure_without_retraining(agent, setting, tmp_path):
    on_toy(
        tmp_path,
        agent,
        "SafeOrRisky",
        "Runner.training_steps = 600",
        "JaxQuantileAgent.num_atoms = 20",
    )
    for alpha, scores in [(0.05, {0.5}), (0.95, {-1, 2})]:
        policy = dopamine_gm.load_policy(
            tmp_path, gin_bindings=[f"{setting} = @Expectile()", f"Expectile.alpha = {alpha}"]
        )
        assert set(evaluation.evaluate(policy)["scores"]) == scores


@pytest.mark.slow
@pytest.mark.learns
def test_another_preference_without_retraining(tmp_path, capsys):
    on_toy(
        tmp_path, "multi_objective/deep_sea_treasure", "Correlated", "Runner.training_steps = 1000"
    )
    for preference, mean in [([1, 1], 1), ([-1, -1], 0)]:
        result = evaluate(
            capsys,
            tmp_path,
            "--episodes=200",
            "--calibration",
            f"--gin_bindings=preference = {preference}",
        )
        assert result["objective_means"] == pytest.approx([mean, mean], abs=0.3)
        assert result["mean"] == pytest.approx(np.dot(result["objective_means"], preference))
    gin.clear_config()  # Training locked it, and the command's imports register with gin.
    assert cli.main(["report", str(tmp_path), f"--out={tmp_path / 'report'}"]) == 0


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("agent", ["gm_dqn", "mmdqn"])
def test_calibration_tells_a_trained_agent_from_an_untrained_one(agent, tmp_path, capsys):
    learning = ["min_replay_history = 5000", "batch_size = 128", "learning_rate = 0.001"]
    on_toy(tmp_path / "trained", agent, "Bimodal", *learning, "Runner.training_steps = 10000")
    on_toy(tmp_path / "untrained", agent, "Bimodal", "Runner.training_steps = 10")
    plot = f"--plot={tmp_path / 'pit.png'}"
    results = evaluate(
        capsys, tmp_path / "trained", tmp_path / "untrained", "--episodes=1000", plot
    )
    good, bad = (result["calibration"] for result in results)
    assert (good["coverage_50"], good["coverage_90"]) == pytest.approx((0.5, 0.9), abs=0.07)
    assert bad["coverage_50"] < 0.2
    assert bad["coverage_90"] < 0.6
    assert good["crps"] < bad["crps"]
    assert (tmp_path / "pit.png").exists()


def test_calibration_leaves_out_states_near_a_time_out(trained):
    folder, _ = trained("cartpole/gm_dqn")
    # The pole cannot fall in 7 steps, and 0.3⁴ is below 1%.
    short = "Runner.max_steps_per_episode = 7"
    policy = dopamine_gm.load_policy(folder, gin_bindings=[short, "gamma = 0.3"])
    assert evaluation.evaluate(policy, 2, calibrate=True)["calibration"]["states"] == 2 * 4
    with pytest.raises(ConfigError, match="that takes 459 steps"):
        evaluation.evaluate(
            dopamine_gm.load_policy(folder, gin_bindings=[short]), 2, calibrate=True
        )


@pytest.mark.thorough
def test_load_policy_keeps_the_callers_gin_and_checks_its_input(trained):
    folder, runner = trained("minatar/gm_dqn")
    gin.clear_config()
    gin.parse_config("Torso.hidden_units = [7]")
    policy = dopamine_gm.load_policy(folder, "best", ["sticky_actions = False"])
    assert gin.query_parameter("Torso.hidden_units") == [7]
    assert policy.iteration == runner.history.best_iteration
    assert policy.environment.protocol == {"sticky_actions": False}
    assert "replay" not in vars(policy.agent)
    policy.act(policy.environment.reset())
    np.testing.assert_allclose(policy.returns().mean(), policy.action_values(), atol=1e-6)
    with pytest.raises(ConfigError, match=r"shape \(10, 10, 4\)"):
        policy.act(np.zeros((84, 84)))
    with pytest.raises(ConfigError, match="fits this agent"):
        dopamine_gm.load_policy(folder, gin_bindings=["GMDQNAgent.num_components = 2"])


AFTER_A_GIN_FILE = """
import sys, gin, dopamine_gm
gin.parse_config_files_and_bindings([], ['mine = 7'])
policy = dopamine_gm.load_policy(sys.argv[1])
assert policy.act(policy.environment.reset()) in policy.environment.action_space
assert gin.config_is_locked() and gin.query_parameter('%mine') == 7
"""


@pytest.mark.slow
def test_load_policy_works_in_a_program_that_has_locked_its_gin(trained):
    folder, _ = trained("cartpole/gm_dqn")
    subprocess.run([sys.executable, "-c", AFTER_A_GIN_FILE, folder], check=True)


USE_EXPORTS = """
import pathlib, sys
import numpy as np, tensorflow as tf
for folder in map(pathlib.Path, sys.argv[1:]):
    outputs = tf.saved_model.load(str(folder / 'model'))(np.load(folder / 'states.npy'))
    np.savez(folder / 'outputs.npz', **outputs)
assert not {'dopamine', 'dopamine_gm', 'gin'} & set(sys.modules)
"""


@pytest.mark.parametrize(
    "names",
    slow_but(
        ["small"],
        {
            "small": ["cartpole/gm_dqn", "cartpole/qr_dqn"],
            "other": ["atari/gm_dqn", "minatar/mmdqn", "multi_objective/resource_gathering"],
        },
    ),
)
def test_exports_pick_the_agents_actions_with_tensorflow_alone(names, trained, tmp_path):
    expected = {}
    for name in names:
        (folder, runner), out = trained(name), tmp_path / name
        assert cli.main(["export", str(folder), f"--out={out / 'model'}"]) == 0
        policy, environment = dopamine_gm.load_policy(folder), runner.environment
        rng, states, actions = np.random.default_rng(0), [], []
        runner.agent.eval_mode = environment.game_over = True
        for _ in range(1000):
            if environment.game_over:
                policy.reset()
                observation, starts = environment.reset(), True
            else:
                observation = environment.step(rng.integers(environment.action_space.n))[0]
                starts = False
            actions.append(runner.agent.act(observation[None], [starts])[0])
            assert policy.act(observation) == actions[-1]
            states.append(policy.state)
        np.save(out / "states.npy", states)
        expected[out] = actions, policy
    subprocess.run([sys.executable, "-c", USE_EXPORTS, *expected], check=True)
    for out, (actions, policy) in expected.items():
        outputs = np.load(out / "outputs.npz")
        assert list(outputs["action"]) == actions
        for name, last in {
            "action_values": policy.action_values(),
            **policy.returns().parameters,
        }.items():
            np.testing.assert_allclose(outputs[name][-1], last, atol=1e-4)
    assert any(len(set(actions)) > 1 for actions, _ in expected.values())


@pytest.mark.parametrize(
    ("name", "risk"),
    slow_but(
        [("cartpole/gm_dqn", "Expectile")],
        [
            ("cartpole/iqn", "CVaR"),
            ("cartpole/gm_dqn", "Quantile"),
            ("cartpole/gm_dqn", "Expectile"),
            ("multi_objective/resource_gathering", "ParetoDominance"),
        ],
    ),
)
def test_an_export_carries_its_risk_measure_and_replaces_only_an_export(
    name, risk, trained, tmp_path
):
    folder, runner = trained(name)
    assert cli.main(["export", str(folder), f"--out={folder}"]) == 1
    for bindings in ([], [f"--gin_bindings=Policy.risk = @{risk}()"]):
        assert cli.main(["export", str(folder), f"--out={tmp_path}", *bindings]) == 0
    assert json.loads((tmp_path / "policy.json").read_text())["format_version"] == 2
    states = np.random.default_rng(0).random(
        (3, *runner.environment.observation_shape, 1), np.float32
    )
    outputs = tf.saved_model.load(str(tmp_path)).signatures["serving_default"](observations=states)
    values, _ = outputs.pop("action_values"), outputs.pop("action")
    returns = type(runner.agent.returns(states))(**outputs)
    ranking = runner.agent.predictor(getattr(dopamine_gm.risk, risk)()).measure
    np.testing.assert_allclose(values, ranking(returns), atol=1e-5)


@pytest.mark.parametrize("suite", slow_but(["cartpole"], ["atari", "minatar", "cartpole"]))
@pytest.mark.parametrize(("agent", "suffix"), [("gm_dqn", "mp4"), ("mmdqn", "gif")])
@pytest.mark.thorough
def test_video(suite, agent, suffix, trained, tmp_path):
    out = tmp_path / f"play.{suffix}"
    assert (
        cli.main(["watch", str(trained(f"{suite}/{agent}")[0]), f"--out={out}", "--steps=5"]) == 0
    )
    reader = imageio_ffmpeg.read_frames(str(out))
    width, height = next(reader)["size"]
    frames = np.array(
        [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader], int
    )
    assert len(frames) >= 5
    assert np.abs(frames[-1] - frames[0]).max() > 100
    chosen = (frames[..., 0] > 200) & (frames[..., 2] < 90)
    assert chosen[:, :, width // 2 :].any((1, 2)).all()


@pytest.mark.parametrize(
    "command", [["evaluate"], ["watch", "--out=x.mp4"], ["export", "--out=x"], ["status"]]
)
def test_a_folder_that_is_no_run_gets_one_line(command, tmp_path, capsys):
    assert cli.main([*command, str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "is not a" in line


def test_a_run_without_a_checkpoint_gets_one_line(tmp_path, capsys):
    (tmp_path / "run.json").write_text("{}")
    assert cli.main(["evaluate", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "has no checkpoint yet" in line
