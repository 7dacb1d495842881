"""Kills and stops real runs, and damages their checkpoints; no run may be lost or differ.

    python -m benchmarks.faults [--faults 48] [--agent gm_dqn_fast] [--num_envs 4]

Runs are short ones on Asterix with sticky actions. The faults take turns: a kill at a random
moment, a kill aimed into a save, and a SIGTERM aimed into each phase.
"""

import argparse
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

from dopamine_gm.runs.folder import RunFolder
from tests import runs

ITERATIONS = 6
BINDINGS = [*runs.TINY, "sticky_actions = True"]
BINDINGS += ["Runner.training_steps = 200", "Runner.evaluation_steps = 600"]
FAST = ["gm_dqn_fast", "mmdqn_fast"]
# With 4 environments, each episode outlasts an iteration, and rollouts straddle its end.
ROLLOUTS = ["Rollouts.steps = 48", "Runner.max_steps_per_episode = 70"]
ROLLOUTS += ["ResumableRunner.evaluation_episodes = None"]
OFTEN = "ResumableRunner.save_minutes = 0.004"
AIMS = ("anywhere", "save", "train", "eval")


def saving(folder: Path, since: float) -> bool:
    """Whether a checkpoint begun after `since` is still unfinished."""
    try:
        return any(path.stat().st_mtime > since for path in folder.glob("checkpoints/.*.partial"))
    except FileNotFoundError:
        return False


def phase_saved(folder: Path, since: float) -> str | None:
    """The phase of a save inside an iteration, if there has been one after `since`."""
    path = RunFolder(folder).under_way
    try:
        with zipfile.ZipFile(path) as archive:
            facts = json.loads(archive.read("manifest.json"))["under_way"]
        return None if path.stat().st_mtime < since else "eval" if facts["episodes"] else "train"
    except FileNotFoundError:
        return None


class Trial:
    """One run's command."""

    def __init__(self, folder: Path, name: str, bindings: list[str]) -> None:
        self.folder, self._name = folder, name
        self._bindings = [*bindings, f"Runner.num_iterations = {ITERATIONS}"]

    def start(self) -> subprocess.Popen:
        """Starts or resumes the run, and returns once it has taken the folder."""
        process = runs.start(self.folder, self._name, self._bindings, fresh=True)
        while process.poll() is None and not RunFolder(self.folder).is_locked():
            time.sleep(0.01)
        return process

    def disturb(self, aim: str, within: float, rng: random.Random) -> str | None:
        """Says what befell the run, or None if it finished first."""
        folder, started, process = self.folder, time.time(), self.start()

        def is_reached() -> bool:
            return saving(folder, started) if aim == "save" else phase_saved(folder, started) == aim

        while aim != "anywhere" and process.poll() is None and not is_reached():
            time.sleep(0.002)
        # With no replay to write, a save is over in a few hundredths of a second.
        time.sleep(rng.uniform(0, {"anywhere": within, "save": 0.005}.get(aim, 0.15)))
        ended, is_killed = process.poll(), aim in AIMS[:2]
        (process.kill if is_killed else process.terminate)()
        output, _ = process.communicate()
        if ended or "did not repeat" in output:
            sys.exit(f"A run could not resume:\n{output}")
        if ended == 0:
            return None
        if is_killed:
            return "killed in a save" if saving(folder, started) else "killed elsewhere"
        return f"stopped in {phase_saved(folder, started) or 'neither phase'}"

    def finish(self) -> dict:
        """Gives its outcome, and deletes it."""
        runs.train(self.folder, self._name, self._bindings)
        outcome = runs.outcome(self.folder)
        shutil.rmtree(self.folder)
        return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", "--kills", type=int, default=48)
    parser.add_argument("--agent", choices=[*runs.AGENTS, *FAST], default="gm_dqn")
    parser.add_argument("--num_envs", type=int, default=1)
    options = parser.parse_args()
    name, rng = f"atari/{options.agent}", random.Random(0)
    bindings = [*BINDINGS, f"ResumableRunner.num_envs = {options.num_envs}"]
    bindings += ROLLOUTS if options.agent in FAST else []

    with tempfile.TemporaryDirectory() as scratch:
        alone = Trial(Path(scratch, "alone"), name, bindings)
        process, began = alone.start(), time.monotonic()
        process.communicate()
        # Kills then fall in loading and in every iteration, and each run takes several.
        within = 0.6 * (time.monotonic() - began)
        expected, trial = alone.finish(), Trial(Path(scratch, "faulty"), name, [*bindings, OFTEN])

        faults: Counter[str] = Counter()
        results, aims = [], itertools.cycle(AIMS)
        while faults.total() < options.faults:
            if fault := trial.disturb(next(aims), within, rng):
                faults[fault] += 1
                print(f"{fault}, with {len(RunFolder(trial.folder).read_scores())} scores saved")
            if not fault or faults.total() == options.faults:
                results.append(trial.finish() == expected)
        print(f"{dict(faults)}: {sum(results)} of {len(results)} runs identical")

        # Two checkpoints, and a save inside the iteration after them.
        part_way = Trial(Path(scratch, "part_way"), name, [*bindings, OFTEN])
        runs.train(part_way.folder, name, [*bindings, f"Runner.num_iterations = {ITERATIONS - 1}"])
        part_way.disturb("train", within, rng)
        for file in sorted(path.name for path in (part_way.folder / "checkpoints").iterdir()):
            for damage in ("truncated", "deleted"):
                path = shutil.copytree(part_way.folder, trial.folder) / "checkpoints" / file
                content = path.read_bytes()
                path.unlink()
                if damage == "truncated":
                    path.write_bytes(content[: rng.randrange(len(content))])
                results.append(trial.finish() == expected)
                print(f"{file} {damage}: {'identical' if results[-1] else 'DIFFERS'}")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
