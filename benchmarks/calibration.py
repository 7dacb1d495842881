"""What each method of a sweep scores, and how well it predicts its returns, over its seeds.

    python -m benchmarks.calibration [BASE_DIR ...] [--csv FILE] [--episodes 128] [--without-clock]

Each finished run is calibrated as by `dopamine-gm evaluate --calibration`. A figure is the mean
over seeds, with the margin of a 95% t interval. --csv keeps a row for each run in that file, and
a run that has one is not played again. --without-clock ignores any forecast's clock, and plays
the same episodes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import dopamine_gm
from dopamine_gm.output import text_table
from dopamine_gm.reports import intervals
from dopamine_gm.sweeps import status

RUN = ["method", "game", "steps", "seed"]
# Each figure's column in the file, with its heading and its format in the table.
FIGURES = {
    "minutes": ("minutes", ".1f"),
    "score": ("score", ".1f"),
    "coverage_50": ("50% interval holds", ".1%"),
    "coverage_90": ("90% interval holds", ".1%"),
    "late_coverage_90": ("in the latest third", ".1%"),
    "bias": ("bias", ".2f"),
}


def calibration(run: Path, episodes: int, uses_clock: bool) -> list[float]:
    from dopamine_gm.trained import evaluation

    policy = dopamine_gm.load_policy(run)
    policy.predictor.has_clock &= uses_clock
    result = evaluation.evaluate(policy, episodes, calibrate=True)
    found = result["calibration"]
    *_, latest = found["by_time"].values()
    shares = found["coverage_50"], found["coverage_90"], latest["coverage_90"]
    return [np.mean(result["scores"]), *shares, found["bias"]]


def over_seeds(figures: pd.Series, form: str) -> str:
    if len(figures) < 2:
        return f"{figures.mean():{form}}" if len(figures) else "-"
    mean, _, high = intervals.mean([figures.to_numpy()])
    return f"{mean:{form}} ± {high - mean:{form}}"


def table(runs: pd.DataFrame) -> str:
    rows = [[*RUN[:-1], "seeds", *(heading for heading, _ in FIGURES.values())]]
    for names, group in runs.groupby(RUN[:-1]):
        cells = [over_seeds(group[name].dropna(), form) for name, (_, form) in FIGURES.items()]
        rows.append([*names, len(group), *cells])
    return text_table.render(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_dirs", type=Path, nargs="*", metavar="BASE_DIR")
    parser.add_argument("--csv", type=Path)
    parser.add_argument("--episodes", type=int, default=128)
    parser.add_argument("--without-clock", action="store_true")
    options = parser.parse_args()
    is_begun = options.csv and options.csv.exists()
    runs = pd.read_csv(options.csv) if is_begun else pd.DataFrame(columns=[*RUN, *FIGURES])
    for base_dir in options.base_dirs:
        for run in status.of_folder(base_dir):
            if run.state != "finished":
                continue
            key = run.cell.method, run.cell.game, int(run.rows[-1]["steps"]), run.cell.seed
            if key in runs[RUN].itertuples(index=False):
                continue
            folder, uses_clock = base_dir / run.cell.folder, not options.without_clock
            minutes = sum(float(row["seconds"]) for row in run.rows) / 60
            runs.loc[len(runs)] = [
                *key,
                minutes,
                *calibration(folder, options.episodes, uses_clock),
            ]
            if options.csv:
                runs.sort_values(RUN).to_csv(options.csv, index=False, float_format="%.4g")
    print(table(runs))


if __name__ == "__main__":
    main()
