"""Kills real runs at random moments and damages their checkpoints; no run may be lost or differ.

    python -m benchmarks.faults [--kills 50] [--agent gm_dqn]

Runs are short ones on Asterix with sticky actions. Every other kill is aimed into a save.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dopamine_gm.run_folder import RunFolder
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


def kill_once(folder: Path, name: str, aim_at_save: bool, rng: random.Random) -> str:
    """Starts or resumes the run, kills it, and says what it was doing."""
    started = time.time()
    process = runs.start(folder, name, with_length(ITERATIONS))
    if aim_at_save:
        while process.poll() is None and not saving(folder, started):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.15))
    else:
        # From the moment it takes the folder: loading, recording, training and saving.
        while process.poll() is None and not RunFolder(folder).is_locked():
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 3))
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
        runs.train(alone, name, with_length(ITERATIONS))
        expected = runs.outcome(alone)

        def finishes_the_same() -> bool:
            runs.train(folder, name, with_length(ITERATIONS))
            same = runs.outcome(folder) == expected
            shutil.rmtree(folder)
            return same

        kills: Counter[str] = Counter()
        results = []
        while kills.total() < options.kills:
            moment = kill_once(folder, name, kills.total() % 2 == 1, rng)
            kills.update([moment] if moment != "finished" else [])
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
