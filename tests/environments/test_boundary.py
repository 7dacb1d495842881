"""What a task gives is checked and copied before any agent sees it."""

import json
import random
from unittest import mock

import gin
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import dopamine_gm
from dopamine_gm import cli, errors
from dopamine_gm.environments import MinAtarEnvironment, checks
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.training.timing import Stopwatch
from tests import runs, tasks

CONVOLUTION = ["Torso.convolutions = [(2, 3, 4)]", "Torso.hidden_units = [4]"]


def on(task, *bindings):
    return [*runs.TINY, f"game = 'tests.tasks:{task}-v0'", *bindings]


@pytest.mark.parametrize(
    ("agent", "task"),
    [
        ("cartpole/qr_dqn", "ReusedArray"),
        (runs.LINEAR, "ArrayReward"),
        (runs.LINEAR, "Adapted"),
        (runs.LINEAR, "NothingAtTheEnd"),
    ],
)
@pytest.mark.thorough
def test_a_harmless_habit_changes_nothing(agent, task, tmp_path):
    for name in ("Plain", task):
        runs.run(tmp_path / name, agent, on(name))
    assert runs.outcome(tmp_path / task) == runs.outcome(tmp_path / "Plain")


def test_the_state_after_the_end_need_not_be_one(tmp_path):
    assert runs.run(tmp_path, runs.LINEAR, on("EndsOutsideItsSpace")).history.steps == 120


@gin.configurable
class OwnMinAtar(MinAtarEnvironment):
    def __init__(self):
        super().__init__("Breakout")


OWN_CLASS = ["Runner.create_environment_fn = @OwnMinAtar"]


@pytest.mark.parametrize(("name", "bindings"), [(runs.LINEAR, []), ("minatar/gm_dqn", OWN_CLASS)])
def test_a_reward_is_checked_once(name, bindings, tmp_path):
    stopwatch = Stopwatch(runs.build(tmp_path, name, [*runs.TINY, *bindings]).iteration_factory())
    with mock.patch.object(checks, "reward", wraps=checks.reward) as check:
        stopwatch.skip(20)
    assert check.call_count == 20


def test_an_environment_class_of_the_users_own_is_checked_too(tmp_path):
    runner = runs.build(tmp_path, "minatar/gm_dqn", [*runs.TINY, *OWN_CLASS])
    step = runner.environment.step
    runner.environment.step = lambda action: (np.full((10, 10, 4), 0.5), *step(action)[1:])
    with pytest.raises(errors.Error, match=r"0.5, which uint8 cannot hold, at step 1"):
        Stopwatch(runner.iteration_factory()).skip(1000)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("NotANumber", r"an observation with nan in entry \[1\] at step 4\."),
        ("WrongShape", r"shape \(5,\), not \(3,\), at step 0. Make its observation_space"),
        ("Transposed", r"shape \(3, 2\), not \(2, 3\)"),
        ("FloatsAsBytes", "which uint8 cannot hold, at step 1. Declare .* float32"),
        ("OutsideItsSpace", r"-1, which is not in Discrete\(5\), at step 3"),
        ("NoReward", "a reward of type NoneType at step 1"),
        ("OldGym", "takes no seed. That is the old Gym interface"),
        ("FourValues", "five values from step.*old Gym interface"),
    ],
)
def test_what_cannot_be_learned_from_gets_one_line(task, message, tmp_path):
    with pytest.raises(errors.Error, match=message) as caught:
        runs.run(tmp_path, runs.LINEAR, on(task))
    assert "\n" not in errors.message(caught.value)
    assert not RunFolder(tmp_path).read_scores()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    runs.run(folder, "cartpole/gm_dqn", on("Plain"))
    return folder


def as_task(task):
    return f"--gin_bindings=game = 'tests.tasks:{task}-v0'"


@pytest.mark.thorough
def test_evaluate_gives_no_score_for_a_nan(plain, capsys):
    assert cli.main(["evaluate", str(plain), as_task("NotANumber")]) == 1
    assert "observation with nan" in capsys.readouterr().err


def test_a_tasks_own_error_keeps_its_traceback(plain, tmp_path):
    with pytest.raises(ConnectionResetError, match="the simulator went away"):
        runs.run(tmp_path, runs.LINEAR, on("Disconnects"))
    with pytest.raises(ConnectionResetError, match="the simulator went away"):
        cli.main(["evaluate", str(plain), as_task("Disconnects")])


