"""A run that stops inside an iteration goes on from there, and ends as an undisturbed one."""

import contextlib
import itertools
import shutil
import signal
from unittest import mock

import pytest

from dopamine_gm.errors import ConfigError
from dopamine_gm.runs import checkpoints
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.training import rehearsal
from dopamine_gm.training.progress import Progress
from tests import runs
from tests.marks import slow_but
from tests.tasks import Plain

WIDE, WIDE_EVALUATION = "ResumableRunner.num_envs = 3", "ResumableRunner.num_eval_envs = 3"
OFTEN = "ResumableRunner.save_minutes = 1e-9"


class Crash(Exception):
    pass


def terminate():
    signal.raise_signal(signal.SIGTERM)


def crash():
    raise Crash


def run_for(rounds, folder, name, bindings, end=terminate):
    """Calls `end` after that many rounds, and gives the number that were played."""
    played, step = [], Progress.step

    def counting(progress, count):
        step(progress, count)
        played.append(count)
        if len(played) == rounds:
            end()

    with mock.patch.object(Progress, "step", counting), contextlib.suppress(SystemExit, Crash):
        runs.run(folder, name, bindings)
    return len(played)


def phase_under_way(folder):
    with checkpoints.Checkpoint(RunFolder(folder).under_way) as checkpoint:
        return "eval" if checkpoint.manifest["under_way"]["episodes"] else "train"


