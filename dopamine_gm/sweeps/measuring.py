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
from collections.abc import Iterable, Sequence
from typing import Any

import gin
import numpy as np

from dopamine_gm import errors
from dopamine_gm.config import loading, mistakes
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


def _measure(cell: Cell, here: bool) -> Measured:
    from dopamine_gm.training.timing import Stopwatch

    runner = cell_runner(cell, here)
    settings, info, values = runner.settings, runner.agent.info, runner.usage.values
    with contextlib.closing(runner.stage()) as stage:
        random_play = Stopwatch(stage)
        warm_up_rate = random_play.rate(_SECONDS / 4)
    episode = random_play.episode_length
    replay = [array for name, array in runner.agent.state().items() if name.startswith("replay/")]
    replay_share = _packed(replay) / max(sum(array.nbytes for array in replay), 1)

    began, rates = time.perf_counter(), {}
    runner = cell_runner(cell, here, shrinking.for_timing(runner.usage))
    width = values["ResumableRunner.num_envs"]
    with contextlib.closing(runner.stage()) as stage:
        for phase, seconds in (("train", _SECONDS), ("eval", _SECONDS / 4)):
            stopwatch = Stopwatch(stage, phase)
            stopwatch.skip(shrinking.WARM_UP + 32 * width)
            rates[phase] = stopwatch.rate(seconds, period=4)
    start_up = time.perf_counter() - began - 1.25 * _SECONDS

    count = settings.num_iterations
    steps = count * settings.training_steps
    warm_up = min(steps, info.warm_up)
    evaluation = (values["ResumableRunner.evaluation_episodes"] or 0) * episode
    # A phase plays its last episodes to their ends.
    unlearned = count * ((evaluation or settings.evaluation_steps) + width * episode / 2)
    seconds = (
        warm_up / warm_up_rate + (steps - warm_up) / rates["train"] + unlearned / rates["eval"]
    )

    state = {k: v for k, v in runner.agent.state().items() if not k.startswith("replay/")}
    weights = 2 * _packed(
        v for k, v in state.items() if k.startswith(checkpoints.FOR_ACTING)
    )  # latest and best
    capacity = next((v for k, v in values.items() if k.endswith(".replay_capacity")), steps)
    stored = replay_share * info.replay_bytes * min(1, steps / capacity)
    began = time.perf_counter()
    checkpoint = _packed(state.values()) + weights / 2 + stored
    saves = count * (time.perf_counter() - began)
    logs = steps * _BYTES_A_STEP + (steps + unlearned) / episode * _BYTES_AN_EPISODE
    # A checkpoint is written beside those kept, and beside any save from inside its iteration.
    saves_inside = seconds / count > 60 * (values["ResumableRunner.save_minutes"] or math.inf)
    most, kept = min(count, checkpoints.KEPT + 1) + saves_inside, min(count, checkpoints.KEPT)
    sizes = (logs + size for size in (most * checkpoint, kept * checkpoint, weights))
    return Measured(start_up + seconds + saves, *sizes)


def cell_runner(cell: Cell, here: bool, more: Sequence[str] = ()) -> Any:
    """Built as the train command would, or for any device if the cell is not to run `here`."""
    from dopamine_gm.plugin import registration

    sources = loading.parse(cell.gin_files, [*cell.gin_bindings, *cell.own_bindings, *more])
    if not here:
        gin.parse_config(loading.on_any_device(gin.config_str()))
    with mistakes.located(sources):
        # Building writes nothing, so the folder need not exist.
        return registration.create_own_runner(".unused", check_memory=False)


def _packed(arrays: Iterable[np.ndarray]) -> int:
    return sum(len(piece) for array in arrays for piece in checkpoints.packed(array))


def _main() -> None:
    request, found = json.load(sys.stdin), {}
    for cell in (Cell(**each) for each in request["cells"]):
        try:
            found[cell.label] = vars(_measure(cell, request["here"]))
        except Exception as error:
            said = (
                errors.message(error) if isinstance(error, errors.Error) else traceback.format_exc()
            )
            sys.exit(f"{cell.label} on {cell.game}: {said}")
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    _main()
