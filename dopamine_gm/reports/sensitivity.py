"""The score against each axis of a sweep."""

import collections
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dopamine_gm.output import style
from dopamine_gm.reports.comparison import Comparison
from dopamine_gm.reports.results import axes_of
from dopamine_gm.runs.manifest import describe_axes

# For each line's name and each value of the axis, that method's row of the summary.
Lines = dict[str, dict[str | None, dict[str, Any]]]


def draw(comparison: Comparison, summary: list[dict[str, Any]]) -> Figure:
    """A panel for each axis, with a line for each method and each value of the other axes."""
    runs = list(map(comparison.example, comparison.methods))
    panels: dict[str, Lines] = {name: collections.defaultdict(dict) for name in axes_of(runs)}
    for name, lines in panels.items():
        for run, row in zip(runs, summary, strict=True):
            others = {other: value for other, value in run.axes.items() if other != name}
            lines[run.family + describe_axes(others)][run.axes.get(name)] = row
    heights = [max(3.2, 0.4 * len(lines)) for lines in panels.values()]
    figure = Figure((11, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharey=True, squeeze=False, height_ratios=heights)
    for axes, (name, lines) in zip(grid[:, 0], panels.items(), strict=True):
        _panel(axes, lines)
        axes.set(xlabel=name, ylabel=f"IQM of {comparison.scale}")
    return figure


def _panel(axes: Axes, lines: Lines) -> None:
    places = _places([value for line in lines.values() for value in line if value is not None])
    gap = min(np.diff(list(places.values())), default=1)
    handles: list[Any] = []
    for index, (name, look) in enumerate(style.line_styles(lines).items()):
        line = lines[name]
        if None in line:  # A method that was not swept along this axis.
            handle = axes.axhline(line[None]["iqm"], **look)
        if values := [value for value in places if value in line]:
            # A little apart, so that no interval hides another.
            x = np.array([places[v] for v in values]) + 0.2 * gap * (
                (index + 0.5) / len(lines) - 0.5
            )
            y, low, high = (
                np.array([line[v][f"iqm{end}"] for v in values], float)
                for end in ("", "_low", "_high")
            )
            axes.vlines(x, low, high, look["color"], alpha=0.5)
            (handle,) = axes.plot(x, y, marker="o", **look)
        handles.append(handle)
    axes.set_xticks(list(places.values()), list(places))
    names = [style.wrapped(name, 40) for name in lines]
    axes.legend(handles, names, loc="center left", bbox_to_anchor=(1, 0.5))


def _places(values: list[str]) -> dict[str, float]:
    """Numbers in order, by their logarithms if they span a factor of 8. Others evenly, as given."""
    values = list(dict.fromkeys(values))
    try:
        numbers = dict(sorted(((value, float(value)) for value in values), key=lambda x: x[1]))
    except ValueError:
        return {value: place for place, value in enumerate(values)}
    is_wide = 0 < 8 * min(numbers.values()) <= max(numbers.values())
    return {value: math.log(x) if is_wide else x for value, x in numbers.items()}
