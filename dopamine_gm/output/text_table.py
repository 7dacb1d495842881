"""Tables for the console."""

import math
import unicodedata
from collections.abc import Callable, Sequence


def render(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    padded = ([x + " " * (w - width(x)) for x, w in zip(row, widths, strict=True)] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def width(text: str) -> int:
    """In columns, of which a Chinese, Japanese or Korean character takes two."""
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def number(value: float, decimals: int = 2) -> str:
    """With three digits instead where the units are so small that `decimals` would show few."""
    return f"{value:.3g}" if 0 < abs(value) < 10 ** (1 - decimals) else f"{value:,.{decimals}f}"


def column_format(values: Sequence[float | None]) -> Callable[[float | None], str]:
    """Shows numbers with the same decimals: enough for three digits of the largest of `values`."""
    largest = max((abs(value) for value in values if value), default=1)
    decimals = 1 if largest >= 100 else max(3, 2 - math.floor(math.log10(largest)))
    return lambda value: "-" if value is None else f"{value:z,.{decimals}f}"
