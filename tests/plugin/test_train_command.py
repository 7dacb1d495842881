"""Dopamine's own train command, in real processes."""

import contextlib
import functools
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import numpy as np
import pytest
from dopamine.colab import utils
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dopamine_gm.runs import checkpoints
from dopamine_gm.runs.folder import RunFolder
from tests import runs
from tests.marks import slow_but

ENDLESS = [*runs.TINY, "Runner.num_iterations = 100000"]


@contextlib.contextmanager
def running(folder, name, bindings, iterations=1):
    """A process that has finished some iterations, and is killed with SIGKILL on leaving."""
    process = runs.start(folder, name, bindings)
    try:
        runs.wait_until(lambda: len(RunFolder(folder).read_scores()) >= iterations, process)
        yield process
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    "name",
    slow_but(
        ["cartpole/mmdqn"], ["atari/gm_dqn", "cartpole/mmdqn", "atari/qr_dqn", "cartpole/iqn"]
    ),
)
def test_a_seed_repeats_even_across_kill_9_and_another_differs(name, tmp_path):
    atari = name.startswith("atari")
    bindings = [*ENDLESS, "seed = 3", f"sticky_actions = {atari}"]
    with running(tmp_path / "killed", name, bindings):
        pass
    done = max(checkpoints.listing(tmp_path / "killed/checkpoints")) + 1
    bindings.append(f"Runner.num_iterations = {done + 1}")
    assert "Resuming" in runs.train(tmp_path / "killed", name, bindings)
    output = runs.train(tmp_path / "alone", name, bindings)
    alone = runs.outcome(tmp_path / "alone")
    assert runs.outcome(tmp_path / "killed") == alone

    assert "device CPU:0" in output or "device GPU:0" in output
    frames_per_step = 4 if atari else 1
    assert all(int(row["frames"]) == frames_per_step * int(row["steps"]) for row in alone["scores"])
    table = utils.read_experiment(str(tmp_path / "alone"))
    assert list(table.eval_episode_returns) == [
        float(row["eval_return"]) for row in alone["scores"]
    ]

    runs.train(tmp_path / "other", name, [*bindings, "seed = 4"])
    other = runs.outcome(tmp_path / "other")
    # Atari's short episodes can all score 0, so compare what was played.
    differing = [array for array in alone["arrays"] if re.match("online/|replay/action", array)]
    assert len(differing) > 2
    assert all(other["arrays"][array] != alone["arrays"][array] for array in differing)
    assert atari or other["logs"] != alone["logs"]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["mmdqn", "iqn"])
def test_the_other_agents_train_on_atari_too(agent, tmp_path):
    short = ["Runner.num_iterations = 1", "Runner.training_steps = 50"]
    runs.train(tmp_path, f"atari/{agent}", [*runs.TINY, *short])
    assert np.isfinite(utils.read_experiment(str(tmp_path)).train_episode_returns).all()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR2])
def test_a_signal_stops_it_with_one_line(number, tmp_path):
    with running(tmp_path, runs.LINEAR, ENDLESS) as process:
        process.send_signal(number)
        output, _ = process.communicate(timeout=10)
    assert process.returncode == 128 + number
    assert "Traceback" not in output
    assert output.splitlines()[-1].startswith(
        f"Stopped by {number.name}. Run the same command again"
    )


def test_a_second_process_is_refused(tmp_path):
    with running(tmp_path, runs.LINEAR, ENDLESS) as first:
        first.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        before = runs.files(tmp_path)
        output = runs.train(tmp_path, runs.LINEAR, ENDLESS, status=1)
        assert runs.files(tmp_path) == before
    assert output.splitlines()[-1].startswith(f"Error: Another process is writing to {tmp_path}")
    assert not RunFolder(tmp_path).is_locked()


