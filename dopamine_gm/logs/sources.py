"""Opens logs: a CSV file, a Parquet file, a DataFrame or a Minari data set."""

import collections
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dopamine_gm.basics import csv_table
from dopamine_gm.errors import ConfigError
from dopamine_gm.logs.columns import Column, Source, check_size, no_column

EXAMPLE = "episode=Machine,reward=Profit"
NAME_THEM = f'If it has another title, say so, as in --columns "{EXAMPLE}".'
_FILL = "is missing. Fill it in, or take that column or that whole episode out"
_BLOCK = 2**24  # bytes


def of(logs: Any, needed: Sequence[str]) -> Source:
    """A CSV file's header is the first line that has the `needed` titles."""
    if isinstance(logs, pd.DataFrame):
        return _of_frame(logs, "The table")
    if hasattr(logs, "iterate_episodes"):
        return _of_minari(logs)
    if not isinstance(logs, str | os.PathLike):
        raise ConfigError(
            "logs must be a path, a pandas DataFrame or a Minari data set, and not a "
            f"{type(logs).__name__}."
        )
    if not (path := Path(logs).expanduser()).exists():
        raise ConfigError(f"There is no file {path}.")
    if (path / "data/metadata.json").exists():
        return _of_minari(_minari().MinariDataset(path / "data"))
    if path.suffix.lower() in (".parquet", ".pq"):
        return _of_parquet(path)
    return _of_csv(path, needed)


def _of_csv(path: Path, needed: Sequence[str]) -> Source:
    with csv_table.opened(path) as file:
        lines = separators = 0
        for block in iter(lambda: file.read(_BLOCK), ""):
            lines += block.count("\n")
            separators += max(map(block.count, csv_table.DELIMITERS))
            check_size(str(path), lines - 1, 1 + separators // max(lines, 1))
        file.seek(0)
        try:
            table = csv_table.Table(path, file, map(csv_table.column_name, needed))
        except csv_table.UnknownLayout as error:
            found = set(map(csv_table.column_name, error.titles))
            lacking = next(x for x in needed if csv_table.column_name(x) not in found)
            raise no_column(str(path), lacking, error.titles, NAME_THEM) from None

    def read(title: str) -> Column:
        if not table.holds_numbers(name := csv_table.column_name(title)):
            return Column.of_words(*table.coded(name))
        if (gaps := np.isnan(values := table.numbers(name))).any():
            raise table.error(int(gaps.argmax()), f"the {title} {_FILL}")
        return Column.of_numbers(values)

    def read_ids(title: str) -> np.ndarray:
        return table.coded(csv_table.column_name(title))[0]

    titles = [table.titles[name] for name in table.columns]
    return Source(str(path), titles, read, read_ids, lambda row: f"line {table.lines[row]}")


def _of_parquet(path: Path) -> Source:
    import pyarrow.dataset

    try:
        data = pyarrow.dataset.dataset(path)
        check_size(str(path), data.count_rows(), len(data.schema))
        return _of_frame(pd.read_parquet(path), str(path))
    except pyarrow.ArrowException as error:
        raise ConfigError(f"{path} cannot be read as Parquet: {error}") from None


def _of_frame(frame: pd.DataFrame, name: str, place: Callable[[int], str] | None = None) -> Source:
    check_size(name, *frame.shape)
    frame = frame.reset_index([x for x in frame.index.names if x and x not in frame] or [])
    frame = frame.rename(columns=lambda title: str(title).strip())

    def coded(title: str) -> tuple[np.ndarray, Any]:
        try:
            codes, values = pd.factorize(frame[title])
        except TypeError, ValueError:
            raise ConfigError(
                f"{name} must have one column {title!r}, with one number or word in each cell."
            ) from None
        if (codes < 0).any():
            raise source.error(int(codes.argmin()), f"the {title} {_FILL}")
        return codes, values

    def read(title: str) -> Column:
        codes, values = coded(title)
        numbers = pd.to_numeric(np.array(values, object), errors="coerce")
        if numbers.dtype == bool or np.isnan(numbers).mean() > 0.5:
            return Column.of_words(codes, list(values))
        if (is_wrong := ~np.isfinite(numbers)[codes]).any():
            row = int(is_wrong.argmax())
            problem = f"the {title} {values[codes[row]]!r} is not a finite number like the others"
            raise source.error(row, f"{problem}. Correct it")
        return Column.of_numbers(numbers[codes])

    # Pandas gives such a title to an index that was saved with a table.
    titles = [title for title in frame.columns if title and not title.startswith("Unnamed: ")]
    place = place or (lambda row: f"row {frame.index[row]}")
    source = Source(name, titles, read, lambda title: coded(title)[0], place)
    return source


def _of_minari(data: Any) -> Source:
    check_size(name := f"The data set {data.id}", data.total_steps, 1)
    parts = collections.defaultdict(list)
    for episode in data.iterate_episodes():
        if np.ndim(episode.actions) != 1:
            raise ConfigError(f"{name} has continuous or compound actions. They must be Discrete.")
        count = len(episode.rewards)
        columns = {"episode": np.full(count, episode.id), "step": np.arange(count)}
        columns |= {"action": episode.actions, "reward": episode.rewards}
        columns |= {"terminated": episode.terminations, "truncated": episode.truncations}
        for title, values in _flattened("observation", episode.observations):
            columns[f"observation_{title}" if title in columns else title] = values[:count]
        check_size(name, data.total_steps, len(columns))
        for title, values in columns.items():
            parts[title].append(values)
    frame = pd.DataFrame({title: np.concatenate(each) for title, each in parts.items()})
    return _of_frame(frame, name, lambda x: f"episode {frame.episode[x]}, step {frame.step[x]}")


def _flattened(title: str, observations: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A column for each entry, such as `observation_0`, or a Dict's under their keys."""
    if isinstance(observations, Mapping):
        for key, part in observations.items():
            yield from _flattened(key if title == "observation" else f"{title}_{key}", part)
    elif isinstance(observations, tuple):
        for index, part in enumerate(observations):
            yield from _flattened(f"{title}_{index}", part)
    elif (table := np.reshape(observations, (len(observations), -1))).shape[1] == 1:
        yield title, table[:, 0]
    else:
        yield from _flattened(title, tuple(table.T))


def _minari() -> Any:
    try:
        import minari
    except ImportError:
        raise ConfigError("A Minari data set needs: pip install 'dopamine-gm[minari]'") from None
    return minari
