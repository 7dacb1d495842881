"""A comparison's tables, for the page, the console and a paper. A column has one precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dopamine_gm.output import latex, text_table
from dopamine_gm.reports.comparison import Comparison
from dopamine_gm.reports.lengths import span

TITLES = {"iqm": "IQM", "median": "Median", "mean": "Mean"}

Summary = Sequence[dict[str, Any]]


def summary_table(summary: Summary) -> list[list[Any]]:
    columns = [
        [value if low == "-" else f"{value} [{low}, {high}]" for value, low, high in estimates]
        for estimates in (_estimates(summary, name) for name in TITLES)
    ]
    length = f"at {summary[0]['length_unit']}"
    table: list[list[Any]] = [
        ["method", "IQM", "median", "mean", "runs", length, "steps/s", "head size"]
    ]
    for row, *cells in zip(summary, *columns, strict=True):
        speed = f"{row['steps_per_second']:,.0f}" if row["steps_per_second"] else "-"
        table.append(
            [row["method"], *cells, row["runs"], row["scored_at"], speed, row["head_size"] or "-"]
        )
    return table


def latex_table(summary: Summary, subject: str) -> str:
    """The greatest of each aggregate is in bold, with any that print the same."""
    columns = [[latex.escaped(row["method"]) for row in summary]]
    for name in TITLES:
        estimates = _estimates(summary, name)
        best = estimates[int(np.argmax([row[name] for row in summary]))][0]
        columns.append(
            [
                f"${latex.number(value, bold=value == best)}$"
                + (low != "-") * rf" {{\scriptsize $[{latex.number(low)}, {latex.number(high)}]$}}"
                for value, low, high in estimates
            ]
        )
    return latex.tabular([["Method", *TITLES.values()], *zip(*columns, strict=True)], subject)


def game_table(comparison: Comparison, game: str) -> list[list[Any]]:
    scores = {
        m: comparison.scores(m, game) for m in comparison.methods if game in comparison.runs[m]
    }
    figures = {method: (x.mean(), x.min(), x.max()) for method, x in scores.items()}
    show = text_table.column_format([mean for mean, _, _ in figures.values()])
    rows = [
        [method, *map(show, figures[method]), len(x), span(comparison.scored_at(method, [game]))]
        for method, x in scores.items()
    ]
    return [["method", "mean", "lowest", "highest", "runs", f"at {comparison.unit}"], *rows]


def _estimates(summary: Summary, name: str) -> list[list[str]]:
    show = text_table.column_format([row[name] for row in summary])
    return [[show(row[name + end]) for end in ("", "_low", "_high")] for row in summary]
