"""One job of a sweep: a process that imports the libraries once, and forks each of its cells.

A cell is still Dopamine's train command in a process of its own, and leaves nothing to the next.
"""

import contextlib
import gc
import json
import os
import runpy
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dopamine_gm.machine import nvidia
from dopamine_gm.output import notices

# A job's cores, and its GPU or "".
Share = tuple[list[int], str]


def on_share(command: Sequence[str], share: Share, **popen: Any) -> subprocess.Popen[bytes]:
    cores, gpu = share
    demand = {"CUDA_VISIBLE_DEVICES": gpu, nvidia.DEVICE_VARIABLE: "gpu"} if gpu else {}
    with _pinned(cores):
        return subprocess.Popen(
            command,
            env=os.environ | {"OMP_NUM_THREADS": str(len(cores))} | demand,
            # So that Ctrl-C reaches a cell once, from the sweep, and it can finish a save.
            start_new_session=True,
            **popen,
        )


@contextlib.contextmanager
def _pinned(cores: Sequence[int]) -> Iterator[None]:
    """This thread, and so what it starts. Popen's `preexec_fn` can deadlock beside threads."""
    with contextlib.ExitStack() as afterwards:
        if hasattr(os, "sched_setaffinity"):
            afterwards.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield


class Launcher:
    """Runs one cell at a time. If the sweep is killed, that cell goes on to its end."""

    def __init__(self, share: Share) -> None:
        self._share = share
        self._process: Any = None

    def start(self, command: Sequence[str], log: Path) -> None:
        """`command` is of the form `python -m MODULE ARGS`."""
        if self._process is None or self._process.poll() is not None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            self._process = on_share([sys.executable, "-m", __name__], self._share, **pipes)
        with contextlib.suppress(BrokenPipeError):  # `poll` tells of it
            self._process.stdin.write(json.dumps([command[2:], str(log)]).encode() + b"\n")

    def poll(self) -> int | None:
        """The cell's exit status, once it has ended."""
        if not select.select([self._process.stdout], [], [], 0)[0]:
            return None
        return int(self._process.stdout.readline() or self._process.wait() or 1)

    def stop(self) -> None:
        """Asks any cell to save and end."""
        if self._process:
            self._process.stdin.close()
            self._signal(signal.SIGTERM)

    def wait(self, seconds: float) -> None:
        """After `stop`. It kills what is left by then."""
        if self._process:
            try:
                self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                self._signal(signal.SIGKILL)
                self._process.wait()
            self._process.stdout.close()

    def _signal(self, number: int) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, number)


def _serve() -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    # A fork is not safe once CUDA has started, nor after such imports on macOS.
    if sys.platform == "linux" and not nvidia.given_gpus():
        notices.import_dopamine("dopamine_gm.plugin")
        gc.freeze()
    for request in sys.stdin:
        if not (child := os.fork()):
            os.close(answers)
            return _become_cell(*json.loads(request))
        # It must outlast its cell, as the sweep waits for this process.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with contextlib.suppress(BrokenPipeError):
            os.write(answers, b"%d\n" % status)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    return None


def _become_cell(arguments: list[str], log: str) -> None:
    with open(os.devnull) as nothing, open(log, "ab") as output:
        for source, stream in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source.fileno(), stream)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve()
