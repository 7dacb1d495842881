"""Tables for the console."""

from collections.abc import Sequence


def render(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def number(value: float, decimals: int = 2) -> str:
    """With three digits instead where the units are so small that `decimals` would show few."""
    return f"{value:.3g}" if 0 < abs(value) < 10 ** (1 - decimals) else f"{value:,.{decimals}f}"
