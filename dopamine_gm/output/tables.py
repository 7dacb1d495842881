"""CSV files as people and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from dopamine_gm.errors import ConfigError

LONG_FORM = ("method", "game", "seed", "iteration", "score")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
# For each decimal mark, a number whose other mark, if any, groups its thousands.
_NUMBER = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d*)([{mark}]\d*)?(e[+-]?\d+)?")
    for mark, group in (".,", ",.")
}


class UnknownLayout(ConfigError):
    """A file that is not a results file at all."""


def write(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """Keeps a spreadsheet from running a name as a formula. `Table` undoes it."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def rows_of(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ConfigError(f"{path}, line {reader.line_num}: {error}. Check the quotes.") from None


class Table:
    """The rows below the first line that names all of `keys`, in any order and case."""

    def __init__(
        self, path: Path, text: str, keys: Iterable[str] = ("method", "game", "score")
    ) -> None:
        self.path, self._keys = path, set(keys)
        self.delimiter, self._header, rows = self._find_header(text)
        self.lines: list[int] = []
        self._rows: list[list[str]] = []
        for line, row in rows:
            if _column_names(row) == self._header:
                continue  # as in files joined end to end
            if any(row[len(self._header) :]):
                raise ConfigError(
                    f"{path}, line {line}, has more cells than the header. Put quotes around "
                    f"any value that holds {self.delimiter!r}."
                )
            self.lines.append(line)
            self._rows.append(row + [""] * (len(self._header) - len(row)))

    @property
    def columns(self) -> list[str]:
        return list(filter(None, self._header))

    def has(self, *columns: str) -> bool:
        return all(column in self._header for column in columns)

    def cells(self, column: str) -> list[str]:
        if self._header.count(column) != 1:
            raise ConfigError(
                f"{self.path} needs exactly one column named {column!r}; the long form has "
                f"{', '.join(LONG_FORM)}."
            )
        index = self._header.index(column)
        return [row[index] for row in self._rows]

    def texts(self, column: str) -> list[str]:
        cells = self.cells(column)
        if "" in cells:
            raise self.error(cells.index(""), f"the {column} is empty. Fill it in on every row")
        return [re.sub(r"^'(?=[=+@-])", "", unicodedata.normalize("NFC", cell)) for cell in cells]

    def numbers(self, column: str) -> np.ndarray:
        """NaN where missing. The whole column decides between a decimal point and comma."""
        cells = [
            re.sub(r"[\s']", "", cell.lower().replace("−", "-")) for cell in self.cells(column)
        ]
        readings = {mark: [_number(cell, mark) for cell in cells] for mark in ".,"}
        fits = [mark for mark, values in readings.items() if None not in values]
        if not fits:
            values = min(readings.values(), key=lambda values: values.count(None))
            row = values.index(None)
            raise self.error(
                row, f"the {column} {cells[row]!r} is not a number like the others. Correct it"
            )
        if len(fits) == 2:
            for row, (point, comma) in enumerate(zip(*readings.values(), strict=True)):
                # Only a file with semicolons is likely to group thousands with points.
                if point != comma and (
                    "," in cells[row] or ("." in cells[row] and self.delimiter == ";")
                ):
                    raise self.error(
                        row,
                        f"the {column} {cells[row]!r} could be {point:g} or {comma:g}. Save the "
                        "file with commas between cells and no thousands separators",
                    )
        return np.array(readings[fits[0]], float)

    def error(self, row: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {self.lines[row]}: {problem}.")

    def _find_header(self, text: str) -> tuple[str, list[str], Iterator[tuple[int, list[str]]]]:
        lines = text.split("\n")
        for start, line in enumerate(lines[:100]):
            for delimiter in ",;\t|":
                _, cells = next(rows_of(line, delimiter, self.path), (0, []))
                header = _column_names(cells)
                if self._keys <= set(header):
                    below = "\n" * (start + 1) + "\n".join(lines[start + 1 :])
                    return delimiter, header, rows_of(below, delimiter, self.path)
        raise UnknownLayout(f"{self.path} has no header with the columns {', '.join(LONG_FORM)}.")


def _column_names(cells: list[str]) -> list[str]:
    return [cell.lower().replace(" ", "_").replace("-", "_") for cell in cells]


def _number(cell: str, mark: str) -> float | None:
    if cell in _MISSING:
        return math.nan
    if not (_NUMBER[mark].fullmatch(cell) and re.match(r"[^e]*\d", cell)):
        return None
    return float(cell.replace("," if mark == "." else ".", "").replace(",", "."))
