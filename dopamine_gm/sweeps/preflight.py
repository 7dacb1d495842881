"""Checks a sweep's cells before any starts, by building each method as the train command would.

The check runs in a process of its own, so that the sweep holds neither TensorFlow nor a GPU.
"""

import collections
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin

from dopamine_gm import errors
from dopamine_gm.config import loading, mistakes, statements
from dopamine_gm.machine import memory, nvidia
from dopamine_gm.output import console
from dopamine_gm.runs import checkpoints, identity, record
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.manifest import Cell
from dopamine_gm.sweeps import measuring, shrinking
from dopamine_gm.training.bindings import RunnerBindings

# Python, TensorFlow and the networks, beside the replay.
_PROCESS_BYTES = 1_200_000_000


@dataclasses.dataclass
class Needs:
    """What building a method tells of each of its cells. Sizes are bytes."""

    num_iterations: int
    device: str
    memory: int
    uncompressed: int  # a checkpoint's arrays
    smoke_bindings: list[str]


def check(cells: Sequence[Cell], base_dir: Path, local_jobs: int) -> dict[str, Needs]:
    """Raises ConfigError, or fills in `num_iterations`. `local_jobs` is 0 for another machine.

    If a method's gin files have changed since an earlier release began it, its cells are given a
    started cell's own `config.gin` in their place.
    """
    answer = _ask(cells, base_dir, local_jobs)
    while (label := answer.get("changed")) and (config := _earlier_config(label, cells, base_dir)):
        console.warn(
            f"The gin files of {label} have changed since an earlier release began it. "
            f"All its cells go on with the settings in {config}."
        )
        for cell in cells:
            cell.gin_files = [config] if cell.label == label else cell.gin_files
        answer = _ask(cells, base_dir, local_jobs)
    return _take(answer, cells)


def _earlier_config(label: str, cells: Sequence[Cell], base_dir: Path) -> str | None:
    for cell in cells:
        folder = RunFolder(base_dir / cell.folder)
        if cell.label == label and record.was_begun_by_another_release(folder):
            return None if cell.gin_files == [str(folder.config)] else str(folder.config)
    return None


def _ask(cells: Sequence[Cell], base_dir: Path, local_jobs: int) -> dict[str, Any]:
    request = {"cells": list(map(vars, cells)), "base_dir": str(base_dir), "local_jobs": local_jobs}
    demand = {nvidia.DEVICE_VARIABLE: "gpu"} if local_jobs and nvidia.given_gpus() else {}
    process = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps(request),
        capture_output=True,
        text=True,
        env=os.environ | demand,
    )
    if process.returncode:
        raise errors.RunError(f"Could not check the sweep:\n{process.stderr[-2000:]}")
    return json.loads(process.stdout.splitlines()[-1])


def _take(answer: dict[str, Any], cells: Sequence[Cell]) -> dict[str, Needs]:
    if "error" in answer:
        raise errors.ConfigError(f"{answer['error']}\nNothing was started.")
    for warning in answer.get("warnings", ()):
        console.warn(warning)
    needs = {label: Needs(**each) for label, each in answer["needs"].items()}
    for cell in cells:
        cell.num_iterations = needs[cell.label].num_iterations
    return needs


