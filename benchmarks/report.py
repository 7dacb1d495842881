"""The time and memory of reports, on synthetic scores.

    python -m benchmarks.report

The peer of reading is pandas' `read_csv`. That of a whole report is one of its parts: SciPy's
bootstrap of the same final scores' IQM.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from dopamine_gm.basics import csv_table
from dopamine_gm.reports.atari_scores import RANDOM_AND_HUMAN

_TIMED = "import sys, time; {}; t = time.perf_counter(); {}; print(time.perf_counter() - t)"
_OURS = _TIMED.format(
    "from dopamine_gm.reports import readers", "readers.read_sources(sys.argv[1:], 'eval', [])"
)
_PANDAS = _TIMED.format("import pandas", "pandas.read_csv(sys.argv[1])")


def write(path: Path, methods: int, games: int, seeds: int, iterations: int) -> np.ndarray:
    """Gives the final scores, shape [methods, games, seeds]."""
    names, finals = list(RANDOM_AND_HUMAN)[:games], []
    rng = np.random.default_rng(0)

    def rows() -> Iterator[list[object]]:
        yield [*csv_table.LONG_FORM, "frames"]
        for method, game, seed in itertools.product(range(methods), names, range(seeds)):
            random, human = RANDOM_AND_HUMAN[game]
            steps = rng.normal(0.005 + method / 1000, 0.03, iterations)
            curve = (random + (human - random) * steps.cumsum()).tolist()
            finals.append(curve[-1])
            for i, score in enumerate(curve):
                yield [f"method {method}", game, seed, i, score, (i + 1) * 10**6]

    csv_table.write(path, rows())
    return np.reshape(finals, (methods, games, seeds))


def run(arguments: Sequence[object]) -> tuple[str, float, float]:
    """A Python process's output, its seconds and its peak gigabytes."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE
    ) as process:
        output, (_, status, used) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return output.decode(), time.perf_counter() - started, used.ru_maxrss * 1024 / 1e9


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "scores.csv")
        report = ["-m", "dopamine_gm", "report", source, "--out", Path(folder, "out")]
        for seeds in (4, 8, 32):
            write(source, 6, 57, seeds, 200)
            (ours, _, peak), (peer, *_) = (run(["-c", code, source]) for code in (_OURS, _PANDAS))
            print(
                f"Reading {source.stat().st_size / 1e6:.0f} MB: {float(ours):.1f} s, "
                f"{float(ours) / float(peer):.1f} times pandas'; {peak:.2f} GB",
                flush=True,
            )
        for shape in [(6, 57, 5, 200), (2, 1, 1000, 20)]:
            finals = write(source, *shape)
            _, ours, peak = run(report)
            started = time.perf_counter()
            for games in finals:
                stats.bootstrap(
                    list(games),
                    lambda *x: stats.trim_mean(np.concatenate(x), 0.25),
                    n_resamples=2000,
                    method="percentile",
                )
            peer = time.perf_counter() - started
            print(
                "A report on {} methods, {} games, {} seeds and {} iterations: ".format(*shape)
                + f"{ours:.1f} s, {ours / peer:.1f} times the peer's; {peak:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