def test_a_disk_that_fills_during_a_save_leaves_the_last_checkpoint_whole(tmp_path):
    # A run whose checkpoint is far larger than its other files.
    runs.run(tmp_path, "cartpole/gm_dqn", runs.TINY)
    before = runs.files(tmp_path / "checkpoints")
    limit = min(len(content) for content, _ in before.values()) // 2
    output = runs.train(
        tmp_path,
        "cartpole/gm_dqn",
        ENDLESS,
        status=1,
        before=functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert "Any checkpoint there is whole" in output.splitlines()[-1]
    assert runs.files(tmp_path / "checkpoints") == before


@pytest.mark.thorough
def test_a_terminal_gets_one_bar_and_tensorboard_its_summaries(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    bindings = [
        *runs.TINY,
        "Runner.training_steps = 4000",
        "ResumableRunner.deterministic_ops = True",
    ]
    process = runs.start(
        tmp_path, "cartpole/gm_dqn", bindings, fresh=True, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    assert process.wait() == 0, shown
    (bar,) = [line for line in shown.decode().split("\n") if "%|" in line]
    assert all(word in bar for word in ("steps/s", "return", "left"))

    tags = EventAccumulator(str(tmp_path)).Reload().Tags()["tensors"]
    assert {f"Agent/{name}" for name in ("Loss", "GradientNorm", "QValue", "Spread")} < set(tags)
    assert "Eval/AverageReturns" in tags


STOCK_FILE = """
import dopamine.discrete_domains.gym_lib
import dopamine.jax.networks
import dopamine.labs.environments.minatar.minatar_env
import stock_task
create_agent.agent_name = 'jax_dqn'
Runner.create_environment_fn = @stock_task.create
Runner.num_iterations = 1
Runner.training_steps = 60
Runner.evaluation_steps = 0
JaxDQNAgent.observation_shape = %minatar_env.BREAKOUT_SHAPE
JaxDQNAgent.stack_size = 1
JaxDQNAgent.network = @MinatarDQNNetwork
JaxDQNAgent.min_replay_history = 20
JaxDQNAgent.seed = 1
create_optimizer.learning_rate = 0.01
OutOfGraphReplayBuffer.replay_capacity = 100
OutOfGraphReplayBuffer.batch_size = 4
"""
STOCK_TASK = """
import gin, numpy
from dopamine.labs.environments.minatar import minatar_env

@gin.configurable
def create():
    numpy.random.seed(0)
    task = minatar_env.MinAtarEnv('breakout')
    task.env.seed(0)
    return task
"""


@pytest.mark.thorough
def test_importing_the_plugin_changes_nothing_for_a_stock_gin_file(tmp_path):
    (tmp_path / "stock_task.py").write_text(STOCK_TASK)
    results = []
    for name, first_line in [("without", ""), ("with", "import dopamine_gm.plugin")]:
        (tmp_path / f"{name}.gin").write_text(first_line + STOCK_FILE)
        output = runs.train(name, f"{name}.gin", cwd=tmp_path)
        folder = tmp_path / name
        results.append(
            (
                sorted(str(path.relative_to(folder)) for path in folder.glob("*/*")),
                (folder / "checkpoints/ckpt.0").stat().st_size,
                utils.load_statistics(str(folder / "logs"))[0]["iteration_0"][
                    "train_episode_lengths"
                ],
                output.count("run_experiment.py"),
            )
        )
    assert results[0] == results[1]


@pytest.mark.thorough
def test_run_sh_trains_without_the_libraries_notices(tmp_path):
    if not Path(sys.prefix).samefile(
        runs.ROOT / ".venv" if (runs.ROOT / ".venv").exists() else "/"
    ):
        pytest.skip("run.sh would install its own environment first")
    (tmp_path / "mine.gin").write_text("include 'gin_configs/cartpole/qr_dqn.gin'", "utf-8-sig")
    command = [runs.ROOT / "run.sh", "train", "--base_dir=run", "--gin_files=mine.gin"]
    command += [f"--gin_bindings={binding}" for binding in runs.TINY]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert [line.split()[0] for line in done.stdout.splitlines()] == [
        "Training",
        "iteration",
        "iteration",
        "Finished",
    ]
