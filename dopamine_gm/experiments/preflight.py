"""Checks a sweep's cells before any starts, by building each method as the train command would.

The check runs in a process of its own, so that the sweep holds neither TensorFlow nor a GPU.
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin

from dopamine_gm import errors
from dopamine_gm.experiments.grid import Cell
from dopamine_gm.run_folder import RunFolder

# Python, TensorFlow and the networks, beside the replay.
_PROCESS_BYTES = 1_200_000_000


def check(cells: Sequence[Cell], base_dir: Path, local_jobs: int) -> None:
    """Raises ConfigError, or fills in `num_iterations`. `local_jobs` is 0 for another machine."""
    request = {"cells": list(map(vars, cells)), "base_dir": str(base_dir), "local_jobs": local_jobs}
    process = subprocess.run(
        [sys.executable, "-m", __name__], input=json.dumps(request), capture_output=True, text=True
    )
    if process.returncode:
        raise errors.RunError(f"Could not check the sweep:\n{process.stderr[-2000:]}")
    answer = json.loads(process.stdout.splitlines()[-1])
    if "error" in answer:
        raise errors.ConfigError(f"{answer['error']}\nNothing was started.")
    for cell in cells:
        cell.num_iterations = answer["num_iterations"][cell.method]


def _inspect(cells: list[Cell], base_dir: Path, local_jobs: int) -> dict[str, Any]:
    from dopamine_gm.plugin import configuration, factory, memory, registration

    lengths, replays, games_checked = {}, [], set()
    for method, group in itertools.groupby(
        sorted(cells, key=lambda c: c.method), lambda c: c.method
    ):
        runner = None
        for cell in group:
            folder = RunFolder(base_dir / cell.folder)
            try:
                if runner is None:
                    gin.clear_config()
                    bindings = cell.gin_bindings + cell.own_bindings
                    if not local_jobs:
                        bindings += [
                            f"{kind.__name__}.tf_device = None" for kind in factory.AGENTS.values()
                        ]
                    gin.parse_config_files_and_bindings(
                        cell.gin_files, bindings, finalize_config=False
                    )
                    # Building writes nothing, so the folder need not exist.
                    runner = registration.create_own_runner(
                        str(base_dir / ".unused"), check_memory=False
                    )
                    if (runner.seed, gin.get_bindings(type(runner.environment)).get("game")) != (
                        cell.seed,
                        cell.game,
                    ):
                        raise errors.ConfigError(
                            "Its gin files must use the macros %game and %seed."
                        )
                gin.parse_config(cell.own_bindings)
                if (type(runner.environment), cell.game) not in games_checked:
                    games_checked.add((type(runner.environment), cell.game))
                    factory.create_environment(runner.settings)
                if folder.config.exists() and folder.read_scores():
                    configuration.check_unchanged(folder.config.read_text("utf-8"), folder.path)
            # Gin reports a bad file with built-in errors of many kinds.
            except Exception as error:
                return {"error": f"{method} on {cell.game}: {errors.message(error)}"}
        assert runner is not None
        lengths[method] = runner.settings.num_iterations
        replays.append(runner.agent.replay_bytes)

    jobs = min(local_jobs, len(cells))
    needed, free = jobs * (max(replays) + _PROCESS_BYTES) - _PROCESS_BYTES, memory.available()
    if needed > free:
        return {
            "error": f"{jobs} jobs at once need {needed / 1e9:.1f} GB, but only "
            f"{free / 1e9:.1f} GB of memory is available. Lower --jobs or replay_capacity."
        }
    return {"num_iterations": lengths}


def _main() -> None:
    request = json.load(sys.stdin)
    cells = [Cell(**cell) for cell in request["cells"]]
    print("\n" + json.dumps(_inspect(cells, Path(request["base_dir"]), request["local_jobs"])))


if __name__ == "__main__":
    _main()
