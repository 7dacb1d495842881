"""One agent on real Asterix with a full replay, in a process of its own, timed on request.

It imports by the released paths, so that it can time any release's code.
"""

import contextlib
import math
import multiprocessing
import os
import pickle
import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

RECORDED_STEPS = 100_000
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


def _record(path: Path) -> None:
    from dopamine_gm.plugin.environments import AtariEnvironment

    environment, rng = AtariEnvironment("Asterix"), np.random.default_rng(0)
    frame = environment.reset()
    with path.open("wb") as file:
        for action in rng.integers(environment.action_space.n, size=RECORDED_STEPS):
            following, reward, end, _ = environment.step(action)
            file.write(np.array((frame, action, np.sign(reward), end), _RECORD).tobytes())
            frame = environment.reset() if end else following


class Worker:
    """The parent's handle: `ask` calls a method of `Subject` and waits for its result."""

    def __init__(
        self, recorded: Path, agent: str, bindings: Sequence[str] = (), tree: str = "."
    ) -> None:
        """`tree` is the checkout whose code is timed."""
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
        subject = Subject(folder, recorded, agent, bindings)
        while request := pipe.recv():
            pipe.send(getattr(subject, request[0])(*request[1]))


class _Enough(Exception):
    """Ends a timed stretch."""


class Subject:
    def __init__(self, folder: str, recorded: Path, agent: str, bindings: Sequence[str]) -> None:
        import gin
        import tensorflow as tf

        gin.parse_config_files_and_bindings([f"gin_configs/atari/{agent}.gin"], bindings)
        from dopamine_gm.plugin.runner import ResumableRunner

        self.runner = ResumableRunner(folder)
        self.agent = self.runner.agent
        self.agent.summary_writer = tf.summary.create_file_writer(folder)
        self.bundled = getattr(self.agent, "agent", None)
        # Past the decay of epsilon, so that 99% of actions need the network.
        (self.bundled or self.agent).training_steps = 2_000_000
        for _ in range(gin.query_parameter("%replay_capacity") // RECORDED_STEPS):
            self._fill(recorded)

    def _fill(self, recorded: Path) -> None:
        # Read piece by piece, so that the file adds nothing to the peak memory.
        with recorded.open("rb") as file:
            while len(records := np.fromfile(file, _RECORD, 1000)):
                for record in records:
                    if self.bundled:
                        self.bundled._store_transition(*record)
                    else:
                        self.agent.replay.add(*record)

    def rate(self, seconds: float, evaluating: bool = False) -> float:
        """Steps a second in the runner's own episode loop, over whole update periods."""
        from dopamine_gm.plugin import episodes

        self.agent.eval_mode = evaluating
        times: list[float] = []

        def after_step() -> None:
            times.append(time.perf_counter())
            if len(times) % self.agent.update_period == 1 and times[-1] - times[0] > seconds:
                raise _Enough

        with contextlib.suppress(_Enough):
            while True:
                episodes.play(self.agent, self.runner.environment, self.runner.settings, after_step)
        self.agent.end_episode(0.0, True)
        return (len(times) - 1) / (times[-1] - times[0])

    def checkpoint_seconds(self) -> float:
        """Ours for our agents, and Dopamine's own for the bundled ones."""
        from dopamine_gm.plugin.episodes import Episode

        started = time.perf_counter()
        if self.bundled:
            bundle = self.bundled.bundle_and_checkpoint(str(self.runner.folder.path), 0)
            (self.runner.folder.path / "ckpt.0").write_bytes(pickle.dumps(bundle))
        else:
            self.runner.history.add({"train": [Episode(1, 0.0)], "eval": []}, 1, 1, 4, None)
            self.runner.save()
        return time.perf_counter() - started

    def peak_bytes(self) -> int:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else 1024 * peak

    def device(self) -> str:
        return self.agent.device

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
