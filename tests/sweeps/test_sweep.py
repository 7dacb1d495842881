import re
import shlex
import shutil
import signal
import subprocess
import sys
from unittest import mock

import gin
import psutil
import pytest

from dopamine_gm import cli
from dopamine_gm.config import loading
from dopamine_gm.errors import ConfigError
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.sweeps import grid, preflight, processes, slurm, status
from tests import forked, runs

GOOD = f"'<b>good</b>': {runs.LINEAR!r}"
# It passes every check, and then diverges.
FAILING = "'failing': ['gin_configs/cartpole/gm_dqn.gin', 'learning_rate = 1e30']"


def sweep_file(folder, methods, *more):
    lines = [f"Sweep.methods = {{{', '.join(methods)}}}", "Sweep.games = ['CartPole-v1']"]
    (folder / "sweep.gin").write_text(
        "\n".join([*lines, f"Sweep.gin_bindings = {runs.TINY}", *more])
    )
    return ["sweep", str(folder / "sweep.gin"), f"--base_dir={folder / 'out'}"]


def check_here(cells, base_dir, local_jobs):
    """Spares the check of the cells its own process, which would import TensorFlow again."""
    return preflight._take(preflight._inspect(cells, base_dir, local_jobs), cells)


def use_check_here():
    preflight.check = check_here


@pytest.fixture
def checked_here(monkeypatch):
    monkeypatch.setattr(preflight, "check", check_here)


def states(folder):
    return [each.state for each in status.of_folder(folder / "out")]


def test_a_failed_cell_stops_no_other_and_a_second_call_skips_what_is_done(
    tmp_path, capsys, checked_here
):
    command = sweep_file(tmp_path, [FAILING, GOOD])
    assert cli.main(command) == 1
    log = tmp_path / "out/failing/cartpole_v1/seed_0/train.log"
    assert f"Failed: failing on CartPole-v1, seed 0. Its log is {log}" in capsys.readouterr().out
    assert "not finite at training step" in log.read_text()
    assert [line.split()[0] for line in log.read_text().splitlines()] == ["Training", "Error:"]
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


@pytest.mark.thorough
def test_ctrl_c_leaves_no_orphans_and_the_sweep_resumes(tmp_path, checked_here):
    endless = f"Sweep.gin_bindings = {[*runs.TINY, 'Runner.num_iterations = 100000']}"
    command = [*sweep_file(tmp_path, [GOOD], "Sweep.seeds = [0, 1]"), "--jobs=2"]
    process = forked.Process(
        "dopamine_gm", [*command, f"--gin_bindings={endless}"], before=use_check_here
    )
    folders = [RunFolder(tmp_path / f"out/b_good_b/cartpole_v1/seed_{seed}") for seed in (0, 1)]
    try:
        runs.wait_until(lambda: all(folder.read_scores() for folder in folders), process)
        children = psutil.Process(process.pid).children(recursive=True)
        assert states(tmp_path) == ["running"] * 2
    finally:
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, len(children)) == (130, 4)  # two launchers, and their cells
    assert not any(child.is_running() for child in children)
    assert "Run the same command again" in output
    assert states(tmp_path) == ["stopped"] * 2
    assert status.of_folder(tmp_path / "out")[0].time_left.count(":") == 2

    length = len(folders[0].read_scores()) + 1
    shorter = [endless.replace("100000", str(length)), "Sweep.seeds = [0]"]
    assert cli.main([*command, *(f"--gin_bindings={binding}" for binding in shorter)]) == 0
    assert len(folders[0].read_scores()) == length
    assert "Resuming" in (folders[0].path / "train.log").read_text()


@pytest.mark.slow
def test_after_the_sweep_was_killed_a_rerun_sees_its_cells_to_their_end(tmp_path):
    folder = RunFolder(tmp_path / "out/b_good_b/cartpole_v1/seed_0")
    endless = f"--gin_bindings=Sweep.gin_bindings = {[*runs.TINY, 'Runner.num_iterations = 10000']}"
    command = [sys.executable, "-m", "dopamine_gm", *sweep_file(tmp_path, [GOOD])]
    first = subprocess.Popen([*command, endless], stdout=subprocess.PIPE)
    runs.wait_until(folder.read_scores, first)
    _, orphan = psutil.Process(first.pid).children(recursive=True)
    try:
        orphan.suspend()
        first.kill()
        first.communicate()
        length = len(folder.read_scores()) + 2
        second = subprocess.Popen(
            [*command, endless.replace("10000", str(length))], stdout=subprocess.PIPE, text=True
        )
        assert any("another process is training" in line for line in second.stdout)
    finally:
        orphan.kill()
    second.communicate(timeout=200)
    assert (second.returncode, len(folder.read_scores())) == (0, length)


