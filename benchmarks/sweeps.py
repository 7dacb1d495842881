"""Sweeps: what small cells spend on starting, and how near a dry run comes to the real cost.

python -m benchmarks.sweeps start
python -m benchmarks.sweeps cost SWEEP.gin BASE_DIR [SWEEP OPTIONS ...]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.widths import RELEASE
from benchmarks.worker import checkout

_SMALL = [
    "Sweep.methods = {'GM-DQN': 'gin_configs/cartpole/gm_dqn.gin'}",
    "Sweep.seeds = [0, 1, 2, 3, 4, 5, 6, 7]",
    "Sweep.gin_bindings = ['Runner.num_iterations = 1']",
]


def sweep(file: str, base_dir: str, *options: str, tree: str = ".") -> tuple[str, float]:
    command = [sys.executable, "-m", "dopamine_gm", "sweep", file, "--base_dir", base_dir, *options]
    started = time.perf_counter()
    return subprocess.check_output(command, cwd=tree, text=True), time.perf_counter() - started


def start() -> None:
    options = ["--jobs=2", *(f"--gin_bindings={binding}" for binding in _SMALL)]
    with checkout(RELEASE) as release, tempfile.TemporaryDirectory() as folder:
        ours, theirs = (
            sweep("gin_configs/sweeps/demo.gin", f"{folder}/{index}", *options, tree=tree)[1]
            for index, tree in enumerate((".", release))
        )
    print(
        f"8 cells of 2,000 steps: {ours:.0f} s, {ours / theirs:.2f} of {RELEASE}'s {theirs:.0f} s"
    )


def cost(file: str, base_dir: str, *options: str) -> None:
    """The real disk is what remains. The estimate also counts each job's save under way."""
    plan, _ = sweep(file, base_dir, *options, "--dry-run")
    print(plan[plan.index("For one whole cell") :], flush=True)
    (estimate,) = re.findall(r"about (\S+) hours, and (\S+) GB", plan)
    _, seconds = sweep(file, base_dir, *options)
    size = sum(path.stat().st_size for path in Path(base_dir).rglob("*") if path.is_file())
    for unit, said, real in zip(
        ("hours", "GB"), estimate, (seconds / 3600, size / 1e9), strict=True
    ):
        print(
            f"{real:.3g} {unit}; the estimate was {float(said.replace(',', '')) / real:.2f} of that"
        )


if __name__ == "__main__":
    {"start": start, "cost": cost}[sys.argv[1]](*sys.argv[2:])