class _Method:
    """One method, built once, against which each of its cells is checked."""

    def __init__(self, cells: Sequence[Cell], base_dir: Path, here: bool) -> None:
        self._base_dir, first = base_dir, cells[0]
        sources = statements.Sources(first.gin_files, first.gin_bindings + first.own_bindings)
        self.runner = measuring.cell_runner(first, here)
        game = gin.get_bindings(type(self.runner.environment)).get("game")
        if (self.runner.seed, game) != (first.seed, first.game):
            raise errors.ConfigError("Its gin files must use the macros %game and %seed.")
        started = (record.stored_config(RunFolder(base_dir / cell.folder)) for cell in cells)
        accepted = statements.values(next(filter(None, started), ""))
        self.idle = mistakes.without_effect(sources, self.runner.usage, accepted)
        self.runner.close()
        if learner := getattr(self.runner.agent, "learner", None):
            learner.trace()
        self.other_budgets: set[str] = set()
        self._checked: set[str] = set()

    def needs(self) -> Needs:
        runner, info = self.runner, self.runner.agent.info
        arrays = 0
        with contextlib.suppress(MemoryError):  # A replay may be meant for a larger machine.
            arrays = sum(array.nbytes for array in runner.agent.state().values())
        return Needs(
            runner.settings.num_iterations,
            info.device,
            info.replay_bytes + _PROCESS_BYTES,
            info.replay_bytes + 2 * arrays,
            shrinking.for_smoke(runner.usage),
        )

    def check_game(self, cell: Cell) -> None:
        from dopamine_gm.training import factory, rehearsal

        loading.parse(cell.gin_files, cell.gin_bindings + cell.own_bindings)
        with contextlib.closing(
            factory.create_environment(RunnerBindings.from_gin())
        ) as environment:
            if not RunFolder(self._base_dir / cell.folder).has_checkpoint():
                rehearsal.rehearse(environment)
                environment.check_trainable()

    def check_stored(self, cell: Cell) -> None:
        folder = RunFolder(self._base_dir / cell.folder)
        if not (stored := record.stored_config(folder)):
            return
        count, saved = self.runner.settings.num_iterations, checkpoints.listing(folder.checkpoints)
        # A cell that has dropped its replay has just one.
        is_suspect = len(saved) == 1 and max(saved) + 1 < count
        if is_suspect and (only := checkpoints.open_newest(folder.checkpoints, console.warn, ())):
            with only:
                checkpoints.check_extendable(only.manifest, count, folder.path)
        # Most cells differ only in these two lines, and parsing each would take minutes.
        shared = stored
        for binding in cell.own_bindings:
            shared = shared.replace(f"\n{binding}\n", "\n")
        if shared in self._checked:
            return
        implied = record.implied_bindings(folder)
        now = self.runner.usage.under(cell.own_bindings + implied)
        identity.check_unchanged("\n".join([stored, *implied]), folder.path, now)
        budget = record.budget_in(statements.expanded(statements.values(stored), {}))
        if budget != record.budget_in(now.values):
            self.other_budgets.add(record.describe(budget))
        self._checked.add(shared)


def _inspect(cells: list[Cell], base_dir: Path, local_jobs: int) -> dict[str, Any]:
    by_method = collections.defaultdict(list)
    for cell in cells:
        by_method[cell.label].append(cell)
    needs, idle, warnings, games_checked = {}, {}, [], set()
    for name, group in by_method.items():
        cell = group[0]
        try:
            method = _Method(group, base_dir, here=local_jobs > 0)
            for cell in group:
                if (game := (type(method.runner.environment), cell.game)) not in games_checked:
                    games_checked.add(game)
                    method.check_game(cell)
                method.check_stored(cell)
            needs[name], idle[name] = method.needs(), method.idle
        except identity.OtherSettings as error:
            return {"error": measuring.failure(cell, error), "changed": name}
        except Exception as error:
            return {"error": measuring.failure(cell, error)}
        warnings += [
            f"Cells of {name} have run with {budget}. Only further iterations take the new lengths."
            for budget in sorted(method.other_budgets)
        ]
    if never := _idle_wherever_bound(idle, {name: group[0] for name, group in by_method.items()}):
        warnings.append(console.idle_warning(never))

    jobs = min(local_jobs, len(cells))
    needed = jobs * max(each.memory for each in needs.values()) - _PROCESS_BYTES
    if needed > (free := memory.available()):
        return {
            "error": f"{jobs} jobs at once need {needed / 1e9:.1f} GB, but only "
            f"{free / 1e9:.1f} GB of memory is available. Lower --jobs or replay_capacity."
        }
    return {"needs": {name: vars(each) for name, each in needs.items()}, "warnings": warnings}


def _idle_wherever_bound(idle: dict[str, list[str]], examples: dict[str, Cell]) -> list[str]:
    """A binding that all methods share need serve only one of them."""
    shared = set.intersection(*(set(cell.gin_bindings) for cell in examples.values()))
    return [
        line
        for line in dict.fromkeys(line for lines in idle.values() for line in lines)
        if all(line in lines for lines in idle.values())
        or not any(f'"{binding.strip()}"' in line for binding in shared)
    ]


def _main() -> None:
    request = json.load(sys.stdin)
    cells = [Cell(**cell) for cell in request["cells"]]
    print("\n" + json.dumps(_inspect(cells, Path(request["base_dir"]), request["local_jobs"])))


if __name__ == "__main__":
    _main()
