"""A whole report on 57 games x 6 methods x 5 seeds x 200 iterations of synthetic scores.

    python -m benchmarks.report

The peer is one of its parts: SciPy's bootstrap of the same final scores' IQM.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

from dopamine_gm.output import tables
from dopamine_gm.reports.atari_scores import RANDOM_AND_HUMAN


def main() -> None:
    rng = np.random.default_rng(0)
    rows: list[list[object]] = [[*tables.LONG_FORM, "frames"]]
    for method, game, seed in itertools.product(range(6), RANDOM_AND_HUMAN, range(5)):
        random, human = RANDOM_AND_HUMAN[game]
        curve = random + (human - random) * rng.normal(0.005 + method / 1000, 0.03, 200).cumsum()
        rows += [
            [f"method {method}", game, seed, i, x, (i + 1) * 10**6] for i, x in enumerate(curve)
        ]
    with tempfile.TemporaryDirectory() as folder:
        tables.write(source := Path(folder, "scores.csv"), rows)
        started = time.perf_counter()
        command = [sys.executable, "-m", "dopamine_gm", "report", source, "--out", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        ours = time.perf_counter() - started

    started = time.perf_counter()
    for finals in np.reshape([row[4] for row in rows[200::200]], (6, 57, 5)):
        stats.bootstrap(
            list(finals),
            lambda *x: stats.trim_mean(np.concatenate(x), 0.25),
            n_resamples=2000,
            method="percentile",
        )
    peer = time.perf_counter() - started
    print(
        f"{len(rows) - 1:,} scores: {ours:.1f} s, {ours / peer:.1f} times the peer's {peer:.1f} s"
    )


if __name__ == "__main__":
    main()