@pytest.mark.slow
def test_a_cell_that_is_handed_a_gpu_demands_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "63")
    assert cli.main(sweep_file(tmp_path, [FAILING])) == 1
    assert "was handed a GPU, but TensorFlow cannot use one" in capsys.readouterr().err


def released_cells(tmp_path, count, *bindings):
    """Cells of a sweep that release 0.1.0 has run."""
    methods = {"m": ["gin_configs/cartpole/gm_dqn.gin", "Torso.hidden_units = [4]", *bindings]}
    cells = grid.Sweep(methods, ["CartPole-v1"], list(range(count)), runs.TINY).cells()
    for cell in cells:
        if not (folder := tmp_path / cell.folder).exists():
            config = shutil.copytree(runs.FIXTURES / "gm_dqn", folder) / "config.gin"
            config.write_text(config.read_text().replace("seed = 0", f"seed = {cell.seed}"))
    return cells


def test_a_cell_without_config_gin_is_checked_against_its_checkpoint(tmp_path):
    cells = released_cells(tmp_path, 1, "gamma = 0.5")
    (tmp_path / cells[0].folder / "config.gin").unlink()
    assert "0.99 in the run, 0.5 now" in preflight._inspect(cells, tmp_path, 1)["error"]


def test_like_cells_are_parsed_once_and_an_odd_one_is_still_found(tmp_path):
    def readings(count):
        with mock.patch("gin.config_str", wraps=gin.config_str) as config_str:
            assert "error" not in preflight._inspect(released_cells(tmp_path, count), tmp_path, 1)
        return config_str.call_count

    assert readings(2) == readings(20)
    cells = released_cells(tmp_path, 20)
    shutil.copy(tmp_path / cells[3].folder / "config.gin", tmp_path / cells[11].folder)
    assert "seed: 3 in the run, 11 now" in preflight._inspect(cells, tmp_path, 1)["error"]


def test_the_check_warns_of_new_lengths_and_of_bindings_that_serve_no_method(tmp_path):
    cells = released_cells(tmp_path, 1, "Runner.training_steps = 500")
    cells += grid.Sweep(
        {"p": "gin_configs/cartpole/mmdqn.gin"}, ["CartPole-v1"], [0], runs.TINY
    ).cells()
    for cell in cells:
        cell.gin_bindings += ["MMDQNAgent.num_particles = 4", "CVaR.alpha = 0.1"]
    lengths, idle = preflight._inspect(cells, tmp_path, 1)["warnings"]
    assert "Cells of m have run with training_steps = 60" in lengths
    assert idle.endswith('no effect: CVaR.alpha (--gin_bindings "CVaR.alpha = 0.1").')


@pytest.mark.thorough
def test_a_dry_run_lists_commands_and_writes_nothing(tmp_path, capsys, checked_here):
    assert cli.main([*sweep_file(tmp_path, [GOOD], "Sweep.seeds = [4, 5]"), "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"<b>good</b> +2 +CPU:0 +1\.2 +\S+ +\S+\nIn all, 1 at a time: about", printed)
    commands = [shlex.split(line) for line in printed.splitlines() if "--base_dir" in line]
    assert [command[-1] for command in commands] == [
        "--gin_bindings=seed = 4",
        "--gin_bindings=seed = 5",
    ]
    assert commands[0][1:3] == ["-m", "dopamine.discrete_domains.train"]
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
def test_a_bad_cell_starts_nothing(tmp_path, capsys):
    assert (
        cli.main(sweep_file(tmp_path, [GOOD], "Sweep.games = ['CartPole-v1', 'CartPol-v1']")) == 1
    )
    assert "on CartPol-v1: There is no gymnasium task" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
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
    shutil.rmtree(tmp_path / "m")
    assert "or replay_capacity" in problem("replay_capacity = 1e11")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *[
            ("gm_figure_1", 60),
            ("gm_figure_1_sticky", 60),
            ("gm_figure_2", 15),
            ("mq_figure_3", 96),
        ],
        *[("cartpole", 20), ("minatar", 100), ("atari", 60), ("demo", 2), ("atari_5", 100)],
        *[("papers_on_minatar", 126), ("minatar_rates", 18), ("minatar_controls", 45)],
        *[("minatar_short", 27), ("munchausen", 3), ("qbert_short", 2), ("study", 32)],
        *[("minatar_tuned", 45), ("jensen_tsallis", 3), ("minatar_5m", 15)],
        *[("qbert_tuned", 1), ("pong_tuned", 1), ("pong_fast", 2), ("minatar_fast", 25)],
    ],
)
def test_shipped_sweeps_name_shipped_files(name, cells):
    loading.parse([f"gin_configs/sweeps/{name}.gin"], [])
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
