"""Writes a comparison as one HTML page, its figures, CSV files and a LaTeX table."""

import base64
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from dopamine_gm.basics import csv_table
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import files, style, text_table
from dopamine_gm.reports import plots, readers, selection, views
from dopamine_gm.reports.comparison import Comparison
from dopamine_gm.reports.lengths import span
from dopamine_gm.reports.readers import columns, long_form
from dopamine_gm.reports.selection import Options


def write(
    sources: Sequence[str],
    out: Path,
    options: Options,
    returns: str | None = None,
    titles: Sequence[str] = (),
) -> str:
    """Writes the report into `out`, and returns its table and notes as text.

    Args:
        returns: 'eval', 'train' or 'mixed'. None is the first of those two that every source has.
        titles: the values of `--columns`.
    """
    for kind in {None: selection.KINDS, "mixed": ["eval"]}.get(returns, [str(returns)]):
        notes: list[str] = []
        read: set[Path] = set()
        runs = readers.read_sources(sources, kind, notes, read, columns.parse(titles))
        comparison = Comparison(runs, options, notes)
        chosen = [run for method in comparison.methods for run in comparison.runs_of(method)]
        if not (sides := selection.mixed_returns(chosen)) or returns == "mixed":
            break
    else:
        raise ConfigError(
            f"Training and evaluation returns cannot be ranked together: {sides}. Choose --returns "
            "of a kind that all have, or leave some out with --methods. To rank them all the same, "
            "give --returns mixed."
        )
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
    ends = [
        end for m in comparison.methods for end in comparison.scored_at(m, comparison.shared_games)
    ]
    length = f" by {span([min(ends), max(ends)])} {comparison.unit}" if ends else ""
    subject = (
        f"Each run's {options.score} score{smoothing}{kind}{length}, as "
        f"{comparison.scale}s on {games} game{'s' * (games != 1)}, "
        f"with {comparison.intervals.name}."
    )

    csv_table.write(out / "summary.csv", [summary[0], *(row.values() for row in summary)])
    csv_table.write(out / "curves.csv", long_form.rows(runs))
    if games:
        (out / "summary.tex").write_text(views.latex_table(summary, subject), encoding="utf-8")
    with style.applied():
        figures = [
            (plot, base64.b64encode(style.save(plot.figure, out, plot.name).read_bytes()).decode())
            for plot in plots.Plotter(comparison, summary).plots()
        ]
    table = views.summary_table(summary)
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        subject=subject,
        notes=notes,
        table=table,
        colours={
            name: look["color"] for name, look in style.line_styles(comparison.methods).items()
        },
        figures=figures,
        games={game: views.game_table(comparison, game) for game in comparison.games},
        sources=sources,
    )
    (out / "report.html").write_text(page, encoding="utf-8")
    lines = [subject, "", text_table.render(table), "", *(f"Note: {note}" for note in notes)]
    return "\n".join(lines)
