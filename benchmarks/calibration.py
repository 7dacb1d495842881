"""How well each method of a sweep predicts its returns, over its seeds.

    python -m benchmarks.calibration BASE_DIR [--episodes 128]

Each finished run is calibrated as by `dopamine-gm evaluate --calibration`. A figure is the mean
over seeds, with the margin of a 95% t interval.
"""

import argparse
import collections
from pathlib import Path

import numpy as np

import dopamine_gm
from dopamine_gm.output import text_table
from dopamine_gm.reports import intervals
from dopamine_gm.sweeps import status

COLUMNS = {
    "coverage_50": ("50% interval holds", ".1%"),
    "coverage_90": ("90% interval holds", ".1%"),
    "bias": ("bias", ".2f"),
}


def calibration(run: Path, episodes: int) -> list[float]:
    from dopamine_gm.trained import evaluation

    found = evaluation.evaluate(dopamine_gm.load_policy(run), episodes, calibrate=True)
    return [found["calibration"][name] for name in COLUMNS]


def over_seeds(figures: np.ndarray, form: str) -> str:
    mean, _, high = intervals.mean([figures])
    return f"{mean:{form}} ± {high - mean:{form}}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_dir", type=Path)
    parser.add_argument("--episodes", type=int, default=128)
    options = parser.parse_args()
    found = collections.defaultdict(list)
    for run in status.of_folder(options.base_dir):
        if run.state == "finished":
            figures = calibration(options.base_dir / run.cell.folder, options.episodes)
            found[run.cell.method, run.cell.game].append(figures)
    titles, forms = zip(*COLUMNS.values(), strict=True)
    rows = [
        [*names, len(runs), *map(over_seeds, np.transpose(runs), forms)]
        for names, runs in found.items()
    ]
    print(text_table.render([["method", "game", "seeds", *titles], *rows]))


if __name__ == "__main__":
    main()
