import json
import shutil
import zipfile

import gymnasium
import numpy as np
import psutil
import pytest

from dopamine_gm import errors
from dopamine_gm.environments import toy
from dopamine_gm.machine import memory
from dopamine_gm.runs import checkpoints
from dopamine_gm.runs.folder import RunFolder
from tests import runs
from tests.marks import slow_but

GM = "cartpole/gm_dqn"
THREE = [*runs.TINY, "Runner.num_iterations = 3"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    runs.run(folder, GM, THREE)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def assert_refused(folder, name, bindings, message):
    before = runs.files(folder)
    with pytest.raises(errors.Error, match=message):
        runs.run(folder, name, bindings)
    assert runs.files(folder) == before


def test_the_record(original):
    folder = RunFolder(original)
    assert sorted(path.name for path in folder.checkpoints.iterdir()) == [
        "ckpt.1.zip",
        "ckpt.2.zip",
    ]
    header = "iteration,steps,frames,train_return,eval_return,steps_per_second,seconds"
    assert folder.scores.read_text().splitlines()[0] == header
    (start,) = folder.read_info()["starts"]
    assert start["packages"]["dopamine-rl"] == "4.0.9"
    assert start["device"].startswith(("CPU:0", "GPU:0"))


@pytest.mark.parametrize(
    "name",
    slow_but([runs.LINEAR], [runs.LINEAR, GM, "minatar/iqn", "multi_objective/resource_gathering"]),
)
def test_config_gin_alone_reruns_a_run_and_more_iterations_extend_it(name, tmp_path):
    runs.run(tmp_path / "extended", name, [*runs.TINY, "seed = 5", "update_horizon = 2"])
    longer = ["Runner.num_iterations = 3"]
    for target in ("rerun", "extended"):
        runs.run(tmp_path / target, tmp_path / "extended/config.gin", longer)
    assert runs.outcome(tmp_path / "rerun") == runs.outcome(tmp_path / "extended")
    assert len(RunFolder(tmp_path / "rerun").read_scores()) == 3


@pytest.mark.parametrize(
    "binding", ["Runner.evaluation_steps = 0", "create_runner.schedule = 'continuous_train'"]
)
def test_no_evaluation_is_an_empty_cell(binding, tmp_path):
    runs.run(tmp_path, runs.LINEAR, [*runs.TINY, binding])
    assert [row["eval_return"] for row in RunFolder(tmp_path).read_scores()] == ["", ""]


def test_the_best_weights_outlive_their_checkpoint(tmp_path):
    weights = []
    for iterations in range(1, 6):
        # One iteration is evaluated, so it stays the best.
        steps = f"Runner.evaluation_steps = {20 * (iterations == 2)}"
        runner = runs.run(
            tmp_path, runs.LINEAR, [*runs.TINY, f"Runner.num_iterations = {iterations}", steps]
        )
        weights.append(runner.agent.state()["online/weights"])
    with checkpoints.open_newest(tmp_path / "checkpoints", print) as checkpoint:
        best = checkpoint.read("best/online/weights")
    assert [np.array_equal(best, each) for each in weights] == [False, True, False, False, False]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1000]),
    "emptied": lambda path: path.write_bytes(b""),
    "flipped": flip_a_bit,
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(damage, tmp_path, capsys):
    runs.run(tmp_path, runs.LINEAR, THREE)
    undisturbed = runs.outcome(tmp_path)
    DAMAGE[damage](tmp_path / "checkpoints/ckpt.2.zip")
    runs.run(tmp_path, runs.LINEAR, THREE)
    assert "Falling back to" in capsys.readouterr().err
    assert runs.outcome(tmp_path) == undisturbed


@pytest.mark.parametrize("damage", ["truncated", "deleted"])
def test_without_a_usable_checkpoint_nothing_is_restarted(damage, folder):
    for path in list((folder / "checkpoints").iterdir()):
        DAMAGE[damage](path)
    assert_refused(folder, GM, THREE, "no usable checkpoint")


