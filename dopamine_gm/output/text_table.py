"""Tables for the console."""

from collections.abc import Sequence


def render(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
