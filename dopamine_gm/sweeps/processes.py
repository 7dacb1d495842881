"""Runs cells as processes on this machine, sharing out its cores and GPUs."""

import functools
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dopamine_gm.machine import cpu, nvidia
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.manifest import Cell

LOG = "train.log"
EXIT_STATUS = "exit_status"
_CAN_PIN = hasattr(os, "sched_setaffinity")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# For a cell to save what it has done.
_SECONDS_TO_STOP = 90

# A job's cores, and its GPU or "".
Share = tuple[list[int], str]


def start(cell: Cell, base_dir: Path, **popen: Any) -> subprocess.Popen[bytes]:
    folder = base_dir / cell.folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / EXIT_STATUS).unlink(missing_ok=True)
    with (folder / LOG).open("ab") as log:
        command = cell.command(base_dir, quietly=True)
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen)


def record_exit(cell: Cell, base_dir: Path, status: int) -> None:
    (base_dir / cell.folder / EXIT_STATUS).write_text(f"{status}\n")


def shares(jobs: int, cores: Sequence[int], gpus: Sequence[str]) -> list[Share]:
    """Each job's cores and GPU. With more jobs than either, they are dealt out in turn."""
    groups = np.array_split(cores, min(jobs, len(cores)))
    return [
        (groups[job % len(groups)].tolist(), gpus[job % len(gpus)] if gpus else "")
        for job in range(jobs)
    ]


def run(cells: Sequence[Cell], base_dir: Path, jobs: int, say: Callable[[str], None]) -> int | None:
    """Runs every cell. If a signal stops the sweep, ends the cells too and returns its number.

    A cell that another process is training, as after a sweep was killed, takes up a job until
    that process ends, and is then resumed.
    """
    free = shares(min(jobs, len(cells)), cpu.cores(), nvidia.given_gpus())

    def is_taken(cell: Cell) -> bool:
        return RunFolder(base_dir / cell.folder).is_locked()

    waiting = sorted(cells, key=is_taken, reverse=True)[::-1]
    running: dict[subprocess.Popen[bytes], tuple[Cell, Share]] = {}
    elsewhere: list[tuple[Cell, Share]] = []
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP  # as under nohup
    }
    try:
        while (waiting or running or elsewhere) and not received:
            while waiting and free:
                cell, share = waiting.pop(), free.pop()
                if is_taken(cell):
                    elsewhere.append((cell, share))
                    say(f"awaiting  {cell.folder}, which another process is training")
                else:
                    running[_start_on(cell, base_dir, *share)] = cell, share
                    say(f"started   {cell.folder}")
            time.sleep(0.1)
            for cell, share in [each for each in elsewhere if not is_taken(each[0])]:
                elsewhere.remove((cell, share))
                waiting.append(cell)
                free.append(share)
            for process in [process for process in running if process.poll() is not None]:
                cell, share = running.pop(process)
                free.append(share)
                if process.returncode and is_taken(cell):
                    waiting.append(cell)
                    continue
                record_exit(cell, base_dir, process.returncode)
                say(f"{'FAILED' if process.returncode else 'finished':9} {cell.folder}")
    finally:
        _stop(list(running))
        for number, handler in previous.items():
            signal.signal(number, handler)
    return received[0] if received else None


def _start_on(cell: Cell, base_dir: Path, cores: list[int], gpu: str) -> subprocess.Popen[bytes]:
    demand = {"CUDA_VISIBLE_DEVICES": gpu, nvidia.DEVICE_VARIABLE: "gpu"} if gpu else {}
    return start(
        cell,
        base_dir,
        env=os.environ | {"OMP_NUM_THREADS": str(len(cores))} | demand,
        preexec_fn=functools.partial(os.sched_setaffinity, 0, cores) if _CAN_PIN else None,
        # So that Ctrl-C reaches a cell once, from here, and it can finish a save.
        start_new_session=True,
    )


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
