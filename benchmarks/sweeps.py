"""How near a sweep's dry run comes to its real cost.

python -m benchmarks.sweeps SWEEP.gin BASE_DIR [SWEEP OPTIONS ...]
"""

import re
import subprocess
import sys
import time
from pathlib import Path


def sweep(file: str, base_dir: str, *options: str) -> tuple[str, float]:
    command = [sys.executable, "-m", "dopamine_gm", "sweep", file, "--base_dir", base_dir, *options]
    started = time.perf_counter()
    return subprocess.check_output(command, text=True), time.perf_counter() - started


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
    cost(*sys.argv[1:])
