"""One agent on Asterix with a full replay, in a process of its own, timed on request."""

import contextlib
import itertools
import math
import multiprocessing
import os
import pickle
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

RECORDED_STEPS = 100_000
_PIECE = 250
_RECORD = np.dtype([("frame", "u1", (84, 84)), ("action", "i4"), ("reward", "f4"), ("end", "?")])


@contextlib.contextmanager
def recording() -> Iterator[Path]:
    """A file of random play, with which every worker fills its replay."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "asterix")
        process = multiprocessing.get_context("spawn").Process(target=_record, args=[path])
        process.start()
        process.join()
        yield path


@contextlib.contextmanager
def checkout(commit: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder


def _record(path: Path) -> None:
    from dopamine_gm.environments import AtariEnvironment

    with path.open("wb") as file:
        for records in _random_play(AtariEnvironment("Asterix")):
            file.write(np.array(records, _RECORD).tobytes())


def _pieces(recorded: Path) -> Iterator[np.ndarray]:
    """A few records at a time, so that the file adds nothing to the peak memory."""
    with recorded.open("rb") as file:
        while len(records := np.fromfile(file, _RECORD, _PIECE)):
            yield records


def _random_play(environment: Any) -> Iterator[list[tuple[Any, ...]]]:
    frame, rng = environment.reset(), np.random.default_rng(0)
    for _ in range(RECORDED_STEPS // _PIECE):
        records = []
        for action in rng.integers(environment.action_space.n, size=_PIECE):
            following, reward, end, _ = environment.step(action)
            records.append((frame, action, np.sign(reward), end))
            frame = environment.reset() if end else following
        yield records


class Worker:
    """The parent's handle: `ask` calls a method of `Subject` and waits for its result."""

    def __init__(
        self, recorded: Path | None, agent: str, bindings: Sequence[str] = (), tree: str = "."
    ) -> None:
        """`tree` is the checkout whose code is timed, by its own `Subject`."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = (theirs, recorded, agent, bindings, os.path.abspath(tree))
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()

    def ask(self, method: str, *arguments: Any) -> Any:
        self._pipe.send((method, arguments))
        return self._pipe.recv()

    def close(self) -> None:
        self._pipe.send(None)
        self._process.join()


def _serve(
    pipe: Connection, recorded: Path, agent: str, bindings: Sequence[str], tree: str
) -> None:
    os.chdir(tree)
    sys.path.insert(0, tree)
    with tempfile.TemporaryDirectory() as folder:
        subject = runpy.run_path("benchmarks/worker.py")["Subject"](
            folder, recorded, agent, bindings
        )
        while request := pipe.recv():
            pipe.send(getattr(subject, request[0])(*request[1]))


class Subject:
    def __init__(self, folder: str, recorded: Path, agent: str, bindings: Sequence[str]) -> None:
        from dopamine_gm.machine import cpu

        cpu.prefer_onednn()  # as the train command does, for Dopamine's agents too
        import gin
        import tensorflow as tf

        name = agent if "/" in agent else f"atari/{agent}"
        gin.parse_config_files_and_bindings([f"gin_configs/{name}.gin"], bindings)
        from dopamine_gm.training.runner import ResumableRunner

        self.runner = ResumableRunner(folder)
        self.agent = self.runner.agent
        self.agent.summary_writer = tf.summary.create_file_writer(folder)
        self.bundled = getattr(self.agent, "agent", None)
        # Past the decay of epsilon, so that 99% of actions need the network.
        if self.bundled:
            self.bundled.training_steps = 2_000_000
        else:
            self.agent.schedule.steps = 2_000_000
        self.stopwatches: dict[bool, Any] = {}
        self.iterations = self.runner.iteration_factory()
        capacity = gin.query_parameter("%replay_capacity") if self.agent.info.replay_bytes else 0
        for _ in range(math.ceil(capacity / RECORDED_STEPS)):
            self._fill(recorded if name.startswith("atari/") else None)

    def _fill(self, recorded: Path | None) -> None:
        """MinAtar needs no recording: its random play is quick."""
        lanes = itertools.cycle(range(getattr(self.agent, "num_envs", 1)))
        pieces = _pieces(recorded) if recorded else _random_play(self.runner.environment)
        for records, lane in zip(pieces, lanes, strict=False):
            for record in records:
                if self.bundled:
                    self.bundled._store_transition(*record)
                else:
                    self.agent.buffer.replay.add(*record, lane)

    def rate(self, seconds: float, evaluating: bool = False) -> float:
        """Steps a second in the runner's own loop, over whole update periods."""
        from dopamine_gm.training.timing import Stopwatch

        if evaluating not in self.stopwatches:
            # The two phases share their environments, so only one can be under way.
            self.stopwatches = {
                evaluating: Stopwatch(self.iterations, "eval" if evaluating else "train")
            }
        period = (self.bundled or self.agent.schedule).update_period
        return self.stopwatches[evaluating].rate(seconds, period)

    def checkpoint_seconds(self) -> float:
        """Ours for our agents, and Dopamine's own for the bundled ones."""
        from dopamine_gm.runs.history import Episode

        started = time.perf_counter()
        if self.bundled:
            # Dopamine pickles its replay's attributes, and our hook for time-outs cannot be.
            vars(self.bundled._replay).pop("is_valid_transition", None)
            bundle = self.bundled.bundle_and_checkpoint(str(self.runner.folder.path), 0)
            (self.runner.folder.path / "ckpt.0").write_bytes(pickle.dumps(bundle))
        else:
            self.runner.history.add({"train": [Episode(1, 0.0)], "eval": []}, 1, 1, 4, None)
            self.runner.save()
        return time.perf_counter() - started

    def peak_bytes(self) -> int:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else 1024 * peak

    def emulator_bytes(self) -> int:
        return sum(child.memory_info().rss for child in psutil.Process().children())

    def device(self) -> str:
        return self.agent.info.device

    def flops_per_step(self) -> float | None:
        """In the layers' products: one forward pass to act, and a share of an update."""
        if self.bundled:
            return None
        side, layers = self.agent.observation_shape[0], []
        strides = [stride for _, _, stride in self.agent.torso.convolutions]
        for kernel in self.agent.learner.online.kernels:
            side = math.ceil(side / strides.pop(0)) if strides else 1
            layers.append(2 * side**2 * math.prod(kernel.shape))
        # Two forward passes and two backward products, but no gradient in the frames.
        update = self.agent.batch_size * (4 * sum(layers) - layers[0])
        return sum(layers) + update / self.agent.update_period

    def matmul_flops(self) -> float:
        """The best rate of a large product, in the agent's precision."""
        import tensorflow as tf

        size = 2048
        matrix = tf.cast(tf.random.normal([size, size]), self.agent.precision)
        times = []
        for _ in range(10):
            started = time.perf_counter()
            (matrix @ matrix)[0, 0].numpy()
            times.append(time.perf_counter() - started)
        return 2 * size**3 / min(times)
