"""CSV files as people and spreadsheets save them."""

import array
import collections
import contextlib
import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from dopamine_gm.errors import ConfigError

LONG_FORM = ("method", "game", "seed", "iteration", "score")
DELIMITERS = ",;\t|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
# For each decimal mark, a number whose other mark, if any, groups its thousands.
_NUMBER = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d*)([{mark}]\d*)?(e[+-]?\d+)?")
    for mark, group in (".,", ",.")
}
_PLAIN = {mark: re.compile(rf"[0-9e+{mark}\r-]*") for mark in ".,"}
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[+-]\d+)?")
_ROWS_IN_A_BLOCK = 20_000
# No cell holds it, as text is read with universal newlines.
_JOINT = "\r"


class UnknownLayout(ConfigError):
    """A file that is not a results file at all. `titles` are its columns', if it has any."""

    def __init__(self, message: str, titles: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.titles = [title for title in titles if title]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def write(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """Keeps a spreadsheet from running a name as a formula. `Table` undoes it."""
    is_risky = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_risky and not _NEGATIVE.fullmatch(str(cell)) else cell


def rows_of(
    text: str | Iterable[str], delimiter: str, path: Path, lines_above: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield lines_above + reader.line_num, cells
    except csv.Error:
        raise ConfigError(
            f"{path}, line {lines_above + reader.line_num}: a cell is over "
            f"{csv.field_size_limit():,} characters long. Look for a quote that is never closed."
        ) from None


class Table:
    """The rows below the first line that names all of `keys`, in any order and case.

    It keeps a column as a few long strings, and so takes about the memory of its file.

    Args:
        aliases: for some names, the title of the column to take for it, where there is one.

    Attributes:
        titles: each column's name as it is written.
        lines: each row's number in the file.
    """

    def __init__(
        self,
        path: Path,
        text: str | Iterable[str],
        keys: Iterable[str] = ("method", "game", "score"),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.path, lines = path, _lines(text)
        self._aliases = {column_name(title): name for name, title in (aliases or {}).items()}
        above, self.delimiter, titles = self._find_header(lines, list(keys))
        self._header = self._names(titles)
        self.titles = dict(zip(self._header, titles, strict=True))
        self._first_title = titles[0]
        self.lines = array.array("q")
        self._blocks: list[list[str]] = []
        rows = self._even(rows_of(lines, self.delimiter, path, above))
        while block := list(itertools.islice(rows, _ROWS_IN_A_BLOCK)):
            self._blocks.append(list(map(_JOINT.join, zip(*block, strict=True))))

    @property
    def columns(self) -> list[str]:
        return list(filter(None, self._header))

    def has(self, *columns: str) -> bool:
        return all(column in self._header for column in columns)

    def has_title(self, title: str) -> bool:
        return column_name(title) in map(column_name, self.titles.values())

    def texts(self, column: str) -> list[str]:
        codes, texts = self.coded(column)
        return [texts[code] for code in codes]

    def coded(self, column: str, may_be_empty: bool = False) -> tuple[np.ndarray, list[str]]:
        """For each row, the place of its text in a list that has each spelling once."""
        known: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        codes = np.fromiter(map(known.__getitem__, self._each(column)), np.int32, len(self.lines))
        if "" in known and not may_be_empty:
            row = int(np.argmax(codes == known[""]))
            raise self.error(row, f"the {column} is empty. Fill it in on every row")
        return codes, [re.sub(r"^'(?=[=+@-])", "", unicodedata.normalize("NFC", x)) for x in known]

    def holds_numbers(self, column: str) -> bool:
        """Whether most of its first cells are numbers."""
        first = self._column(column)[:1]
        finite = np.isfinite(_numbers(first, ".")) | np.isfinite(_numbers(first, ","))
        return 2 * int(finite.sum()) > len(finite)

    def numbers(self, column: str) -> np.ndarray:
        """NaN where missing. The whole column decides between a decimal point and comma."""
        blocks = self._column(column)
        point = _numbers(blocks, ".")
        # Only a file with semicolons is likely to group thousands with points.
        marks = ",." if self.delimiter == ";" else ","
        if not np.isinf(point).any() and not any(m in block for block in blocks for m in marks):
            return point
        comma = _numbers(blocks, ",")
        values = min(point, comma, key=lambda reading: np.isinf(reading).sum())
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            cell = self.cell(row, column)
            raise self.error(
                row, f"the {column} {cell!r} is not a number like the others. Correct it"
            )
        if np.isinf(point).any() or np.isinf(comma).any():
            return values
        for row, cell in enumerate(self._each(column)):
            if point[row] != comma[row] and any(mark in cell for mark in marks):
                raise self.error(
                    row,
                    f"the {column} {cell!r} could be {point[row]:g} or {comma[row]:g}. Save the "
                    "file with commas between cells and no thousands separators",
                )
        return point

    def cell(self, row: int, column: str) -> str:
        block, place = divmod(row, _ROWS_IN_A_BLOCK)
        return self._column(column)[block].split(_JOINT)[place]

    def error(self, row: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {self.lines[row]}: {problem}.")

    def _column(self, name: str) -> list[str]:
        if self._header.count(name) != 1:
            form = f"; the long form has {', '.join(LONG_FORM)}" * (name in LONG_FORM)
            raise ConfigError(f"{self.path} needs exactly one column named {name!r}{form}.")
        return [block[self._header.index(name)] for block in self._blocks]

    def _each(self, column: str) -> Iterator[str]:
        return itertools.chain.from_iterable(block.split(_JOINT) for block in self._column(column))

    def _even(self, rows: Iterable[tuple[int, list[str]]]) -> Iterator[list[str]]:
        """As wide as the header."""
        header, width = self._header, len(self._header)
        first = self._first_title.lower()
        for line, row in rows:
            if row[0].lower() == first and self._names(row) == header:
                continue  # as in files joined end to end
            if len(row) != width and any(row[width:]):
                raise ConfigError(
                    f"{self.path}, line {line}, has more cells than the header. Put quotes around "
                    f"any value that holds {self.delimiter!r}."
                )
            self.lines.append(line)
            yield row if len(row) == width else (row + [""] * width)[:width]

    def _find_header(self, lines: Iterator[str], keys: list[str]) -> tuple[int, str, list[str]]:
        """Its line's number, its delimiter and its cells."""
        missing = keys
        titles: list[str] = []
        for number, line in enumerate(itertools.islice(lines, 100), 1):
            for delimiter in DELIMITERS:
                _, cells = next(rows_of([line], delimiter, self.path, number - 1), (0, []))
                lacking = [key for key in keys if key not in self._names(cells)]
                if not lacking:
                    return number, delimiter, cells
                if (len(lacking), -_words(cells)) < (len(missing), -_words(titles)):
                    missing, titles = lacking, cells
        lack = f" The nearest lacks {', '.join(missing)}." if missing != keys else ""
        raise UnknownLayout(
            f"{self.path} has no header with the columns {', '.join(keys)}.{lack}", titles
        )

    def _names(self, titles: list[str]) -> list[str]:
        """A column whose name another has taken by an alias is left without one."""
        names = list(map(column_name, titles))
        taken = {self._aliases[name] for name in names if name in self._aliases}
        return [self._aliases.get(name, "" if name in taken else name) for name in names]


def _words(cells: list[str]) -> int:
    """How many of them could be titles."""
    return sum(any(map(str.isalpha, cell)) for cell in cells)


def _lines(text: str | Iterable[str]) -> Iterator[str]:
    return io.StringIO(text, newline=None) if isinstance(text, str) else iter(text)


def column_name(title: str) -> str:
    return title.lower().replace(" ", "_").replace("-", "_")


def _numbers(blocks: list[str], mark: str) -> np.ndarray:
    """Under that decimal mark. A cell that is no number gives infinity."""

    def read(block: str) -> np.ndarray:
        if _PLAIN[mark].fullmatch(block):
            with contextlib.suppress(ValueError):
                return np.array([float(x or "nan") for x in block.replace(",", ".").split(_JOINT)])
        return np.array([_number(cell, mark) for cell in block.split(_JOINT)])

    return np.concatenate([np.empty(0), *map(read, blocks)])


def _number(cell: str, mark: str) -> float:
    cell = re.sub(r"[\s']", "", cell.lower().replace("−", "-"))
    if cell in _MISSING:
        return math.nan
    if not (_NUMBER[mark].fullmatch(cell) and re.match(r"[^e]*\d", cell)):
        return math.inf
    return float(cell.replace("," if mark == "." else ".", "").replace(",", "."))
