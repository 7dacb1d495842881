"""Kills real runs at random moments and damages their checkpoints; no run may be lost or differ.

    python -m benchmarks.faults [--kills 50] [--agent gm_dqn]

Runs are short ones on Asterix with sticky actions. Every other kill is aimed into a save.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dopamine_gm.runs.folder import RunFolder
from tests import runs

ITERATIONS = 6
BINDINGS = [*runs.TINY, "sticky_actions = True"]


def with_length(iterations: int) -> list[str]:
    return [*BINDINGS, f"Runner.num_iterations = {iterations}"]


def saving(folder: Path, since: float) -> bool:
    """Whether a checkpoint begun after `since` is still unfinished."""
    try:
        return any(path.stat().st_mtime > since for path in folder.glob("checkpoints/.*.partial"))
    except FileNotFoundError:
        return False


def start(folder: Path, name: str) -> subprocess.Popen:
    """Starts or resumes the run, and returns once it has taken the folder."""
    process = runs.start(folder, name, with_length(ITERATIONS), fresh=True)
    while process.poll() is None and not RunFolder(folder).is_locked():
        time.sleep(0.01)
    return process


def kill_once(folder: Path, name: str, within: float | None, rng: random.Random) -> str:
    """Kills the run `within` so many seconds, or else in a save, and says what it was doing."""
    started = time.time()
    process = start(folder, name)
    if within is None:
        while process.poll() is None and not saving(folder, started):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.15))
    else:
        time.sleep(rng.uniform(0, within))
    ended = process.poll()
    process.kill()
    output, _ = process.communicate()
    if ended:
        sys.exit(f"A run could not resume:\n{output}")
    return "finished" if ended == 0 else "in a save" if saving(folder, started) else "elsewhere"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--agent", choices=runs.AGENTS, default="gm_dqn")
    options = parser.parse_args()
    name, rng = f"atari/{options.agent}", random.Random(0)

    with tempfile.TemporaryDirectory() as scratch:
        alone, folder = Path(scratch, "alone"), Path(scratch, "faulty")
        process, began = start(alone, name), time.monotonic()
        process.communicate()
        # Kills then fall in loading and in every iteration, and each run takes several.
        within = 0.6 * (time.monotonic() - began)
        expected = runs.outcome(alone)

        def finishes_the_same() -> bool:
            runs.train(folder, name, with_length(ITERATIONS))
            same = runs.outcome(folder) == expected
            shutil.rmtree(folder)
            return same

        kills: Counter[str] = Counter()
        results = []
        while kills.total() < options.kills:
            moment = kill_once(folder, name, None if kills.total() % 2 else within, rng)
            if moment != "finished":
                kills[moment] += 1
                print(f"killed {moment}, with {len(RunFolder(folder).read_scores())} scores saved")
            if moment == "finished" or kills.total() == options.kills:
                results.append(finishes_the_same())
        print(
            f"{kills.total()} kills {dict(kills)}: {sum(results)} of {len(results)} runs identical"
        )

        runs.train(part_way := Path(scratch, "part_way"), name, with_length(ITERATIONS - 1))
        for file in sorted(path.name for path in (part_way / "checkpoints").iterdir()):
            for damage in ("truncated", "deleted"):
                path = shutil.copytree(part_way, folder) / "checkpoints" / file
                content = path.read_bytes()
                path.unlink()
                if damage == "truncated":
                    path.write_bytes(content[: rng.randrange(len(content))])
                results.append(finishes_the_same())
                print(f"{file} {damage}: {'identical' if results[-1] else 'DIFFERS'}")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
