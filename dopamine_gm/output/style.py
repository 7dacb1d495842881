"""What all figures share: colour-blind-safe styles, plain text, and saving as PNG and PDF."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, with Tol's wine for the yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
_DASHES = ("-", "--", ":", "-.")
_SETTINGS = {
    "text.parse_math": False,  # a name with two dollar signs stays text
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@contextlib.contextmanager
def applied() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS):
        yield


def line_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """One colour for each name; past eight, the dashes tell them apart."""
    return {
        name: {"color": COLOURS[i % len(COLOURS)], "linestyle": _DASHES[i // len(COLOURS) % 4]}
        for i, name in enumerate(names)
    }


def save(figure: Figure, folder: Path, name: str) -> Path:
    """Writes name.png and name.pdf, and returns the first."""
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
    figure.savefig(folder / f"{name}.png", dpi=130)
    return folder / f"{name}.png"


def frame_lines(axes: Axes) -> None:
    """Lets a wide interval run off the panel, where it would squeeze the lines flat."""
    heights = np.concatenate([line.get_ydata() for line in axes.lines])
    least, greatest = np.nanmin(heights), np.nanmax(heights)
    if room := 0.6 * (greatest - least):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, least - room), min(high, greatest + room))