def test_a_stock_dopamine_folder_is_not_overwritten(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/log_7").write_bytes(b"theirs")
    assert_refused(tmp_path, GM, THREE, "earlier work, such as .*log_7")


def test_results_lost_after_the_last_checkpoint_are_written_again(folder, original):
    shutil.rmtree(folder / "logs")
    for name in ("scores.csv", "config.gin"):
        (folder / name).unlink()
    (folder / "run.json").write_text("{")
    runs.run(folder, GM, THREE)
    assert runs.outcome(folder) == runs.outcome(original)
    assert RunFolder(folder).read_info()["game"] == "CartPole-v1"


def test_a_newer_format_is_refused_not_passed_over(folder):
    with zipfile.ZipFile(folder / "checkpoints/ckpt.2.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 99}))
    assert_refused(folder, GM, THREE, "format version 99.*Upgrade")


@pytest.mark.parametrize(
    ("name", "bindings", "listed"),
    [
        (
            GM,
            ["gamma = 0.9", "seed = 1"],
            "gamma: 0.99 in the run, 0.9 now\n.*seed: 0 in the run, 1 now",
        ),
        (GM, ["MMD.kernel = @RBF()"], r"MMD.kernel: @Energy\(\) in the run, @RBF\(\) now"),
        (GM, ["GMDQNAgent.min_stddev = 0.5"], "min_stddev: 0.01 in the run, 0.5 now"),
        (GM, ["Runner.clip_rewards = True"], "clip_rewards: False in the run, True now"),
        (GM, ["Torso.hidden_units = [8]"], "hidden_units"),
        ("cartpole/qr_dqn", [], "agent_name: 'gm_dqn' in the run, 'jax_quantile' now"),
    ],
)
def test_changed_settings_are_refused_and_listed(name, bindings, listed, folder):
    assert_refused(folder, name, THREE + bindings, listed)


def test_length_device_logging_and_spelling_may_change(folder):
    harmless = [
        "Runner.num_iterations = 4",
        "Runner.training_steps = 30",
        "GMDQNAgent.tf_device = '/cpu:0'",
        "GMDQNAgent.summary_writing_frequency = 8",
        "Runner.log_every_n = 2",
        "GMDQNAgent.precision = 'float32'",
        "Torso.hidden_units = (128, 128)",
        "Torso.input_scale = 1",
    ]
    assert len(runs.run(folder, GM, THREE + harmless).history) == 4


@pytest.mark.parametrize(
    ("name", "bindings", "message"),
    [
        ("atari/gm_dqn", ["game = 'SpaceInvader'"], "no Atari game.*Did you mean 'SpaceInvaders'"),
        ("atari/gm_dqn", ["game = 'Warlords'"], "no one-player Warlords"),
        ("minatar/iqn", ["game = 'Pong'"], "no MinAtar game 'Pong'. Choose from Asterix"),
        (GM, ["game = 'Cartpol-v1'"], "no gymnasium task.*Did you mean 'CartPole-v1'"),
        (GM, ["game = 'Pendulum-v1'"], "continuous.*need discrete actions"),
        (GM, ["game = 'deep-sea-treasure-v0'"], "vector rewards"),
        (GM, ["create_agent.agent_name = 'gmdqn'"], "agent_name cannot be.*Did you mean 'gm_dqn'"),
        (
            "atari/mmdqn",
            ["replay_capacity = 4"],
            "replay_capacity is 4, too small for a stack of 4",
        ),
        ("atari/iqn", ["replay_capacity = 4"], "replay_capacity is 4, too small for a stack of 4"),
        (GM, ["min_replay_history = 500"], r"\(100\) is too small for the warm-up.*\(500\)"),
        ("cartpole/qr_dqn", ["min_replay_history = 500"], "too small for the warm-up"),
        ("atari/gm_dqn", ["replay_capacity = 10000000000"], r"70,660.0 GB.*only [\d,.]+ GB"),
        ("atari/qr_dqn", ["replay_capacity = 10000000000"], r"70,560.0 GB.*only [\d,.]+ GB"),
        (GM, ["replay_capacity = 100.5"], "replay_capacity must be a whole number"),
        (GM, ["GMDQNAgent.tf_device = '/gpu:63'"], "tf_device is '/gpu:63', but TensorFlow sees"),
        (GM, ["GMDQNAgent.num_components = 0"], "num_components must be a whole number from 1"),
        (GM, ["GMDQNAgent.metric = @MMD"], "with the parentheses"),
        (GM, ["GMDQNAgent.risk = @CVaR()", "CVaR.alpha = 1.5"], "CVaR.alpha"),
        (GM, ["GMDQNAgent.risk = @ParetoDominance()"], "Use it with the agent 'mo_gm_dqn'"),
        (GM, ["GMDQNAgent.precision = 'float16'"], "Did you mean 'bfloat16'"),
        (GM, ["Torso.convolutions = [(8, 3, 1)]"], "Convolutions need images"),
        (GM, ["sticky_actions = 0.25"], "sticky_actions must be True or False"),
        (GM, ["seed = -1"], "seed must be a whole number"),
        (GM, ["Runner.training_steps = 0"], "Runner.training_steps"),
        ("cartpole/mmdqn", ["Multiquadric.h = 0"], "Multiquadric.h"),
        ("cartpole/mmdqn", ["MMDQNAgent.metric = @JensenTsallis()"], "no meaning for Particles"),
        ("multi_objective/deep_sea_treasure", ["preference = [1, 2, 3]"], "has 2 objectives"),
    ],
)
def test_early_errors(name, bindings, message, folder):
    assert_refused(folder, name, THREE + bindings, message)


def test_an_unwritable_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert_refused(tmp_path / "file/run", GM, THREE, "Cannot go on in .*file/run.*writable")
    assert (tmp_path / "file").read_text() == "mine"


def test_a_slurm_jobs_memory_limit_counts(monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    assert memory.available() > 200 * 2**20
    used = psutil.Process().memory_info().rss // 2**20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(used + 100))
    assert memory.available() / 2**20 == pytest.approx(100, abs=10)


class Spoils(toy.Chain):
    """Ten-step episodes. From step 95 on, it gives the observation and reward it was told to."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, observation="0", reward="0"):
        self.steps, self.spoiled = 0, (float(observation), float(reward))

    def reset(self, **_):
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        observation, reward = self.spoiled if self.steps >= 95 else (0.0, 0.0)
        return np.array([observation]), reward, self.steps % 10 == 0, False, {}


gymnasium.register("Spoils-v0", Spoils)


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("gm_dqn", {"reward": "inf"}, "reward of inf at step 95"),
        ("qr_dqn", {"reward": "nan"}, "reward of nan at step 95"),
        *slow_but(
            ["gm_dqn overflows", "qr_dqn overflows"],
            {
                f"{agent} {fault}": (agent, {"observation": observation}, message)
                for agent in runs.AGENTS
                for fault, observation, message in [
                    ("sees a nan", "nan", r"observation with nan in entry \[0\] at step 95"),
                    ("overflows", "3e38", r"not finite (at|by) training step \d+"),
                ]
            },
        ),
    ],
)
@pytest.mark.thorough
def test_nothing_non_finite_is_checkpointed(agent, options, message, tmp_path):
    bindings = [*THREE, "game = 'Spoils-v0'", f"GymnasiumEnvironment.options = {options}"]
    bindings += ["Runner.evaluation_steps = 0", "Runner.clip_rewards = True", "batch_size = 32"]
    bindings += ["Torso.input_scale = 0.01"]  # which takes 3e38 past float32
    with pytest.raises(errors.RunError, match=message):
        runs.run(tmp_path, f"cartpole/{agent}", bindings)
    assert list(checkpoints.listing(tmp_path / "checkpoints")) == [0]
    assert len(RunFolder(tmp_path).read_scores()) == 1


@pytest.mark.parametrize("agent", [*runs.AGENTS, "mo_gm_dqn"])
def test_format_1_still_resumes(agent, tmp_path):
    """The fixtures were written by the first release. Never regenerate them."""
    folder = runs.released(tmp_path, agent)
    stored = runs.outcome(folder)
    restored = runs.run(folder, folder / "config.gin").agent.state()
    with checkpoints.open_newest(folder / "checkpoints", print) as checkpoint:
        for name in set(checkpoint.names()) - set(checkpoint.names("best/")):
            np.testing.assert_array_equal(restored[name], checkpoint.read(name))
    runs.run(folder, folder / "config.gin", ["Runner.num_iterations = 3"])
    scores = runs.outcome(folder)["scores"]
    assert (scores[:2], len(scores)) == (stored["scores"], 3)
