"""The verdict on each claim of the two papers, from the scores of papers_on_minatar.gin.

    python -m benchmarks.claims docs/scores/claims.csv [--figure claims.png]

The source may also be that sweep's folder. A claim is left out until all its runs have finished.
"""

import argparse
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dopamine_gm.output import style, text_table
from dopamine_gm.reports import intervals, readers
from dopamine_gm.reports.aggregates import Estimate

GAMES, FEWEST_SEEDS = ("Asterix", "Breakout", "SpaceInvaders"), 3
# The differences under which a claim holds. Two methods count as alike within 15%.
ABOVE, BELOW, ALIKE, AT_LEAST_ALIKE = (
    (0, math.inf),
    (-math.inf, 0),
    (-0.15, 0.15),
    (-0.15, math.inf),
)
COLOURS = dict(
    zip(("held", "failed", "too close to tell"), (*style.COLOURS[:2], "grey"), strict=True)
)
Scores = Mapping[tuple[str, str], np.ndarray]  # each seed's final score, by method and game


class Claim(NamedTuple):
    """It is about the first method's lead over the second, less that lead in any further pair."""

    says: str
    methods: Sequence[str]
    holds: tuple[float, float] = ABOVE
    games: Sequence[str] = GAMES

    def estimate(self, scores: Scores) -> Estimate:
        """The mean over games, of leads as shares of the pair's mean score on that game."""
        cells, weights = [], []
        for sign, *pair in zip((1, -1), self.methods[::2], self.methods[1::2], strict=False):
            for game in self.games:
                cells += (both := [scores[method, game] for method in pair])
                weight = sign / len(self.games) / np.mean([runs.mean() for runs in both])
                weights += [weight, -weight]
        return intervals.weighted_sum(cells, weights)

    def verdict(self, found: Estimate) -> str:
        least, most = self.holds
        if least < found.low and found.high < most:
            return "held"
        return "failed" if found.high < least or most < found.low else "too close to tell"


JT, MQ = "Jensen-Tsallis", "MMDQN (h=1)"
METRICS = {"MW₂": "MW2", "The energy kernel": "Energy", "The RBF mixture": "RBF mixture"}
CLAIMS = [
    *(Claim(f"{name} beats {JT}", [x, JT]) for name, x in METRICS.items()),
    Claim("The RBF mixture is no better than the energy kernel", ["RBF mixture", "Energy"], BELOW),
    *(
        Claim(f"{name} leads by more without noise", [x, JT, f"{x}, sticky", f"{JT}, sticky"])
        for name, x in METRICS.items()
    ),
    Claim("A cautious expectile beats the mean", ["Expectile 0.05", "Energy"], ABOVE, ["Asterix"]),
    Claim("A bold expectile loses to the mean", ["Expectile 0.95", "Energy"], BELOW, ["Asterix"]),
    Claim("The multiquadric at least matches RBF", [MQ, "MMDQN (RBF mixture)"], AT_LEAST_ALIKE),
    Claim("The multiquadric at least matches quantiles", [MQ, "Quantiles"], AT_LEAST_ALIKE),
    Claim("The multiquadric scores alike at h = 1 and 10", [MQ, "MMDQN (h=10)"], ALIKE),
]


def final_scores(sources: Sequence[str]) -> Scores:
    """Of the methods and games that have enough finished runs."""
    found: dict[tuple[str, str], list[float]] = {}
    for run in readers.read_sources(sources, "train", []):
        if not run.unfinished:
            found.setdefault((run.method, run.game.split("/")[-1]), []).append(run.scores[-1])
    return {cell: np.array(runs) for cell, runs in found.items() if len(runs) >= FEWEST_SEEDS}


def judged(scores: Scores) -> Iterator[tuple[Claim, Estimate]]:
    for claim in CLAIMS:
        if all((method, game) in scores for method in claim.methods for game in claim.games):
            yield claim, claim.estimate(scores)


def row(claim: Claim, found: Estimate) -> list[str]:
    value, low, high = (f"{x:+.0%}" if round(x, 2) else "0%" for x in found)
    difference = f"{value} [{low}, {high}]".replace("-", "\N{MINUS SIGN}")
    return [claim.says, claim.verdict(found), difference]


def draw(results: Sequence[tuple[Claim, Estimate]], path: Path) -> None:
    with style.applied():
        figure = Figure(figsize=(9, 0.9 + 0.34 * len(results)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(0, color="black", linewidth=0.8)
        for place, (claim, found) in enumerate(results):
            colour = COLOURS[claim.verdict(found)]
            axes.plot([found.low, found.high], [place] * 2, found.value, place, "o", color=colour)
        axes.set_yticks(range(len(results)), [claim.says for claim, _ in results])
        axes.set_ylim(len(results) - 0.5, -0.5)
        verdicts = [claim.verdict(found) for claim, found in results]
        axes.secondary_yaxis("right").set_yticks(range(len(results)), verdicts)
        axes.xaxis.set_major_formatter("{x:+.0%}")
        axes.set_xlabel("Difference in score, with its 95% interval")
        figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    results = list(judged(final_scores(options.sources)))
    rows = [row(*each) for each in results]
    print(text_table.render([["claim", "verdict", "difference [95% interval]"], *rows]))
    if options.figure:
        draw(results, options.figure)


if __name__ == "__main__":
    main()
