"""The figures of a report."""

import itertools
import math
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dopamine_gm.output import style
from dopamine_gm.reports import aggregates, atari_scores
from dopamine_gm.reports.comparison import STATISTICS, Comparison, brief

_GAMES_IN_A_FIGURE = 20
_INTERVALS = "95% stratified-bootstrap intervals, where every game has two runs or more."


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


class Plotter:
    def __init__(self, comparison: Comparison, summary: list[dict[str, Any]]) -> None:
        self._comparison, self._summary = comparison, summary
        self._styles = style.line_styles(comparison.methods)
        self._scores = {method: comparison.normalised(method) for method in comparison.methods}

    def plots(self) -> Iterator[Plot]:
        if self._comparison.shared_games:
            yield from (self._aggregates(), self._iqm_over_training(), self._profiles())
            if len(self._styles) > 1:
                yield self._improvement()
        games = self._comparison.games
        for page, start in enumerate(range(0, len(games), _GAMES_IN_A_FIGURE), 1):
            name = "curves" if page == 1 else f"curves_{page}"
            yield self._curves(name, games[start : start + _GAMES_IN_A_FIGURE])

    def _aggregates(self) -> Plot:
        figure = Figure((11, 1.1 + 0.42 * len(self._styles)), layout="constrained")
        for axes, name in zip(figure.subplots(1, 3, sharey=True), STATISTICS, strict=True):
            for y, row in enumerate(self._summary):
                numbers = np.array([row[name], row[f"{name}_low"], row[f"{name}_high"]], float)
                self._interval(axes, y, aggregates.Estimate(*numbers), row["method"])
            axes.set_title("IQM" if name == "iqm" else name.title())
        _label_rows(figure.axes[0], list(self._styles))
        figure.supxlabel(f"{self._comparison.scale} ({self._comparison.options.score})", size=10)
        return Plot("aggregates", "Aggregates", _INTERVALS, figure)

    def _iqm_over_training(self) -> Plot:
        figure, axes = self._one_panel()
        for method in self._styles:
            self._band(axes, *self._comparison.iqm_over_training(method), method)
        axes.set(xlabel=self._comparison.unit, ylabel=f"IQM of {self._comparison.scale}")
        axes.xaxis.set_major_formatter(brief)
        caption = f"As far as each method's shortest run goes. {_INTERVALS}"
        return Plot("iqm_over_training", "IQM over training", caption, figure)

    def _profiles(self) -> Plot:
        figure, axes = self._one_panel()
        pooled = np.concatenate(list(itertools.chain(*self._scores.values())))
        # A few games score a hundred times the rest, and would squeeze them to the edge.
        low, high = pooled.min(), min(pooled.max(), 3 * np.abs(np.percentile(pooled, 75)) + 1)
        margin = 0.03 * ((high - low) or 1)
        thresholds = np.linspace(low - margin, high + margin, 81)
        for method, scores in self._scores.items():
            self._band(axes, thresholds, aggregates.profile(scores, thresholds), method)
        axes.set(xlabel=self._comparison.scale, ylabel="share of runs above it")
        return Plot("profiles", "Performance profiles", _INTERVALS, figure)

    def _improvement(self) -> Plot:
        ranked = [row["method"] for row in sorted(self._summary, key=lambda row: -row["iqm"])]
        pairs = list(itertools.combinations(ranked, 2))
        caption = "The chance that a run of X, on the left, beats a run of Y on the same game. "
        if len(pairs) > 28:
            pairs = pairs[: len(ranked) - 1]
            caption += "With this many methods, X is only the one with the highest IQM. "
        figure = Figure((11, 1.1 + 0.42 * len(pairs)), layout="constrained")
        axes = figure.subplots()
        for y, (first, second) in enumerate(pairs):
            chance = aggregates.probability_of_improvement(
                self._scores[first], self._scores[second]
            )
            self._interval(axes, y, chance, first)
        axes.axvline(0.5, color="grey", linewidth=1)
        axes.set(xlim=(-0.02, 1.02), xlabel="P(X > Y)")
        left, right = axes, axes.twinx()
        right.grid(False)
        for side, names in zip((left, right), zip(*pairs, strict=True), strict=True):
            _label_rows(side, list(names))
        return Plot("improvement", "Probability of improvement", caption + _INTERVALS, figure)

    def _curves(self, name: str, games: list[str]) -> Plot:
        columns = min(len(games), 4)
        rows = math.ceil(len(games) / columns)
        per_line = max(1, min(4, 110 // (8 + min(40, max(map(len, self._styles))))))
        legend = 0.5 + 0.25 * math.ceil(len(self._styles) / per_line)
        height = rows * (2.7 if columns > 2 else 4) + legend
        figure = Figure((12, height))
        # Set by hand, as an automatic layout takes seconds for this many panels.
        figure.subplots_adjust(0.07, 0.55 / height, 0.98, 1 - legend / height, 0.28, 0.42)
        for index, game in enumerate(games):
            axes = figure.add_subplot(rows, columns, index + 1, title=game)
            for method in self._styles:
                if game in self._comparison.runs[method]:
                    positions, scores = self._comparison.curves(method, game)
                    self._band(axes, positions, _mean_and_error(scores), method)
            if game in atari_scores.RANDOM_AND_HUMAN:
                axes.axhline(atari_scores.RANDOM_AND_HUMAN[game][0], color="grey", linestyle=":")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set(
                    major_locator=MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]), major_formatter=brief
                )
            axes.set_xlabel(self._comparison.unit if index + columns >= len(games) else "")
            axes.set_ylabel("return" if index % columns == 0 else "")
        self._legend(figure, loc="upper center", ncols=per_line)
        caption = (
            "The mean over the runs that got that far, within 1.96 standard errors. "
            "On Atari, the dotted line is random play."
        )
        return Plot(name, "Learning curves", caption, figure)

    def _one_panel(self) -> tuple[Figure, Axes]:
        figure = Figure((11, max(4.2, 0.3 * len(self._styles))), layout="constrained")
        self._legend(figure, loc="outside right center")
        return figure, figure.subplots()

    def _legend(self, figure: Figure, **placement: Any) -> None:
        lines = [Line2D([], [], linewidth=2.5, **look) for look in self._styles.values()]
        figure.legend(lines, list(map(_wrap, self._styles)), **placement)

    def _band(self, axes: Axes, x: np.ndarray, estimate: aggregates.Estimate, method: str) -> None:
        look = self._styles[method]
        axes.fill_between(x, estimate.low, estimate.high, color=look["color"], alpha=0.15, lw=0)
        axes.plot(x, estimate.value, marker="o" if len(x) < 4 else None, linewidth=1.5, **look)

    def _interval(self, axes: Axes, y: int, estimate: aggregates.Estimate, method: str) -> None:
        colour = self._styles[method]["color"]
        axes.hlines(y, estimate.low, estimate.high, colour, linewidth=12, alpha=0.45)
        axes.plot(estimate.value, y, "o", color=colour)


def _mean_and_error(scores: np.ndarray) -> aggregates.Estimate:
    present = np.ma.masked_invalid(scores)
    mean = present.mean(1).filled(np.nan)
    error = 1.96 * np.ma.filled(present.std(1, ddof=1) / np.sqrt(present.count(1)), np.nan)
    return aggregates.Estimate(mean, mean - error, mean + error)


def _label_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_wrap, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)


def _wrap(name: str) -> str:
    return textwrap.fill(name, 40, max_lines=2, placeholder="…")
