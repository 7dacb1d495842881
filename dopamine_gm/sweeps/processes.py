"""Runs cells as processes on this machine, sharing out its cores and GPUs."""

import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dopamine_gm.errors import Error
from dopamine_gm.machine import cpu, nvidia
from dopamine_gm.output import console, files
from dopamine_gm.runs import checkpoints, locks
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.manifest import Cell
from dopamine_gm.sweeps.launcher import Launcher, Share

LOG = "train.log"
EXIT_STATUS = "exit_status"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# For a cell to save what it has done.
_SECONDS_TO_STOP = 90


def start(cell: Cell, base_dir: Path, **popen: Any) -> subprocess.Popen[bytes]:
    with _ready_log(cell, base_dir).open("ab") as log:
        command = cell.command(base_dir, quietly=True)
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen)


def record_exit(cell: Cell, base_dir: Path, status: int) -> None:
    (base_dir / cell.folder / EXIT_STATUS).write_text(f"{status}\n")


def drop_replay(cell: Cell, base_dir: Path) -> None:
    """Of a cell that has finished. A failure here loses nothing, and so is only a warning."""
    folder = RunFolder(base_dir / cell.folder)
    try:
        with files.disk_errors(folder.path), locks.only_writer(folder.lock):
            checkpoints.keep_only_weights(folder, cell.num_iterations, console.warn)
    except Error as error:
        console.warn(f"{cell.folder} keeps its replay. {error}")


def shares(jobs: int, cores: Sequence[int], gpus: Sequence[str]) -> list[Share]:
    """Each job's cores and GPU. With more jobs than either, they are dealt out in turn."""
    groups = np.array_split(cores, min(jobs, len(cores)))
    return [
        (groups[job % len(groups)].tolist(), gpus[job % len(gpus)] if gpus else "")
        for job in range(jobs)
    ]


def local_shares(jobs: int) -> list[Share]:
    return shares(jobs, cpu.cores(), nvidia.given_gpus())


def run(
    cells: Sequence[Cell],
    base_dir: Path,
    jobs: int,
    say: Callable[[str], None],
    drop_replays: bool = False,
) -> int | None:
    """Runs every cell. If a signal stops the sweep, ends the cells too and returns its number.

    A cell that another process is training, as after a sweep was killed, takes up a job until
    that process ends, and is then resumed.
    """
    launchers = list(map(Launcher, local_shares(min(jobs, len(cells)))))
    free = list(launchers)

    def is_taken(cell: Cell) -> bool:
        return RunFolder(base_dir / cell.folder).is_locked()

    waiting = sorted(cells, key=is_taken, reverse=True)[::-1]
    running: dict[Launcher, Cell] = {}
    elsewhere: list[tuple[Cell, Launcher]] = []
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP  # as under nohup
    }
    try:
        while (waiting or running or elsewhere) and not received:
            while waiting and free:
                cell, job = waiting.pop(), free.pop()
                if is_taken(cell):
                    elsewhere.append((cell, job))
                    say(f"awaiting  {cell.folder}, which another process is training")
                else:
                    job.start(cell.command(base_dir, quietly=True), _ready_log(cell, base_dir))
                    running[job] = cell
                    say(f"started   {cell.folder}")
            time.sleep(0.1)
            for cell, job in [each for each in elsewhere if not is_taken(each[0])]:
                elsewhere.remove((cell, job))
                waiting.append(cell)
                free.append(job)
            for job, cell in list(running.items()):
                if (status := job.poll()) is None:
                    continue
                del running[job]
                free.append(job)
                if status and is_taken(cell):
                    waiting.append(cell)
                    continue
                record_exit(cell, base_dir, status)
                say(f"{'FAILED' if status else 'finished':9} {cell.folder}")
                if drop_replays and not status:
                    drop_replay(cell, base_dir)
    finally:
        _stop(launchers)
        for number, handler in previous.items():
            signal.signal(number, handler)
    return received[0] if received else None


def _ready_log(cell: Cell, base_dir: Path) -> Path:
    folder = base_dir / cell.folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / EXIT_STATUS).unlink(missing_ok=True)
    return folder / LOG


def _stop(launchers: list[Launcher]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_STOP
    for job in launchers:
        job.stop()
    for job in launchers:
        job.wait(max(0, deadline - time.monotonic()))
