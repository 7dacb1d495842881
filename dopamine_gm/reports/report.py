"""Writes a comparison as one HTML page, its figures, and CSV files."""

import base64
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from dopamine_gm.output import files, style, tables, text_table
from dopamine_gm.reports import plots, readers
from dopamine_gm.reports.comparison import STATISTICS, Comparison, Options
from dopamine_gm.reports.readers import long_form


def write(sources: Sequence[str], out: Path, options: Options, returns: str = "eval") -> str:
    """Writes the report into `out`, and returns its table and notes as text."""
    notes: list[str] = []
    read: set[Path] = set()
    comparison = Comparison(readers.read_sources(sources, returns, notes, read), options, notes)
    with files.result_folder(out, "report", readers.REPORT_MARKS, read) as scratch:
        text = _write_files(comparison, sources, scratch)
    return f"{text}\nThe report is {out / 'report.html'}"


def _write_files(comparison: Comparison, sources: Sequence[str], out: Path) -> str:
    options, notes = comparison.options, comparison.notes
    runs = [run for method in comparison.methods for run in comparison.runs_of(method)]
    kinds = {run.protocol.get("returns") for run in runs}
    summary = comparison.summary()
    smoothing = f" of a running mean over {options.smooth} iterations" if options.smooth > 1 else ""
    kind = f" ({', '.join(sorted(filter(None, kinds)))} returns)" if any(kinds) else ""
    games = len(comparison.shared_games)
    subject = (
        f"Each run's {options.score} score{smoothing}{kind}, as {comparison.scale}s on "
        f"{games} game{'s' * (games != 1)}, with 95% intervals."
    )

    tables.write(out / "summary.csv", [summary[0], *(row.values() for row in summary)])
    tables.write(out / "curves.csv", long_form.rows(runs))
    with style.applied():
        figures = [
            (plot, base64.b64encode(style.save(plot.figure, out, plot.name).read_bytes()).decode())
            for plot in plots.Plotter(comparison, summary).plots()
        ]
    table = _summary_table(summary)
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        subject=subject,
        notes=notes,
        table=table,
        colours={
            name: look["color"] for name, look in style.line_styles(comparison.methods).items()
        },
        figures=figures,
        games={game: _game_table(comparison, game) for game in comparison.games},
        sources=sources,
    )
    (out / "report.html").write_text(page, encoding="utf-8")
    lines = [subject, "", text_table.render(table), "", *(f"Note: {note}" for note in notes)]
    return "\n".join(lines)


def _summary_table(summary: list[dict[str, Any]]) -> list[list[str]]:
    table = [["method", "IQM", "median", "mean", "runs", "steps/s", "head size"]]
    for row in summary:
        estimates = []
        for name in STATISTICS:
            value, low, high = (_number(row[name + end]) for end in ("", "_low", "_high"))
            estimates.append(value if low == "-" else f"{value} [{low}, {high}]")
        speed = f"{row['steps_per_second']:,.0f}" if row["steps_per_second"] else "-"
        table.append([row["method"], *estimates, row["runs"], speed, row["head_size"] or "-"])
    return table


def _game_table(comparison: Comparison, game: str) -> list[list[Any]]:
    table: list[list[Any]] = [["method", "mean", "lowest", "highest", "runs"]]
    for method in comparison.methods:
        if len(scores := comparison.scores(method, game)):
            numbers = map(_number, (scores.mean(), scores.min(), scores.max()))
            table.append([method, *numbers, len(scores)])
    return table


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{3 if abs(value) < 100 else 1}f}"