@pytest.mark.parametrize(
    "bindings", [[], [WIDE], [WIDE, "ResumableRunner.exact_steps = True"], [WIDE_EVALUATION]]
)
def test_a_run_that_is_stopped_every_few_rounds_plays_each_round_once(tmp_path, bindings):
    bindings = [*runs.TINY, "game = 'tests.tasks:GlobalNoise-v0'", *bindings]
    total = run_for(None, tmp_path / "alone", runs.LINEAR, bindings)
    played = [run_for(5, tmp_path / "run", runs.LINEAR, bindings) for _ in range(total // 5 + 1)]
    assert sum(played) == total
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")
    assert not RunFolder(tmp_path / "run").under_way.exists()


STICKY_LIVES = ["sticky_actions = True", "AtariEnvironment.terminal_on_life_loss = True"]
PRIORITIZED = ["GMDQNAgent.replay_scheme = 'prioritized'", "update_period = 1"]
CASES = {
    "wide": ("cartpole/gm_dqn", [WIDE, "stack_size = 2"]),
    "bundled": ("cartpole/dqn", ["stack_size = 2"]),
    "one": ("minatar/mmdqn", []),
    "rollouts": ("minatar/gm_dqn_fast", [WIDE, "Rollouts.steps = 12"]),
    "prioritized": ("minatar/gm_dqn", [WIDE, *PRIORITIZED]),
    "vectors": ("multi_objective/resource_gathering", [WIDE]),
    "atari": ("atari/gm_dqn", [WIDE, *STICKY_LIVES]),
    "rainbow": ("atari/rainbow", STICKY_LIVES),
    "iqn": ("minatar/iqn", [WIDE_EVALUATION]),
    "qr_dqn": ("cartpole/qr_dqn", []),
}


@pytest.mark.parametrize(("name", "bindings"), slow_but(["wide", "rollouts", "bundled"], CASES))
@pytest.mark.thorough
def test_agents_go_on_from_inside_either_phase(tmp_path, name, bindings):
    bindings = [*runs.TINY, "Runner.num_iterations = 1", "epsilon_eval = 0.3", *bindings]
    bindings += ["Runner.training_steps = 90", "ResumableRunner.evaluation_episodes = 3"]
    total, run = run_for(None, tmp_path / "alone", name, bindings), tmp_path / "run"
    first = run_for(17 if WIDE in bindings else 52, run, name, bindings)
    assert phase_under_way(run) == "train"
    run_for(total - first - 2, run, name, bindings)
    assert phase_under_way(run) == "eval"
    assert run_for(None, run, name, bindings) == 2
    assert runs.outcome(run) == runs.outcome(tmp_path / "alone")


def test_a_crash_loses_only_what_came_after_the_latest_timed_save(tmp_path):
    total = run_for(None, tmp_path / "alone", runs.LINEAR, runs.TINY)
    run_for(30, tmp_path / "run", runs.LINEAR, [*runs.TINY, OFTEN], crash)
    assert run_for(None, tmp_path / "run", runs.LINEAR, runs.TINY) == total - 29
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")


@pytest.mark.parametrize("rounds", [30, 120])
@pytest.mark.parametrize("fault", ["damaged", "another task"])
def test_what_cannot_be_taken_up_starts_its_iteration_again(tmp_path, capsys, rounds, fault):
    bindings, run = [*runs.TINY, "game = 'tests.tasks:Plain-v0'"], tmp_path / "run"
    runs.run(tmp_path / "alone", runs.LINEAR, bindings)
    if fault == "damaged":
        run_for(rounds, run, runs.LINEAR, bindings)
        path = RunFolder(run).under_way
        path.write_bytes(path.read_bytes()[:-100])
    else:
        # Its last few steps pay more than they will when they are retraced.
        step, count = Plain.step, itertools.count(-3 * rehearsal.STEPS)

        def generous(task, action):
            observation, reward, *rest = step(task, action)
            return observation, reward + (next(count) > rounds - 5), *rest

        with mock.patch.object(Plain, "step", generous):
            run_for(rounds, run, runs.LINEAR, bindings)
    runs.run(run, runs.LINEAR, bindings)
    assert ("is damaged" if fault == "damaged" else "did not repeat") in capsys.readouterr().err
    assert runs.outcome(run) == runs.outcome(tmp_path / "alone")


@pytest.mark.slow
def test_a_task_that_shares_a_generator_with_dopamines_replay_falls_back(tmp_path, capsys):
    bindings = [*runs.TINY, "game = 'tests.tasks:GlobalNoise-v0'"]
    runs.run(tmp_path / "alone", "cartpole/dqn", bindings)
    run_for(55, tmp_path / "run", "cartpole/dqn", bindings)
    runs.run(tmp_path / "run", "cartpole/dqn", bindings)
    assert "did not repeat" in capsys.readouterr().err
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")


@pytest.mark.thorough
def test_other_settings_are_refused_once_anything_has_been_learned(tmp_path):
    other = [*runs.TINY, "gamma = 0.5"]
    run_for(10, tmp_path, "cartpole/gm_dqn", runs.TINY)
    assert run_for(50, tmp_path, "cartpole/gm_dqn", other) == 50
    before = runs.files(tmp_path)
    with pytest.raises(ConfigError, match=r"gamma: 0\.5 in the run"):
        runs.run(tmp_path, "cartpole/gm_dqn", runs.TINY)
    assert runs.files(tmp_path) == before


def test_the_iteration_under_way_keeps_its_length(tmp_path, capsys):
    bindings = [*runs.TINY, "game = 'tests.tasks:Plain-v0'"]
    run_for(45, tmp_path, runs.LINEAR, bindings)
    runner = runs.run(tmp_path, runs.LINEAR, [*bindings, "Runner.training_steps = 20"])
    assert [row["steps"] for row in runner.history.scores] == [60, 80]
    assert [each["training_steps"] for each in RunFolder(tmp_path).read_info()["ran"]] == [60, 20]
    assert "keeps its training_steps = 60" in capsys.readouterr().err


def test_a_save_that_outlived_its_iteration_is_passed_over(tmp_path):
    bindings, run = [*runs.TINY, "Runner.num_iterations = 1"], RunFolder(tmp_path / "run")
    runs.run(tmp_path / "alone", runs.LINEAR, runs.TINY)
    run_for(30, run.path, runs.LINEAR, bindings)
    stale = run.under_way.read_bytes()
    runs.run(run.path, runs.LINEAR, bindings)
    run.under_way.write_bytes(stale)
    runs.run(run.path, runs.LINEAR, runs.TINY)
    assert runs.outcome(run.path) == runs.outcome(tmp_path / "alone")


def test_the_train_command_saves_through_slurms_several_signals(tmp_path):
    endless = ["Runner.training_steps = 100000000", WIDE]
    process = runs.start(tmp_path, runs.LINEAR, endless)
    runs.wait_until(lambda: list(tmp_path.glob("events.*")), process)
    runs.wait_until(iter([False] * 30 + [True]).__next__, process)
    for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGUSR2):
        process.send_signal(number)
    output, _ = process.communicate(timeout=30)
    assert "Stopped by" in output.splitlines()[-1]
    assert phase_under_way(tmp_path) == "train"


def test_a_stored_stop_still_resumes(tmp_path, capsys, monkeypatch):
    """Never regenerate the fixture. It stopped 7 rounds into its second iteration."""
    # It holds hashes of the tests' own files, which may be edited. test_record.py covers those.
    monkeypatch.setattr("dopamine_gm.runs.user_modules.fingerprints", dict)
    folder = shutil.copytree(runs.FIXTURES / "under_way", tmp_path / "run")
    runner = runs.run(folder, folder / "config.gin")
    assert [row["steps"] for row in runner.history.scores] == [60, 120]
    printed = capsys.readouterr()
    assert ("where iteration 2 stopped" in printed.out, printed.err) == (True, "")


@pytest.mark.parametrize("phase", ["train", "eval"])
def test_what_the_first_release_stored_past_its_budget_resumes(tmp_path, capsys, phase):
    """Several environments then played their episodes out, and the agent itself evaluated."""
    folder = shutil.copytree(
        runs.ROOT / "tests/fixtures/6c616c8" / f"past_budget_{phase}", tmp_path / "run"
    )
    runner = runs.run(folder, folder / "config.gin")
    assert [row["steps"] for row in runner.history.scores] == [9, 18]
    assert runner.agent.schedule.steps == 18
    printed = capsys.readouterr()
    assert "where iteration 1 stopped" in printed.out
    assert "did not repeat" not in printed.err


def test_an_evaluation_that_is_no_longer_wanted_still_leaves_the_episodes_alone(tmp_path):
    bindings = [*runs.TINY, "game = 'tests.tasks:Plain-v0'", WIDE, "Runner.training_steps = 15"]
    run_for(2, tmp_path, runs.LINEAR, bindings)
    logs = runs.run(tmp_path, runs.LINEAR, [*bindings, "Runner.evaluation_steps = 0"]).history.logs
    assert logs["iteration_0"]["eval_episode_lengths"] == [10] * 3
    assert logs["iteration_1"]["train_episode_lengths"] == [10] * 3
