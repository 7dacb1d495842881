"""Shows the results of `evaluation.evaluate`, one for each run, as tables and figures."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dopamine_gm.output import files, style, text_table
from dopamine_gm.output.text_table import number

Result = dict[str, Any]
# For each way to split a calibration: its table's title, and the heads of its first two columns.
_GROUPS = {
    "by_time": ("Early and late in the episodes of {}:", "steps", "states"),
    "by_action": ("Each action of {}, tried at random moments:", "action", "tries"),
}


def describe(results: Sequence[Result]) -> str:
    """A table with a column for each run. Under calibration, also each run's times and actions."""
    columns = list(map(_column, results))
    labels = dict.fromkeys(label for cells in columns for label in cells)
    rows = [[label, *(cells.get(label, "-") for cells in columns)] for label in labels]
    groups = (
        _describe_groups(result, key)
        for result in results
        for key in _GROUPS
        if result.get("calibration", {}).get(key)
    )
    return "\n\n".join([text_table.render(rows), *groups])


def plot_calibration(results: Sequence[Result], path: Path) -> None:
    with style.applied():
        columns = min(len(results), 4)
        rows = math.ceil(len(results) / columns)
        figure = Figure((max(5, 3 * columns), 0.8 + 2.6 * rows), layout="constrained")
        colours = style.line_styles(dict.fromkeys(result["method"] for result in results))
        for index, result in enumerate(results, 1):
            axes = figure.add_subplot(rows, columns, index, sharey=next(iter(figure.axes), None))
            shares = result["calibration"]["pit_histogram"]
            edges, colour = np.linspace(0, 1, len(shares) + 1), colours[result["method"]]["color"]
            axes.stairs(shares, edges, color=colour, linewidth=2)
            if band := result["calibration"].get("intervals", {}).get("pit_histogram"):
                axes.stairs(band[1], edges, baseline=band[0], fill=True, color=colour, alpha=0.3)
            axes.axhline(1 / len(shares), color="black", linestyle="--", linewidth=1)
            axes.set_title(style.wrapped(result["method"], 26, 5))
        axes.set_ylim(bottom=0)
        figure.supxlabel("predicted cdf at the outcome, with 95% intervals", size=10)
        figure.supylabel("share of states", size=10)
        _save(figure, path)


def plot_tails(results: Sequence[Result], path: str | Path | None = None) -> Figure:
    """The cdf of each run's scores, on a log scale that opens up the lower tail, with its CVaR."""
    with style.applied():
        figure = Figure((6.4, 3.6 + 0.25 * len(results)), layout="constrained")
        axes, looks = figure.subplots(), style.line_styles(map(str, range(len(results))))
        for result, look in zip(results, looks.values(), strict=True):
            summary = f"mean {number(result['mean'])}, CVaR {number(result['cvar'])}"
            label = textwrap.fill(f"{_name(result)}: {summary}", 80)
            axes.ecdf(result["scores"], label=label, **look)
            axes.plot(result["cvar"], result["cvar_alpha"], "o", color=look["color"])
        axes.axhline(results[0]["cvar_alpha"], color="black", linestyle="--", linewidth=1)
        axes.set(xlabel="score (a dot is the mean of those below the dashes)", yscale="log")
        axes.set(ylabel="share of episodes at or below")
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        figure.legend(loc="outside lower center")
        if path:
            _save(figure, Path(path))
    return figure


def plot_frontier(results: Sequence[Result], path: str | Path | None = None) -> Figure:
    """Each policy's mean against its CVaR, with 95% intervals. A line joins one's `levels`."""

    def bars(points: Sequence[Result], name: str) -> np.ndarray:
        ends = np.array([[x[f"{name}_low"], x[f"{name}_high"]] for x in points], float)
        return np.abs(ends.T - [x[name] for x in points])

    with style.applied():
        figure = Figure((6.4, 4 + 0.25 * len(results)), layout="constrained")
        axes, looks = figure.subplots(), style.line_styles(map(str, range(len(results))))
        for result, look in zip(results, looks.values(), strict=True):
            levels = dict(sorted(result.get("levels", {}).items(), key=lambda x: float(x[0])))
            own = {"fmt": "o", "label": textwrap.fill(_name(result), 80)}
            for points, form in [([result], own), (list(levels.values()), {"fmt": ".:"})]:
                if points:
                    x, y = ([point[name] for point in points] for name in ("cvar", "mean"))
                    errors = bars(points, "mean"), bars(points, "cvar")
                    axes.errorbar(x, y, *errors, color=look["color"], elinewidth=0.7, **form)
            for level, point in levels.items():
                place = point["cvar"], point["mean"]
                axes.annotate(f"α = {level}", place, (4, 4), textcoords="offset points", size=8)
        axes.set(xlabel=f"CVaR at {results[0]['cvar_alpha']:g}", ylabel="mean score")
        figure.legend(loc="outside lower center")
        if path:
            _save(figure, Path(path))
    return figure


