"""Runs cells as processes on this machine, sharing out its cores and GPUs."""

import functools
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dopamine_gm.experiments.grid import Cell

LOG = "train.log"
EXIT_STATUS = "exit_status"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_STOP = 30


def start(cell: Cell, base_dir: Path, **popen: Any) -> subprocess.Popen[bytes]:
    folder = base_dir / cell.folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / EXIT_STATUS).unlink(missing_ok=True)
    with (folder / LOG).open("ab") as log:
        command = cell.command(base_dir)
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen)


def record_exit(cell: Cell, base_dir: Path, status: int) -> None:
    (base_dir / cell.folder / EXIT_STATUS).write_text(f"{status}\n")


def shares(jobs: int, cores: Sequence[int], gpus: Sequence[str]) -> list[tuple[list[int], str]]:
    """Each job's cores and GPU. With more jobs than either, they are dealt out in turn."""
    groups = np.array_split(cores, min(jobs, len(cores)))
    return [
        (groups[job % len(groups)].tolist(), gpus[job % len(gpus)] if gpus else "")
        for job in range(jobs)
    ]


def run(cells: Sequence[Cell], base_dir: Path, jobs: int, say: Callable[[str], None]) -> int | None:
    """Runs every cell. If a signal stops the sweep, ends the cells too and returns its number."""
    can_pin = hasattr(os, "sched_setaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else list(range(os.cpu_count() or 1))
    free = shares(min(jobs, len(cells)), cores, _gpus())
    waiting = list(reversed(cells))
    running: dict[subprocess.Popen[bytes], tuple[Cell, tuple[list[int], str]]] = {}
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP  # as under nohup
    }
    try:
        while (waiting or running) and not received:
            while waiting and free:
                cell, (own_cores, gpu) = waiting.pop(), free.pop()
                environment = os.environ | {"OMP_NUM_THREADS": str(len(own_cores))}
                process = start(
                    cell,
                    base_dir,
                    env=environment | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}),
                    preexec_fn=functools.partial(os.sched_setaffinity, 0, own_cores)
                    if can_pin
                    else None,
                    # So that Ctrl-C reaches a cell once, from here, and it can finish a save.
                    start_new_session=True,
                )
                running[process] = cell, (own_cores, gpu)
                say(f"started   {cell.folder}")
            time.sleep(0.1)
            for process in [process for process in running if process.poll() is not None]:
                cell, share = running.pop(process)
                free.append(share)
                record_exit(cell, base_dir, process.returncode)
                say(f"{'FAILED' if process.returncode else 'finished':9} {cell.folder}")
    finally:
        _stop(list(running))
        for number, handler in previous.items():
            signal.signal(number, handler)
    return received[0] if received else None


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_STOP
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.split()
