"""What reaches Slurm, and locks on shared disks. `.ci/slurm_check` runs a real Slurm."""

import errno
import fcntl
import os
import re
import signal
import sys
import threading
import time
from unittest import mock

import pytest

from dopamine_gm import errors
from dopamine_gm.machine import memory, nvidia
from dopamine_gm.output import files
from dopamine_gm.runs import locks
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.sweeps import grid, slurm, status
from tests import runs


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Submits five cells to an sbatch that only keeps their scripts, and gives those."""
    scripts = tmp_path / "scripts"
    runs.program(
        tmp_path, monkeypatch, "sbatch", f'cat "$1" >>{scripts}; echo Submitted batch job $$'
    )
    runs.program(tmp_path, monkeypatch, "srun", "")
    runs.program(tmp_path, monkeypatch, "scontrol", "echo 'MaxArraySize            = 3'")
    monkeypatch.setenv("HOME", str(tmp_path))

    def submit(folder="out", **settings):
        (tmp_path / folder).mkdir()
        cells = grid.Sweep({"m": "m.gin"}, ["Pong"], list(range(5))).cells()
        slurm.Slurm(**settings).submit(cells, tmp_path / folder, lambda: None)
        return scripts.read_text()

    return submit


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ({}, {"mem=12G", "gres=gpu:1"}),
        ({"memory_gb": None, "gpus": 0}, set()),
        ({"options": {"mem_per_cpu": "3G"}}, {"mem-per-cpu=3G", "gres=gpu:1"}),
        ({"options": {"--mem-per-gpu": "9G", "gpus": "a100:1"}}, {"mem-per-gpu=9G", "gpus=a100:1"}),
    ],
)
def test_memory_and_gpus_are_asked_for_in_one_way(settings, asked, submitted):
    assert set(re.findall(r"--((?:mem|gres|gpus).*)", submitted(**settings))) == asked


def test_arrays_fit_the_cluster(submitted):
    assert re.findall(r"--array=(\d-\d)", submitted()) == ["0-2", "0-1"]


def test_a_percent_sign_in_the_path_is_no_pattern(submitted, tmp_path):
    assert "top_10%" not in submitted("top_10%just")
    assert len(list((tmp_path / "top_10%just/.slurm").glob("*_submitted.pkl"))) == 5


def run_job(tmp_path, monkeypatch, code, **job):
    cell = grid.Cell("m", "Pong", 0, "cell", [], [], num_iterations=1)
    # The job's "Python" is a shell script, which ignores the train command's arguments.
    runs.program(tmp_path, monkeypatch, "python", code)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin/python"))
    with pytest.raises(errors.RunError):
        slurm._Job(cell, tmp_path, **job)()
    return status.survey([cell], tmp_path)[0].state


def test_a_job_with_a_gpu_demands_it(tmp_path, monkeypatch):
    code = f"echo ${nvidia.DEVICE_VARIABLE}; exit 1"
    assert run_job(tmp_path, monkeypatch, code, gpu=True) == "failed"
    assert (tmp_path / "cell/train.log").read_text() == "gpu\n"


def test_a_job_that_heeded_slurms_warning_has_not_failed(tmp_path, monkeypatch):
    assert run_job(tmp_path, monkeypatch, f"exit {128 + signal.SIGUSR2}") != "failed"


@pytest.mark.parametrize(
    ("visible", "gpus"), [("0, 2", ["0", "2"]), ("-1", []), ("NoDevFiles", [])]
)
def test_only_real_gpus_are_handed_out(visible, gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert nvidia.given_gpus() == gpus


def test_memory_for_each_core_is_a_limit(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert memory.available() == 0


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def without_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)


@pytest.mark.thorough
def test_without_flock_a_dead_nodes_lock_runs_out_and_a_live_one_holds(without_flock, tmp_path):
    folder, refusals = RunFolder(tmp_path), []

    def second_writer():
        with pytest.raises(errors.RunError) as caught, locks.only_writer(folder.lock):
            pass
        refusals.append(str(caught.value))

    with locks.only_writer(folder.lock):
        left_behind = (tmp_path / ".lease").read_text().replace(os.uname().nodename, "other-node")
        thread = threading.Thread(target=second_writer)
        thread.start()
        thread.join()
        assert folder.is_locked()
    assert refusals[0].startswith("Another process is writing")

    (tmp_path / ".lease").write_text(left_behind)
    os.utime(tmp_path / ".lease", (time.time() - 10,) * 2)
    assert not folder.is_locked()
    with locks.only_writer(folder.lock):
        assert folder.is_locked()


def test_a_run_that_has_lost_its_lease_writes_nothing_more(without_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 600.0)
    taken_over = []

    def take_over(_):
        (tmp_path / ".lease").unlink()
        (tmp_path / ".lease").write_text("another node's")
        taken_over.append(own_files())

    def own_files():
        return {path: x for path, x in runs.files(tmp_path).items() if "events" not in path.name}

    with pytest.raises(errors.RunError, match="lost its lease"):
        runs.build(tmp_path, runs.LINEAR, runs.TINY).run_experiment([take_over])
    assert [own_files()] == taken_over


def test_a_write_that_outlasts_its_lease_leaves_the_new_holders_whole(without_flock, tmp_path):
    with (
        pytest.raises(errors.RunError, match="lost its lease"),
        locks.only_writer(tmp_path / ".lock"),
        files.atomic_write(tmp_path / "file") as suspended,
    ):
        (tmp_path / ".lease").unlink()
        with mock.patch.object(files, "guards", []):
            files.write_text(tmp_path / "file", "the new holder's")
        suspended.write(b"stale")
    assert (tmp_path / "file").read_text() == "the new holder's"


def test_each_step_is_given_the_jobs_cores(submitted):
    assert re.search(r"export SRUN_CPUS_PER_TASK=.*SLURM_CPUS_PER_TASK(.|\n)*\nsrun", submitted())


@pytest.mark.parametrize(("since", "looks"), [("2026-01-01T10:00:00", 3), ("None", 1)])
def test_a_cell_that_is_preempted_lets_slurm_end_its_job(since, looks, tmp_path, monkeypatch):
    log = tmp_path / "looks"
    shown = f"echo >>{log}; [ $(wc -l <{log}) = 3 ] || echo PreemptTime={since}"
    runs.program(tmp_path, monkeypatch, "scontrol", shown)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_LOOKS", 0, raising=False)
    run_job(tmp_path, monkeypatch, f"exit {128 + signal.SIGTERM}")
    assert len(log.read_text()) == looks
