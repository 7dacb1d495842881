"""What all figures share: colour-blind-safe styles, plain text, and saving as PNG and PDF."""

import contextlib
import functools
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dopamine_gm.output import console, text_table

# Okabe and Ito's palette, with Tol's wine for the yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
_DASHES = ("-", "--", ":", "-.")
_EAST_ASIAN = re.compile(
    "CJK|Source Han|WenQuanYi|Droid Sans Fallback|IPA|Takao|PingFang|Hiragino|Arial Unicode|YaHei"
)
_NO_GLYPH = r"Glyph \d+ .*missing from|Matplotlib currently does not support"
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
    """Draws with any installed font that has a character, and warns once of those that none has."""
    with (
        matplotlib.rc_context(_SETTINGS | {"font.family": ["sans-serif", *_east_asian_fonts()]}),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", _NO_GLYPH)
        yield
    others = [each for each in caught if not re.match(_NO_GLYPH, str(each.message))]
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if len(others) < len(caught):
        console.warn(
            "No installed font has some characters of these names, so figures show boxes for them. "
            f"Install one, such as Noto Sans CJK, and delete {matplotlib.get_cachedir()}."
        )


def wrapped(name: str, columns: int, lines: int = 3) -> str:
    """A name on up to that many lines, each about that many Latin letters wide."""
    characters = columns * len(name) // max(text_table.width(name), 1)
    return textwrap.fill(name, max(characters, 2), max_lines=lines, placeholder="…")


@functools.cache
def _east_asian_fonts() -> list[str]:
    names = {font.name for font in font_manager.fontManager.ttflist}
    return sorted(filter(_EAST_ASIAN.search, names), key=lambda name: ("Sans" not in name, name))[
        :3
    ]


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
