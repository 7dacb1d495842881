"""Starts runs, through the real train command or in this process, and reads them back."""

import hashlib
import importlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gin
import numpy as np
from dopamine.discrete_domains import run_experiment

from dopamine_gm.runs import checkpoints
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.history import Episode
from tests import forked

# The commands import these late. Gin would refuse that once a run in this process has locked it.
for late in (
    "trained.policy",
    "sweeps.grid",
    "sweeps.slurm",
    "analysis.fit",
    "analysis.contraction",
):
    importlib.import_module(f"dopamine_gm.{late}")

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures/format_1"
AGENTS = ["gm_dqn", "mmdqn", "qr_dqn", "iqn"]
# An agent in NumPy, for tests of all that is not learning itself.
LINEAR = "tests/linear.gin"
# Bindings that every run in this process ends with.
FORCED = []
# Long enough for updates, target syncs, time-outs and a replay that wraps.
TINY = [
    "Runner.num_iterations = 2",
    "Runner.training_steps = 60",
    "Runner.evaluation_steps = 20",
    "Runner.max_steps_per_episode = 25",
    "min_replay_history = 30",
    "replay_capacity = 100",
    "target_update_period = 20",
    "epsilon_decay_period = 50",
    "batch_size = 4",
    "ResumableRunner.check_steps = 0",
]

# The gymnasium files that learn from rollouts.
WITH_ROLLOUTS = ("gm_dqn", "mmdqn")


def small_rollouts(agent):
    """For a TINY run of that gymnasium file."""
    return ["Rollouts.steps = 16", "ResumableRunner.num_envs = 4"] * (agent in WITH_ROLLOUTS)


def gin_file(name):
    return name if str(name).endswith(".gin") else f"gin_configs/{name}.gin"


def start(folder, name, bindings=(), fresh=False, **options):
    """The train command. `fresh` starts a new Python, and takes the options of `Popen`."""
    module = "dopamine.discrete_domains.train"
    arguments = [f"--base_dir={folder}", f"--gin_files={gin_file(name)}"]
    arguments += [f"--gin_bindings={binding}" for binding in bindings]
    if not fresh:
        return forked.Process(module, arguments, **options)
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-m", module, *arguments], **defaults | options)


def train(folder, name, bindings=(), status=0, **options):
    process = start(folder, name, bindings, **options)
    output, _ = process.communicate(timeout=400)
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def build(folder, name, bindings=()):
    """The runner, made by the same calls as the train command makes."""
    gin.clear_config()
    run_experiment.load_gin_configs([str(gin_file(name))], [*bindings, *FORCED])
    return run_experiment.create_runner(str(folder))


def run(folder, name, bindings=()):
    runner = build(folder, name, bindings)
    runner.run_experiment()
    return runner


def released(folder, agent="gm_dqn"):
    """A copy of a run that release 0.1.0 wrote."""
    return shutil.copytree(FIXTURES / agent, folder / "old")


def played_by_hand(policy, seed, number):
    """That episode of an evaluation, in the loop that a user would write."""
    for_task, for_agent, to_explore = (
        np.random.SeedSequence([seed, number]).generate_state(3).tolist()
    )
    task, length, score, reward = policy.environment, 0, 0.0, None
    task.seed(for_task), policy.agent.reseed(for_agent), policy._player.actor.reseed(to_explore)
    observation, terminal = task.reset(), True
    while not (task.game_over or length == policy.settings.max_steps_per_episode):
        if terminal:
            policy.reset()
        action = policy.act(observation, policy.info.epsilon_eval, reward)
        observation, reward, terminal, _ = task.step(action)
        length, score = length + 1, score + reward
    return Episode(length, score)


def outcome(folder):
    """Everything that must repeat: scores, logs, and each array of the newest checkpoint."""
    from dopamine.colab import utils

    folder = RunFolder(folder)
    logs, _ = utils.load_statistics(str(folder.logs), verbose=False)
    with checkpoints.open_newest(folder.checkpoints, print) as checkpoint:
        arrays = {
            name: hashlib.sha256(checkpoint.read(name).tobytes()).hexdigest()
            for name in checkpoint.names()
        }
    return {
        "scores": [_untimed(row) for row in folder.read_scores()],
        "logs": {name: _untimed(log) for name, log in logs.items()},
        "arrays": arrays,
    }


def _untimed(record):
    return {name: value for name, value in record.items() if "second" not in name}


def files(folder):
    """Each file's bytes and time, to show that nothing was touched."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.read_bytes(), os.stat(path).st_mtime_ns) for path in paths}


def program(folder, monkeypatch, name, script):
    """Puts a stand-in for a program that only a GPU machine or a cluster has on the PATH."""
    path = folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
