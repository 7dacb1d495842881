"""`dopamine_gm.train`, callbacks, and runs that start from another's weights."""

import functools
import os
import shutil
import signal
from unittest import mock

import gin
import numpy as np
import pandas as pd
import pytest

import dopamine_gm
from dopamine_gm.errors import ConfigError
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.trained import evaluation
from dopamine_gm.training.progress import Progress
from tests import runs
from tests.marks import slow_but
from tests.risky_tasks import LAST_DAY, Inventory
from tests.tasks import Plain

HEARD = []


@gin.configurable
def listen(figures, tag="none"):
    HEARD.append((tag, figures["iteration"]))


@pytest.mark.thorough
def test_a_run_comes_back_as_tables_and_a_policy(tmp_path):
    heard, bindings = [], [*runs.TINY, "GMDQNAgent.summary_writing_frequency = 20"]
    run = dopamine_gm.train(
        tmp_path, "gin_configs/gymnasium/gm_dqn_replay.gin", bindings, Inventory, [heard.append]
    )
    pd.testing.assert_frame_equal(run.scores, pd.read_csv(tmp_path / "scores.csv"))
    means = run.episodes.groupby(["phase", "iteration"]).score.mean()
    np.testing.assert_allclose(means, [*run.scores.eval_return, *run.scores.train_return])
    assert run.losses.step.tolist() == [40, 60, 80, 100]
    latest = run.scores.iloc[-1].to_dict() | run.losses.iloc[-1].drop("step").to_dict()
    assert (len(heard), heard[-1]) == (2, pytest.approx(latest))
    assert 3 < latest["LiveComponents"] <= 5

    # Another process finds the class by its name, and so does the train command.
    runs.train(tmp_path, tmp_path / "config.gin", ["Runner.num_iterations = 3"])
    policy, first = dopamine_gm.load_policy(tmp_path), Inventory().reset()[0]
    batch = policy.returns([first, LAST_DAY])
    policy.act(LAST_DAY)
    np.testing.assert_allclose(batch.means[1], policy.returns().means, 1e-4, 1e-2)
    np.testing.assert_allclose(policy.returns([policy.state]).means[0], batch.means[1], 1e-4, 1e-2)
    figure = policy.plot([first, LAST_DAY], ["first", "last"])
    assert [axes.get_title() for axes in figure.axes] == ["first", "last"]
    np.testing.assert_allclose(figure.axes[1].lines[0].get_xdata(), batch.mean()[1], 1e-5)
    for wrong, message in [(LAST_DAY, "a list"), ([], "a list"), ([{"stock": [0]}], "days_left")]:
        with pytest.raises(ConfigError, match=message):
            policy.returns(wrong)


def test_it_runs_twice_with_its_own_tasks_and_leaves_the_caller_alone(tmp_path):
    gin.parse_config_files_and_bindings([], ["listen.tag = 'mine'"])
    before = gin.config_str(), [signal.getsignal(number) for number in signal.Signals]
    bindings = [*runs.TINY, "ResumableRunner.callbacks = [@listen]", "listen.tag = 'run'"]
    HEARD.clear()
    short, long = (
        dopamine_gm.train(tmp_path / f"{n}", runs.LINEAR, bindings, lambda n=n: Inventory(n))
        for n in (2, 5)
    )
    assert (gin.config_str(), [signal.getsignal(number) for number in signal.Signals]) == before
    assert gin.config_is_locked()
    assert HEARD == [("run", 0), ("run", 1)] * 2
    for run, days in ((short, 2), (long, 5)):
        assert evaluation.evaluate(run.policy, 3, num_envs=3)["lengths"] == [days] * 3
    with pytest.raises(ConfigError, match="Give that again"):
        dopamine_gm.load_policy(short.path).environment.reset()
    assert dopamine_gm.load_policy(short.path, task=functools.partial(Inventory, 2)).iteration == 1


def interrupted(number):
    step = Progress.step

    def signalling(progress, count):
        step(progress, count)
        os.kill(os.getpid(), number)

    return mock.patch.object(Progress, "step", signalling)


def test_an_interrupt_saves_and_is_passed_on(tmp_path):
    dopamine_gm.train(tmp_path / "alone", runs.LINEAR, runs.TINY)
    # A shell's background job starts with this signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with interrupted(signal.SIGINT), pytest.raises(KeyboardInterrupt):
        dopamine_gm.train(tmp_path / "run", runs.LINEAR, runs.TINY)
    signal.signal(signal.SIGINT, previous)
    assert RunFolder(tmp_path / "run").under_way.exists()

    heard = []
    previous = signal.signal(signal.SIGUSR2, lambda number, _: heard.append(number))
    with interrupted(signal.SIGUSR2):
        dopamine_gm.train(tmp_path / "run", runs.LINEAR, runs.TINY)
    signal.signal(signal.SIGUSR2, previous)
    assert len(heard) > 100
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")


def test_a_callback_that_fails_loses_nothing_and_may_be_dropped(tmp_path):
    with pytest.raises(KeyError):
        dopamine_gm.train(tmp_path, runs.LINEAR, runs.TINY, callbacks=[lambda row: row["wrong"]])
    assert len(RunFolder(tmp_path).read_scores()) == 1
    bindings = [*runs.TINY, "ResumableRunner.callbacks = [@listen]"]
    assert len(dopamine_gm.train(tmp_path, runs.LINEAR, bindings).scores) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": Plain()}, "makes a new task"),
        ({"task": Plain, "gin_files": "gin_configs/minatar/gm_dqn.gin"}, "gin files for gymnasium"),
        ({"gin_bindings": "learning_rte = 0.1"}, "learning_rate"),
        ({"gin_files": "nowhere.gin"}, "nowhere.gin"),
        ({"callbacks": ["print"]}, "list of functions"),
        ({"gin_bindings": "ResumableRunner.initial_weights = 'nowhere'"}, "not a dopamine-gm run"),
    ],
)
def test_refusals(tmp_path, arguments, message):
    with pytest.raises(ConfigError, match=message):
        dopamine_gm.train(tmp_path, **arguments)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("agent", slow_but(["gm_dqn"], ["gm_dqn", "qr_dqn"]))
@pytest.mark.thorough
def test_a_run_starts_from_its_parents_weights_and_units(tmp_path, agent):
    name, parent, child = f"gymnasium/{agent}", tmp_path / "parent", tmp_path / "child"
    bindings = [*runs.TINY, "game = 'tests.risky_tasks:Inventory'", *runs.small_rollouts(agent)]
    bindings += ["Units.follow_steps = 0"]  # or the child's better scores would move its units
    theirs = runs.run(parent, name, bindings).agent.state()
    bindings += [f"ResumableRunner.initial_weights = '{parent}'", "seed = 1"]
    ours = runs.build(child, name, bindings).agent.state()
    assert ours["training_steps"] == 0
    for key in ours.keys() & theirs.keys():
        if key.startswith(("online/", "target/", "latest/")):
            np.testing.assert_array_equal(ours[key], theirs["online/" + key.partition("/")[2]])
    with pytest.raises(ConfigError, match="another network's"):
        runs.build(child, name, [*bindings, "Torso.input_scale = 2"])

    runs.run(child, name, [*bindings, "Runner.num_iterations = 1"])
    shutil.rmtree(parent)
    runs.run(child, name, bindings)
    info = RunFolder(child).read_info()
    assert info["parent"] == {"run": str(parent), "iterations": 2, "steps": 120}
    assert info["return_scale"] == theirs["online/units/scale"]
