"""Stable-Baselines3's monitor files: a line of JSON, and then a row for each training episode."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from dopamine_gm.output import tables
from dopamine_gm.reports import atari_scores
from dopamine_gm.reports.readers import folders
from dopamine_gm.reports.results import Run

_POINTS = 100
_COLUMNS = ("r", "l", "t")


class Log(NamedTuple):
    """One environment's episodes, with the time at which each ended."""

    folder: Path
    game: str | None
    returns: np.ndarray
    lengths: np.ndarray
    times: np.ndarray


def is_one(path: Path) -> bool:
    return bool(re.search(r"(^|\.)monitor\.csv$", path.name.lower())) and path.is_file()


def read(path: Path, file: TextIO) -> Log:
    top = list(itertools.islice(file, 10))
    # Not as JSON, whose quotes and comma a spreadsheet changes.
    game = re.search(r'env_id"+\s*:\s*"+(?!None")([^"]+)', "".join(top))
    start = re.search(r't_start"+\s*:\s*([0-9]+(\.[0-9]+)?)', "".join(top))
    table = tables.Table(path, itertools.chain(top, file), _COLUMNS)
    returns, lengths, times = columns = [table.numbers(name) for name in _COLUMNS]
    for name, values in zip(_COLUMNS, columns, strict=True):
        if np.isnan(values).any():
            raise table.error(
                int(np.isnan(values).argmax()), f"the {name} is empty. Delete the row"
            )
    if (lengths < 1).any():
        raise table.error(int(lengths.argmin()), "the length l must be at least 1. Delete the row")
    times = times + (float(start[1]) if start else 0)
    return Log(path.resolve().parent, game[1] if game else None, returns, lengths, times)


def runs(logs: Sequence[Log], root: Path) -> list[Run]:
    """One folder's logs of a game are environments of one run, as Stable-Baselines3 has it."""
    by_game = collections.defaultdict(list)
    for log in logs:
        if len(log.returns):
            by_game[log.game].append(log)
    return [_run(group, root) for group in by_game.values()]


def _run(logs: list[Log], root: Path) -> Run:
    """An iteration is a hundredth of its steps, and its score the mean of the episodes there."""
    folder, stated = logs[0][:2]
    method, in_path = folders.names_in(folder, root)
    game = stated or in_path or folders.UNKNOWN_GAME
    returns, lengths, times = np.concatenate([log[2:] for log in logs], 1)
    order = np.argsort(times, kind="stable")
    steps = lengths[order].cumsum()
    _, parts, counts = np.unique(
        np.ceil(_POINTS * steps / steps[-1]), return_inverse=True, return_counts=True
    )
    # A monitor lies below Stable-Baselines3's own frame skip, and so sees only the task's.
    skips = stated and atari_scores.find(stated) and "noframeskip" not in stated.lower()
    return Run(
        method or "Stable-Baselines3",
        game,
        folder.name,
        np.arange(len(counts)) + 1,
        steps[counts.cumsum() - 1] * (4 if skips else 1),
        np.bincount(parts, returns[order]) / counts,
        protocol={"returns": "train"},
        variant="Stable-Baselines3",
    )
