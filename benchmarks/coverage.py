"""How often a report's 95% intervals hold the truth, by simulation.

    python -m benchmarks.coverage [--trials 2000]

Games differ in their mean and, threefold either way, in their spread. Skewed scores are
log-normal with σ = 1. The truth is from 200,000 runs of each game.
"""

import argparse
import itertools
from collections.abc import Callable

import numpy as np

from dopamine_gm.reports import aggregates, intervals

SEEDS = (2, 3, 5, 10)
GAMES = (1, 3, 26)
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"normal": lambda x: x, "skewed": np.exp}
_SUITES = 10  # sets of games, over which the trials are shared
_RESAMPLES = 400


def coverage(
    kind: str, name: str, shape: str, games: int, seeds: int, trials: int, seed: int = 0
) -> float:
    rng, held = np.random.default_rng(seed), []
    statistic = aggregates.STATISTICS[name]
    for _ in range(_SUITES):
        means, spreads = 2 * rng.normal(size=games), 3 ** rng.uniform(-1, 1, games)
        population, drawn = (
            _draw(rng, shape, means, spreads, size)
            for size in ([200_000], [trials // _SUITES, seeds])
        )
        truth = statistic(*population)
        if kind == "bootstrap":
            found = aggregates.estimate(statistic, drawn, _RESAMPLES)
        else:
            found = intervals.KINDS[kind].of_scores[name](drawn)
        held.append((found.low <= truth) & (truth <= found.high))
    return float(np.mean(held))


def _draw(
    rng: np.random.Generator, shape: str, means: np.ndarray, spreads: np.ndarray, size: list[int]
) -> list[np.ndarray]:
    noise = SHAPES[shape](rng.normal(size=(len(means), *size)))
    return [mean + spread * x for mean, spread, x in zip(means, spreads, noise, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print(f"| scores | games | aggregate | {' | '.join(f'{n} seeds' for n in SEEDS)} |")
    print("|---" * (3 + len(SEEDS)) + "|")
    for shape, games, name in itertools.product(SHAPES, GAMES, ("mean", "iqm", "median")):
        if games > 1 or name != "median":
            cells = [
                "{:.0f} ({:.0f})".format(
                    *(100 * coverage(k, name, shape, games, n, trials) for k in intervals.KINDS)
                )
                for n in SEEDS
            ]
            print(f"| {shape} | {games} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
