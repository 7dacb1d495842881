"""The figures of a report."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dopamine_gm.output import style, text_table
from dopamine_gm.reports import aggregates, atari_scores, intervals, sensitivity, views
from dopamine_gm.reports.comparison import Comparison
from dopamine_gm.reports.lengths import brief
from dopamine_gm.reports.results import axes_of

_GAMES_IN_A_FIGURE = 20
# With more methods than this, bands would hide one another.
_MOST_BANDS = 4
_BARS_ON_A_LINE = 4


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
        self._intervals = comparison.intervals

    def plots(self) -> Iterator[Plot]:
        comparison = self._comparison
        if shared := comparison.shared_games:
            if axes_of(map(comparison.example, comparison.methods)):
                yield self._sensitivity()
            yield self._aggregates()
            if methods := [m for m in self._styles if comparison.has_curves(m, shared)]:
                yield self._iqm_over_training(methods)
            yield self._profiles()
            if len(self._styles) > 1:
                yield self._improvement()
        games = [game for game in comparison.games if self._with_curves(game)]
        for page, start in enumerate(range(0, len(games), _GAMES_IN_A_FIGURE), 1):
            name = "curves" if page == 1 else f"curves_{page}"
            yield self._curves(name, games[start : start + _GAMES_IN_A_FIGURE])

    def _with_curves(self, game: str) -> list[str]:
        return [method for method in self._styles if self._comparison.has_curves(method, [game])]

    def _sensitivity(self) -> Plot:
        figure = sensitivity.draw(self._comparison, self._summary)
        caption = f"The table's IQM against each axis of the sweep. {self._intervals.name}."
        return Plot("sensitivity", "Sensitivity", caption, figure)

    def _aggregates(self) -> Plot:
        figure = Figure((11, 1.1 + 0.42 * len(self._styles)), layout="constrained")
        for axes, name in zip(figure.subplots(1, 3, sharey=True), views.TITLES, strict=True):
            for y, row in enumerate(self._summary):
                numbers = np.array([row[name], row[f"{name}_low"], row[f"{name}_high"]], float)
                self._interval(axes, y, aggregates.Estimate(*numbers), row["method"])
            axes.set_title(views.TITLES[name])
        _label_rows(figure.axes[0], list(self._styles))
        figure.supxlabel(f"{self._comparison.scale} ({self._comparison.options.score})", size=10)
        caption = f"{self._intervals.name}. On skewed scores from a few games, they cover less."
        return Plot("aggregates", "Aggregates", caption, figure)

    def _iqm_over_training(self, methods: list[str]) -> Plot:
        figure, axes = self._one_panel(methods)
        in_table, apart = {row["method"]: row["iqm"] for row in self._summary}, []
        for method in methods:
            positions, estimate = self._comparison.iqm_over_training(method)
            self._band(axes, positions, estimate, method, methods)
            if not math.isclose(estimate.value[-1], in_table[method]):
                apart.append(method)
        axes.set(xlabel=self._comparison.unit, ylabel=f"IQM of {self._comparison.scale}")
        axes.xaxis.set_major_formatter(brief)
        style.frame_lines(axes)
        if not apart:
            ending = "Each line ends at the table's IQM."
        elif self._comparison.options.score == "best":
            ending = "The table takes each run's best score, so a line may end below its IQM."
        else:
            ending = (
                "A line stops with its method's shortest run, while the table gives the length at "
                f"which it takes each score. So they differ for {', '.join(apart)}."
            )
        caption = f"{ending} {self._intervals.name}."
        return Plot("iqm_over_training", "IQM over training", caption, figure)

    def _profiles(self) -> Plot:
        figure, axes = self._one_panel(methods := list(self._styles))
        pooled = np.concatenate(list(itertools.chain(*self._scores.values())))
        # A few games score a hundred times the rest, and would squeeze them to the edge.
        low, high = pooled.min(), min(pooled.max(), 3 * np.abs(np.percentile(pooled, 75)) + 1)
        margin = 0.03 * ((high - low) or 1)
        thresholds = np.linspace(low - margin, high + margin, 81)
        for method, scores in self._scores.items():
            self._band(
                axes, thresholds, self._intervals.profile(scores, thresholds), method, methods
            )
        axes.set(xlabel=self._comparison.scale, ylabel="share of runs above it")
        caption = f"{self._intervals.name_for_shares}."
        return Plot("profiles", "Performance profiles", caption, figure)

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
            chance = self._intervals.improvement(self._scores[first], self._scores[second])
            self._interval(axes, y, chance, first)
        axes.axvline(0.5, color="grey", linewidth=1)
        axes.set(xlim=(-0.02, 1.02), xlabel="P(X > Y)")
        left, right = axes, axes.twinx()
        right.grid(False)
        for side, names in zip((left, right), zip(*pairs, strict=True), strict=True):
            _label_rows(side, list(names))
        caption += f"{self._intervals.name_for_shares}."
        return Plot("improvement", "Probability of improvement", caption, figure)

    def _curves(self, name: str, games: list[str]) -> Plot:
        drawn = {game: self._with_curves(game) for game in games}
        methods = [method for method in self._styles if any(method in x for x in drawn.values())]
        columns = min(len(games), 4)
        rows = math.ceil(len(games) / columns)
        per_line = max(1, min(4, 110 // (8 + min(40, max(map(text_table.width, methods))))))
        legend = 0.5 + 0.25 * math.ceil(len(methods) / per_line) * (
            1 + (max(map(text_table.width, methods)) > 40)
        )
        height = rows * (2.7 if columns > 2 else 4) + legend
        figure = Figure((12, height))
        # Set by hand, as an automatic layout takes seconds for this many panels.
        figure.subplots_adjust(0.07, 0.55 / height, 0.98, 1 - legend / height, 0.28, 0.42)
        for index, game in enumerate(games):
            axes = figure.add_subplot(
                rows, columns, index + 1, title=style.wrapped(game, 120 // columns, 2)
            )
            for method in drawn[game]:
                positions, scores = self._comparison.curves(method, game)
                self._band(axes, positions, _mean_of_present(scores), method, drawn[game])
            if game in atari_scores.RANDOM_AND_HUMAN:
                axes.axhline(atari_scores.RANDOM_AND_HUMAN[game][0], color="grey", linestyle=":")
            style.frame_lines(axes)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set(
                    major_locator=MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]), major_formatter=brief
                )
            axes.set_xlabel(self._comparison.unit if index + columns >= len(games) else "")
            axes.set_ylabel("return" if index % columns == 0 else "")
        self._legend(figure, methods, loc="upper center", ncols=per_line)
        caption = (
            "The mean over the runs that got that far, with 95% Student's t intervals. "
            "On Atari, the dotted line is random play."
        )
        return Plot(name, "Learning curves", caption, figure)

    def _one_panel(self, methods: list[str]) -> tuple[Figure, Axes]:
        figure = Figure((11, max(4.2, 0.42 * len(methods))), layout="constrained")
        self._legend(figure, methods, loc="outside right center")
        return figure, figure.subplots()

    def _legend(self, figure: Figure, methods: list[str], **placement: Any) -> None:
        lines = [Line2D([], [], linewidth=2.5, **self._styles[method]) for method in methods]
        figure.legend(lines, list(map(_wrap, methods)), **placement)

    def _band(
        self, axes: Axes, x: np.ndarray, y: aggregates.Estimate, method: str, among: list[str]
    ) -> None:
        """Among many methods, each shows its interval as bars, at places of its own."""
        look, colour = self._styles[method], self._styles[method]["color"]
        axes.plot(x, y.value, marker="o" if len(x) < 4 else None, linewidth=1.5, **look)
        if len(among) <= _MOST_BANDS and len(x) > 1:
            axes.fill_between(x, y.low, y.high, color=colour, alpha=0.15, lw=0)
            return
        turn = 0.8 * among.index(method) / len(among)
        places = x[-1] - np.ptp(x) * (np.arange(_BARS_ON_A_LINE) + turn) / _BARS_ON_A_LINE
        axes.vlines(places, *(np.interp(places, x, end) for end in y[1:]), colour, alpha=0.5, lw=1)

    def _interval(self, axes: Axes, y: int, estimate: aggregates.Estimate, method: str) -> None:
        colour = self._styles[method]["color"]
        axes.hlines(y, estimate.low, estimate.high, colour, linewidth=12, alpha=0.45)
        axes.plot(estimate.value, y, "o", color=colour)


def _mean_of_present(scores: np.ndarray) -> aggregates.Estimate:
    """For scores [T, runs] that are NaN past a run's end."""
    counts = np.isfinite(scores).sum(1)
    stretches = np.split(scores, np.flatnonzero(np.diff(counts)) + 1)
    estimates = [intervals.mean([each[:, np.isfinite(each[0])]]) for each in stretches]
    return aggregates.Estimate(*np.concatenate(estimates, 1))


def _label_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_wrap, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)


def _wrap(name: str) -> str:
    return style.wrapped(name, 40)
