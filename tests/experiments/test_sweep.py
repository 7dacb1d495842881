import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from dopamine_gm import cli, settings
from dopamine_gm.errors import ConfigError
from dopamine_gm.experiments import grid, preflight, processes, slurm, status
from dopamine_gm.run_folder import RunFolder
from tests import runs

GOOD = "'<b>good</b>': 'gin_configs/cartpole/gm_dqn.gin'"
# It passes every check, and then diverges.
FAILING = "'failing': ['gin_configs/cartpole/gm_dqn.gin', 'learning_rate = 1e30']"


def sweep_file(folder, methods, *more):
    lines = [f"Sweep.methods = {{{', '.join(methods)}}}", "Sweep.games = ['CartPole-v1']"]
    (folder / "sweep.gin").write_text(
        "\n".join([*lines, f"Sweep.gin_bindings = {runs.TINY}", *more])
    )
    return ["sweep", str(folder / "sweep.gin"), f"--base_dir={folder / 'out'}"]


def states(folder):
    return [each.state for each in status.of_folder(folder / "out")]


def test_a_failed_cell_stops_no_other_and_a_second_call_skips_what_is_done(tmp_path, capsys):
    command = sweep_file(tmp_path, [FAILING, GOOD])
    assert cli.main(command) == 1
    log = tmp_path / "out/failing/cartpole_v1/seed_0/train.log"
    assert f"Failed: failing on CartPole-v1, seed 0. Its log is {log}" in capsys.readouterr().out
    assert "not finite at training step" in log.read_text()
    assert states(tmp_path) == ["failed", "finished"]

    good = tmp_path / "out/b_good_b/cartpole_v1/seed_0"
    before = runs.files(good)
    assert cli.main(sweep_file(tmp_path, [GOOD])) == 0
    assert runs.files(good) == before
    assert cli.main(["status", str(tmp_path / "out")]) == 0
    assert "1 finished, 1 failed" in capsys.readouterr().out

    assert cli.main(["report", str(tmp_path / "out"), f"--out={tmp_path / 'report'}"]) == 0
    printed = capsys.readouterr().out
    assert "<b>good</b>" in printed
    assert "2 cells have no scores yet" in printed


def test_ctrl_c_leaves_no_orphans_and_the_sweep_resumes(tmp_path):
    endless = f"Sweep.gin_bindings = {[*runs.TINY, 'Runner.num_iterations = 100000']}"
    command = [*sweep_file(tmp_path, [GOOD], "Sweep.seeds = [0, 1]"), "--jobs=2"]
    process = subprocess.Popen(
        [sys.executable, "-m", "dopamine_gm", *command, f"--gin_bindings={endless}"],
        stdout=subprocess.PIPE,
        text=True,
    )
    folders = [RunFolder(tmp_path / f"out/b_good_b/cartpole_v1/seed_{seed}") for seed in (0, 1)]
    try:
        runs.wait_until(lambda: all(folder.read_scores() for folder in folders), process)
        children = psutil.Process(process.pid).children(recursive=True)
        assert states(tmp_path) == ["running"] * 2
    finally:
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, len(children)) == (130, 2)
    assert not any(child.is_running() for child in children)
    assert "Run the same command again" in output
    assert states(tmp_path) == ["stopped"] * 2
    assert status.of_folder(tmp_path / "out")[0].time_left.count(":") == 2

    length = len(folders[0].read_scores()) + 1
    shorter = [endless.replace("100000", str(length)), "Sweep.seeds = [0]"]
    assert cli.main([*command, *(f"--gin_bindings={binding}" for binding in shorter)]) == 0
    assert len(folders[0].read_scores()) == length
    assert "Resuming" in (folders[0].path / "train.log").read_text()


def test_a_dry_run_lists_commands_and_writes_nothing(tmp_path, capsys):
    assert cli.main([*sweep_file(tmp_path, [GOOD], "Sweep.seeds = [4, 5]"), "--dry-run"]) == 0
    commands = [
        shlex.split(line) for line in capsys.readouterr().out.splitlines() if "--base_dir" in line
    ]
    assert [command[-1] for command in commands] == [
        "--gin_bindings=seed = 4",
        "--gin_bindings=seed = 5",
    ]
    assert commands[0][1:3] == ["-m", "dopamine.discrete_domains.train"]
    assert not (tmp_path / "out").exists()


def test_a_bad_cell_starts_nothing(tmp_path, capsys):
    assert (
        cli.main(sweep_file(tmp_path, [GOOD], "Sweep.games = ['CartPole-v1', 'CartPol-v1']")) == 1
    )
    assert "on CartPol-v1: There is no gymnasium task" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_check_catches_bad_bindings_changed_settings_and_too_many_jobs(tmp_path):
    def problem(*bindings, jobs=1):
        methods = {"m": ["gin_configs/cartpole/gm_dqn.gin", *bindings]}
        cells = grid.Sweep(methods, ["CartPole-v1"], list(range(jobs)), runs.TINY).cells()
        return preflight._inspect(cells, tmp_path, jobs).get("error")

    runs.run(tmp_path / "m/cartpole_v1/seed_0", "cartpole/gm_dqn", runs.TINY)
    assert problem("Runner.num_iterations = 9") is None
    assert "gamma: 0.99 in the run, 0.5 now" in problem("gamma = 0.5")
    assert "gama" in problem("GMDQNAgent.gama = 0.5")
    assert "must use the macros" in problem("ResumableRunner.seed = 7")
    assert "Lower --jobs" in problem(jobs=5000)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *[
            ("gm_figure_1", 60),
            ("gm_figure_1_sticky", 60),
            ("gm_figure_2", 15),
            ("mq_figure_3", 96),
        ],
        *[("cartpole", 20), ("minatar", 100), ("atari", 60), ("demo", 6)],
        *[("minatar_short", 48), ("qbert_short", 2)],
    ],
)
def test_shipped_sweeps_name_shipped_files(name, cells):
    settings.parse([f"gin_configs/sweeps/{name}.gin"], [])
    found = grid.Sweep().cells()
    assert len(found) == cells
    assert slurm.Slurm().gpus == (name != "cartpole")
    assert all((runs.ROOT / file).exists() for cell in found for file in cell.gin_files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"games": "Pong"}, "Sweep.games must be a list"),
        ({"seeds": 3}, "Sweep.seeds must be a list"),
        ({"games": ["Ms_Pacman", "ALE/MsPacman-v5"]}, "share the folder"),
        ({"methods": {"a b": "x.gin", "A-B": "y.gin"}}, "share the folder"),
        ({"gin_bindings": ["seed = 1"]}, "sets game and seed itself"),
        ({"seeds": list(range(30_000))}, "up to 20,000 cells"),
    ],
)
def test_a_bad_grid(arguments, message):
    with pytest.raises(ConfigError, match=message):
        grid.Sweep(**{"methods": {"a": "x.gin"}, "games": ["Pong"]} | arguments).cells()


def test_cores_and_gpus_are_shared_out():
    assert processes.shares(3, range(7), ["a", "b"]) == [
        ([0, 1, 2], "a"),
        ([3, 4], "b"),
        ([5, 6], "a"),
    ]
    assert processes.shares(3, [4, 5], []) == [([4], ""), ([5], ""), ([4], "")]
