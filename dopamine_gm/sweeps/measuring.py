"""Measures one cell of each method for a few seconds, in processes placed as the jobs would be."""

import contextlib
import dataclasses
import json
import math
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import gin
import numpy as np

from dopamine_gm import errors
from dopamine_gm.config import loading, mistakes, roles
from dopamine_gm.runs import checkpoints
from dopamine_gm.runs.manifest import Cell
from dopamine_gm.sweeps import launcher, shrinking

_SECONDS = 4.0
# TensorBoard's events, and each episode in Dopamine's four logs and the checkpoints' manifests.
_BYTES_A_STEP, _BYTES_AN_EPISODE = 1.0, 70


@dataclasses.dataclass
class Measured:
    """What one whole cell takes. Sizes are bytes on disk."""

    seconds: float
    at_peak: float
    at_end: float
    without_replay: float


def measure(
    cells: Sequence[Cell], shares: Sequence[launcher.Share], here: bool
) -> dict[str, Measured]:
    """By label. With more jobs than labels some are measured twice, to load the machine alike."""
    examples = list({cell.label: cell for cell in reversed(cells)}.values())
    found: dict[str, Measured] = {}
    with contextlib.ExitStack() as stack:
        started = []
        for job, share in enumerate(shares):
            part = examples[job % len(examples) :: len(shares)]
            request, answer = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            json.dump({"cells": list(map(vars, part)), "here": here}, request)
            request.seek(0)
            streams = {"stdin": request, "stdout": answer, "stderr": subprocess.STDOUT}
            process = launcher.on_share([sys.executable, "-m", __name__], share, **streams)
            stack.callback(process.kill)
            started.append((process, answer))
        for process, answer in started:
            status, _ = process.wait(), answer.seek(0)
            if status:
                raise errors.RunError(f"Could not time the sweep:\n{answer.read()[-2000:]}")
            last = next(line for line in reversed(answer.readlines()) if line.startswith("{"))
            found |= {label: Measured(**each) for label, each in json.loads(last).items()}
    return found


class _Sample(NamedTuple):
    """What a few seconds of a cell show."""

    rates: dict[str, float]  # steps a second: 'warm-up', 'train' and 'eval'
    start_up: float
    episode_length: float
    stored_step: float  # compressed bytes in the replay
    arrays: dict[str, np.ndarray]  # the rest of a checkpoint


def _sample(runner: Any, shortened: Callable[[], Any]) -> _Sample:
    from dopamine_gm.training.timing import Stopwatch, phase_rates

    with contextlib.closing(runner), contextlib.closing(runner.iteration_factory()) as iterations:
        random_play = Stopwatch(iterations)
        random_play.skip(shrinking.WARM_UP)
        rates = {"warm-up": random_play.rate(_SECONDS / 4)}
    replay = (array for name, array in runner.agent.state().items() if name.startswith("replay/"))
    stored_step = _packed(replay) / random_play.steps

    began, runner = time.perf_counter(), shortened()
    with contextlib.closing(runner), contextlib.closing(runner.iteration_factory()) as iterations:
        rates |= phase_rates(iterations, runner.agent.info, _SECONDS)
    start_up = time.perf_counter() - began - 1.25 * _SECONDS
    arrays = {k: v for k, v in runner.agent.state().items() if not k.startswith("replay/")}
    return _Sample(rates, start_up, random_play.episode_length, stored_step, arrays)


def _measure(cell: Cell, here: bool) -> Measured:
    runner = cell_runner(cell, here)
    sample = _sample(runner, lambda: cell_runner(cell, here, shrinking.for_timing(runner.usage)))
    settings, values, episode = runner.settings, runner.usage.values, sample.episode_length

    count = settings.num_iterations
    steps = count * settings.training_steps
    warm_up = min(steps, runner.agent.info.warm_up)
    evaluation = (values["ResumableRunner.evaluation_episodes"] or 0) * episode
    # A phase plays its last episodes to their ends, unless they run on or are counted.
    finishing = (runner.num_envs == 1) + runner.width("eval") * bool(
        settings.evaluation_steps and not evaluation
    )
    overrun = finishing * episode / 2
    unlearned = count * ((evaluation or settings.evaluation_steps) + overrun) + runner.check_steps
    played = {"warm-up": warm_up, "train": steps - warm_up, "eval": unlearned}
    seconds = sum(played[kind] / rate for kind, rate in sample.rates.items())

    capacity = next(map(values.get, roles.having(roles.Role.CAPACITY, values)), steps)
    weights = _packed(v for k, v in sample.arrays.items() if k.startswith(checkpoints.FOR_ACTING))
    began = time.perf_counter()
    # The best weights are a second copy.
    checkpoint = (
        _packed(sample.arrays.values()) + weights + sample.stored_step * min(steps, capacity)
    )
    saves = count * (time.perf_counter() - began)
    logs = steps * _BYTES_A_STEP + (steps + unlearned) / episode * _BYTES_AN_EPISODE
    # A checkpoint is written beside those kept, and beside any save from inside its iteration.
    saves_inside = seconds / count > 60 * (values["ResumableRunner.save_minutes"] or math.inf)
    most, kept = min(count, checkpoints.KEPT + 1) + saves_inside, min(count, checkpoints.KEPT)
    sizes = (logs + size for size in (most * checkpoint, kept * checkpoint, 2 * weights))
    return Measured(sample.start_up + seconds + saves, *sizes)


def cell_runner(cell: Cell, here: bool, more: Sequence[str] = ()) -> Any:
    """Built as the train command would, or for any device if the cell is not to run `here`."""
    from dopamine_gm.plugin import registration

    bindings = [*cell.gin_bindings, *cell.own_bindings, *more]
    sources = loading.parse(cell.gin_files, bindings)
    if not here and (undone := loading.on_any_device(gin.config_str())):
        loading.parse(cell.gin_files, bindings + undone)
    with mistakes.located(sources):
        # Building writes nothing, so the folder need not exist.
        return registration.create_own_runner(".unused", check_memory=False)


def failure(cell: Cell, error: Exception) -> str:
    """Call it while `error` is being handled."""
    explains_itself = isinstance(error, errors.Error)
    said = f" {errors.message(error)}" if explains_itself else f"\n{traceback.format_exc()}"
    return f"{cell.label} on {cell.game}:{said}"


def _packed(arrays: Iterable[np.ndarray]) -> int:
    return sum(len(piece) for array in arrays for piece in checkpoints.packed(array))


def _main() -> None:
    request, found = json.load(sys.stdin), {}
    for cell in (Cell(**each) for each in request["cells"]):
        try:
            found[cell.label] = vars(_measure(cell, request["here"]))
        except Exception as error:
            sys.exit(failure(cell, error))
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    _main()
