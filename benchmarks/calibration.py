"""How well each method of a sweep predicts its returns, over its seeds.

    python -m benchmarks.calibration BASE_DIR [--episodes 128] [--without-clock]

Each finished run is calibrated as by `dopamine-gm evaluate --calibration`. A figure is the mean
over seeds, with the margin of a 95% t interval. --without-clock ignores any forecast's clock,
and plays the same episodes.
"""

import argparse
import collections
import dataclasses
from pathlib import Path

import numpy as np

import dopamine_gm
from dopamine_gm.output import text_table
from dopamine_gm.reports import intervals
from dopamine_gm.sweeps import status

COLUMNS = {
    "50% interval holds": ".1%",
    "90% interval holds": ".1%",
    "in the latest third": ".1%",
    "bias": ".2f",
}


def calibration(run: Path, episodes: int, uses_clock: bool) -> list[float]:
    from dopamine_gm.trained import evaluation

    policy = dopamine_gm.load_policy(run)
    policy.info = dataclasses.replace(policy.info, has_clock=policy.info.has_clock and uses_clock)
    found = evaluation.evaluate(policy, episodes, calibrate=True)["calibration"]
    *_, latest = found["by_time"].values()
    return [found["coverage_50"], found["coverage_90"], latest["coverage_90"], found["bias"]]


def over_seeds(figures: np.ndarray, form: str) -> str:
    mean, _, high = intervals.mean([figures])
    return f"{mean:{form}} ± {high - mean:{form}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_dir", type=Path)
    parser.add_argument("--episodes", type=int, default=128)
    parser.add_argument("--without-clock", action="store_true")
    options = parser.parse_args()
    found = collections.defaultdict(list)
    for run in status.of_folder(options.base_dir):
        if run.state == "finished":
            figures = calibration(
                options.base_dir / run.cell.folder, options.episodes, not options.without_clock
            )
            found[run.cell.method, run.cell.game].append(figures)
    rows = [
        [*names, len(runs), *map(over_seeds, np.transpose(runs), COLUMNS.values())]
        for names, runs in found.items()
    ]
    print(text_table.render([["method", "game", "seeds", *COLUMNS], *rows]))


if __name__ == "__main__":
    main()