def figure_cells(
    found: Mapping[str, Any], alpha: float, below: float | None, is_difference: bool = False
) -> dict[str, str]:
    """Under its label, each of `analysis.figures` with its interval."""
    shown: dict[str, tuple[str, Callable[[float], str]]] = {
        "mean": ("mean", number),
        "cvar": (f"CVaR at {alpha:g}", number),
        "chance_below": (f"chance under {below or 0:,g}", "{:.2%}".format),
    }
    cells = {}
    for name, (label, form) in shown.items():
        if name in found:
            low, high = found.get(f"{name}_low"), found.get(f"{name}_high")
            text = _with_interval(found[name], None if low is None else [low, high], form)
            cells[f"difference in {label}" if is_difference else label] = text
    return cells


def _name(result: Result) -> str:
    return result.get("run") or result["method"]


def _save(figure: Figure, path: Path) -> None:
    with files.output_file(path) as partial:
        figure.savefig(partial, dpi=130)


def _column(result: Result) -> dict[str, str]:
    weights = f"{result['weights']}, " if "weights" in result else ""
    trained = result["iteration"] is not None
    figures = figure_cells(result, *(levels := (result["cvar_alpha"], result.get("below"))))
    cells = {
        "run": result.get("run", "-"),
        "method": f"{result['method']} on {result['game']}",
        "weights": f"{weights}after {result['iteration'] + 1} iterations" if trained else "-",
        "episodes": result["episodes"],
        "cut short by our time limit": result.get("cut_short", "-"),
        "mean [95% interval]": figures.pop("mean"),
        **{f"{float(q):.0%} quantile": number(x) for q, x in result["quantiles"].items()},
        **figures,
        **figure_cells(result.get("difference", {}), *levels, is_difference=True),
    }
    for level, other in result.get("levels", {}).items():
        cells[f"mean and CVaR with α = {level}"] = (
            f"{number(other['mean'])}, {number(other['cvar'])}"
        )
    if "objective_means" in result:
        cells["mean of each objective"] = ", ".join(map(number, result["objective_means"]))
    if found := result.get("calibration"):
        cells["states calibrated"] = f"{found['states']:,}"
        cells |= _calibration_cells(found, found["alpha"])
        cells["PIT histogram, %"] = " ".join(f"{100 * x:.0f}" for x in found["pit_histogram"])
    return cells


def _describe_groups(result: Result, key: str) -> str:
    found, (title, group, count) = result["calibration"], _GROUPS[key]
    rows = [
        {group: name, count: f"{each['states']:,}"} | _calibration_cells(each, found["alpha"])
        for name, each in found[key].items()
    ]
    title = title.format(_name(result))
    return f"{title}\n{text_table.render([list(rows[0]), *(list(row.values()) for row in rows)])}"


def _calibration_cells(found: dict[str, Any], alpha: float) -> dict[str, str]:
    percent = "{:.1%}".format
    shown: dict[str, tuple[str, Callable[[float], str]]] = {
        "coverage_50": ("in the 50% interval", percent),
        "coverage_90": ("in the 90% interval", percent),
        "below_quantile": (f"below the {100 * alpha:g}% quantile", percent),
        "predicted_cvar": ("predicted CVaR", number),
        "realized_cvar": ("realized CVaR", number),
        "crps": ("CRPS", number),
        "bias": ("bias of the mean", number),
    }
    plain = ("predicted_cvar", "crps")
    return {
        label: _with_interval(found[name], name not in plain and found["intervals"].get(name), form)
        for name, (label, form) in shown.items()
        if name in found
    }


def _with_interval(value: float, ends: Any, form: Callable[[float], str]) -> str:
    return form(value) + (f" [{form(ends[0])}, {form(ends[1])}]" if ends else "")