def test_watch_makes_the_task_with_its_render_mode(plain, tmp_path, monkeypatch):
    out = tmp_path / "play.gif"
    assert cli.main(["watch", str(plain), as_task("SetsUpItsScreen"), f"--out={out}"]) == 0
    video = out.read_bytes()
    assert video.startswith(b"GIF")
    # It says that it can draw itself, and then does not.
    monkeypatch.setattr(tasks.Plain, "metadata", {"render_modes": ["rgb_array"]})
    monkeypatch.setattr(tasks.Plain, "render", lambda self: None)
    assert cli.main(["watch", str(plain), f"--out={out}"]) == 1
    assert out.read_bytes() == video


def test_an_export_gives_the_tasks_own_actions(tmp_path):
    runs.run(tmp_path / "run", "cartpole/gm_dqn", on("FromFive", "Runner.num_iterations = 1"))
    assert cli.main(["export", str(tmp_path / "run"), f"--out={tmp_path / 'model'}"]) == 0
    outputs = tf.saved_model.load(str(tmp_path / "model"))(np.ones((1, 3, 1), np.float32))
    assert outputs["action"][0] == 5 + np.argmax(outputs["action_values"])


@pytest.mark.parametrize(
    ("agent", "kernel"),
    [
        ("gm_dqn", "online/kernel_0"),
        pytest.param("qr_dqn", "online/params/Conv_0/kernel", marks=pytest.mark.slow),
    ],
)
@pytest.mark.thorough
def test_channels_that_come_first_are_channels(agent, kernel, tmp_path):
    bindings = on("ChannelsFirst", "Torso.convolutions = [(16, 3, 4)]")
    runner = runs.run(tmp_path, f"cartpole/{agent}", bindings)
    assert runner.agent.state()[kernel].shape == (3, 3, 3, 16)
    # Strides of 4 with kernels of 3 skip every fourth column, but no channel.
    states = np.zeros((3, 3, 32, 32, 1), np.uint8)
    states[1, :, :, 3::4] = states[2, 2] = 200
    blank, skipped, seen = runner.agent.returns(states).mean().numpy()
    np.testing.assert_allclose(skipped, blank, atol=1e-6)
    assert np.abs(seen - blank).max() > 1e-3


@pytest.mark.slow
def test_a_released_run_on_such_a_task_keeps_its_network(tmp_path, capsys):
    folder = runs.released(tmp_path, "channels_first")
    assert dopamine_gm.load_policy(folder).act(np.zeros((3, 32, 32))) in (0, 1)
    for iterations in (3, 4):
        bindings = on("ChannelsFirst", *CONVOLUTION, f"Runner.num_iterations = {iterations}")
        runner = runs.run(folder, "cartpole/gm_dqn", bindings)
        assert runner.agent.state()["online/kernel_0"].shape == (3, 3, 32, 2)
    assert "A new run would take the first" in capsys.readouterr().err


def test_ale_pys_own_task_is_recorded_as_it_plays(tmp_path):
    options = "GymnasiumEnvironment.options = {'obs_type': 'ram'}"
    runs.run(tmp_path, runs.LINEAR, [*runs.TINY, "game = 'ALE/Pong-v5'", options])
    assert json.loads((tmp_path / "run.json").read_text())["protocol"]["sticky_actions"] is True
    row = RunFolder(tmp_path).read_scores()[-1]
    assert int(row["frames"]) == 4 * int(row["steps"])


@pytest.mark.parametrize("agent", [runs.LINEAR, "cartpole/qr_dqn"])
def test_the_global_generators_serve_the_run_and_stay_the_callers(agent, tmp_path):
    for seed in (1, 2):
        np.random.seed(seed)
        random.seed(seed)
        runs.run(tmp_path / str(seed), agent, on("GlobalNoise"))
        assert cli.main(["evaluate", str(tmp_path / str(seed)), "--episodes=1"]) == 0
        assert np.random.random() == np.random.RandomState(seed).random()
        assert random.random() == random.Random(seed).random()
    assert runs.outcome(tmp_path / "1") == runs.outcome(tmp_path / "2")


@given(
    st.integers(-(2**62), 2**62)
    | st.sampled_from([np.float32, np.float64, np.int64]).flatmap(
        lambda kind: hnp.from_dtype(np.dtype(kind))
    )
    | st.floats()
)
@example(float("nan"))
@example(np.float32("-inf"))
@example(1e300)
def test_a_scalar_reward_of_any_type_is_that_float_or_is_refused(reward):
    task = mock.Mock(reward_shape=())
    if np.isfinite(reward):
        found = checks.reward(task, reward)
        assert type(found) is float and found == float(reward)
    else:
        with pytest.raises(errors.TaskError, match="must be finite"):
            checks.reward(task, reward)
