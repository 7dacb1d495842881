"""A table of logged steps in one form, whatever it was read from."""

import dataclasses
import difflib
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dopamine_gm.basics.csv_table import column_name
from dopamine_gm.errors import ConfigError

MAX_ROWS = 20_000_000
MAX_CELLS = 200_000_000
MAX_VALUES = 1024  # of the actions, and of a column of words
_FLAGS = {"true": True, "false": False}


class Column(NamedTuple):
    """Numbers [N], or for each row the place of its value among some `words`."""

    values: np.ndarray
    words: list[Any] | None = None

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> Column:
        """As integers, if all are whole."""
        is_whole = np.all(values % 1 == 0) and np.all(np.abs(values) < 2**53)
        return cls(values.astype(np.int64 if is_whole else float))

    @classmethod
    def of_words(cls, codes: np.ndarray, words: Sequence[Any]) -> Column:
        """Spellings that differ only in case become the commonest, and true or false a flag."""
        counts, spellings = np.bincount(codes, minlength=len(words)), dict[str, Any]()
        for place in np.argsort(-counts, kind="stable").tolist():
            spellings.setdefault(key_of(words[place]), words[place])
        places = {key: place for place, key in enumerate(sorted(spellings))}
        known = _FLAGS if places.keys() <= _FLAGS.keys() else spellings
        codes = np.array([places[key_of(word)] for word in words], np.int32)[codes]
        return cls(codes, [known[key] for key in places])

    def take(self, rows: Any) -> Column:
        return self._replace(values=self.values[rows])

    def as_list(self) -> list[Any]:
        values = self.values.tolist()
        return values if self.words is None else [self.words[place] for place in values]


@dataclasses.dataclass
class Source:
    """It reads a column only when that is asked for, and then refuses any empty cell in it."""

    name: str
    titles: list[str]
    read: Callable[[str], Column]  # by its title
    read_ids: Callable[[str], np.ndarray]  # the same as numbers from 0, with all spellings apart
    place: Callable[[int], str]  # where the row of that number is, such as 'line 7'

    def find(self, name: str) -> str | None:
        """The title of the column of that name, in any case."""
        return next((x for x in self.titles if column_name(x) == column_name(name)), None)

    def require(self, name: str, remedy: str) -> str:
        if (title := self.find(name)) is None:
            raise no_column(self.name, name, self.titles, remedy)
        return title

    def error(self, row: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.name}, {self.place(row)}: {problem}.")


def no_column(holder: str, name: object, titles: Sequence[str], remedy: str) -> ConfigError:
    nearest = difflib.get_close_matches(str(name), titles, 40, 0)
    listed = ", ".join(title for title in titles if title in nearest) or "none"
    return ConfigError(f"{holder} has no column {name!r}. Its columns are {listed}. {remedy}")


def key_of(value: Any) -> str:
    """The same for all spellings of a word, and for a whole number of any type."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return unicodedata.normalize("NFKC", str(int(value) if is_whole else value)).strip().casefold()


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise ConfigError(
            f"{name} has at least {rows:,} rows of {columns:,} columns. The limits are "
            f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells. Keep a random share of its episodes."
        )
