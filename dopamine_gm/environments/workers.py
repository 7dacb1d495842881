"""Steps emulators in processes of their own, since ale-py holds Python's lock as it runs."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from dopamine_gm.environments.base import Environment
from dopamine_gm.environments.pool import Pool, Result, SeparatedPool
from dopamine_gm.errors import ConfigError, RunError
from dopamine_gm.machine import cpu


def open_pool(first: Environment, create: Callable[[int], Environment], width: int) -> Pool:
    """`width` environments like `first`: in other processes if they can be, and cores allow.

    `create` makes the copy for a lane. Closing the pool leaves `first` open.
    """
    if first.recipe and (processes := min(width, len(cpu.cores()))) > 1:
        return WorkerPool(first, width, processes)
    environments = [first]
    with contextlib.ExitStack() as opened:
        for lane in range(1, width):
            environments.append(copy := create(lane))
            if any(copy.simulator is other.simulator for other in environments[:-1]):
                raise ConfigError(
                    f"Two environments of {first.game} are the same object, so their episodes "
                    "would mix. The task, or Runner.create_environment_fn, must make a new "
                    "environment at each call: write lambda: MyTask(), and not lambda: env."
                )
            opened.callback(copy.close)
        opened.pop_all()
    return (SeparatedPool if first.draws_globally and width > 1 else Pool)(environments)


class WorkerPool(Pool):
    """A call starts the work and returns. Lane i is in process i modulo their number."""

    def __init__(self, example: Environment, width: int, processes: int) -> None:
        self.example, self.width = example, width
        self._pipes, self._processes = zip(*(_start() for _ in range(processes)), strict=True)
        for index, pipe in enumerate(self._pipes):
            pipe.send((example.recipe, len(range(index, width, processes))))

    def seed(self, seeds: Mapping[int, int]) -> Iterator[None]:
        return self._ask("seed", seeds)

    def reset(self, lanes: Mapping[int, None]) -> Iterator[np.ndarray]:
        return self._ask("reset", lanes)

    def step(self, actions: Mapping[int, int]) -> Iterator[Result]:
        return self._ask("step", actions)

    def close(self) -> None:
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            pipe.close()
            process.kill()
            process.wait()

    def _ask(self, call: str, arguments: Mapping[int, Any]) -> Iterator[Any]:
        count = len(self._pipes)
        shares: dict[int, dict[int, Any]] = {}
        for lane, argument in arguments.items():
            shares.setdefault(lane % count, {})[lane // count] = argument
        with _alive():
            for index, share in shares.items():
                self._pipes[index].send((call, share))

        def results() -> Iterator[Any]:
            with _alive():
                answers = {index: iter(self._pipes[index].recv()) for index in shares}
            yield from (next(answers[lane % count]) for lane in arguments)

        return results()


@contextlib.contextmanager
def _alive() -> Iterator[None]:
    try:
        yield
    except EOFError, ConnectionError:
        raise RunError(
            "An emulator's process has ended, perhaps for lack of memory. Run the same command "
            "again to go on."
        ) from None


def _start() -> tuple[Connection, subprocess.Popen[bytes]]:
    """Not by multiprocessing, which would import the main module, and TensorFlow, in each."""
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )


def _serve(pipe: Connection) -> None:
    # Slurm signals every process of a job, and the run needs these to finish its round.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        recipe, count = pipe.recv()
        pool = Pool([recipe() for _ in range(count)])
        while True:
            call, arguments = pipe.recv()
            pipe.send(list(getattr(pool, call)(arguments)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
