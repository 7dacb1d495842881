"""Stable-Baselines3's monitor files: a line of JSON, and then a row for each episode."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from dopamine_gm.basics import csv_table
from dopamine_gm.reports import atari_scores
from dopamine_gm.reports.readers import folders
from dopamine_gm.reports.results import UNKNOWN_GAME, Run

_POINTS = 100
_COLUMNS = ("r", "l", "t")
_EVALUATION = re.compile(r"(?i)(?<![a-z])(eval|evaluation|test|valid|validation)(?![a-z])")
_PHASE_FOLDERS = ("train", "training", "eval", "evaluation")


class Log(NamedTuple):
    """One environment's episodes, with the time at which each ended."""

    folder: Path
    game: str | None
    kind: str  # 'train' or 'eval'
    returns: np.ndarray
    lengths: np.ndarray
    times: np.ndarray


def is_one(path: Path) -> bool:
    return bool(re.search(r"(^|\.)monitor\.csv$", path.name.lower())) and path.is_file()


def of_run(folder: Path) -> list[Path]:
    """Those in a folder, and in any folders there that are named for training and evaluation."""
    phases = [child for child in folder.iterdir() if child.name.lower() in _PHASE_FOLDERS]
    return sorted(
        filter(is_one, (path for each in [folder, *phases] for path in each.glob("[!.]*")))
    )


def read(path: Path, file: TextIO) -> Log:
    top = list(itertools.islice(file, 10))
    # Not as JSON, whose quotes and comma a spreadsheet changes.
    game = re.search(r'env_id"+\s*:\s*"+(?!None")([^"]+)', "".join(top))
    start = re.search(r't_start"+\s*:\s*([0-9]+(\.[0-9]+)?)', "".join(top))
    table = csv_table.Table(path, itertools.chain(top, file), _COLUMNS)
    returns, lengths, times = columns = [table.numbers(name) for name in _COLUMNS]
    for name, values in zip(_COLUMNS, columns, strict=True):
        if np.isnan(values).any():
            raise table.error(
                int(np.isnan(values).argmax()), f"the {name} is empty. Delete the row"
            )
    if (lengths < 1).any():
        raise table.error(int(lengths.argmin()), "the length l must be at least 1. Delete the row")
    times = _on_one_clock(times, table) + (float(start[1]) if start else 0)
    folder = path.resolve().parent
    is_phase = folder.name.lower() in _PHASE_FOLDERS
    kind = "eval" if _EVALUATION.search(f"{folder.name * is_phase} {path.name}") else "train"
    return Log(
        folder.parent if is_phase else folder, game and game[1], kind, returns, lengths, times
    )


def _on_one_clock(times: np.ndarray, table: csv_table.Table) -> np.ndarray:
    """A run that was resumed appends to its file, with a clock that starts again from 0."""
    falls = np.diff(times, prepend=0) < 0
    if len(times) > 2 and falls[1:].all():
        return times  # The newest episode comes first.
    if falls.sum() > max(2, len(times) / 4):
        raise table.error(
            int(falls.argmax()),
            "t falls here, and more often than restarts would explain. Put the rows back in the "
            "order in which they were written",
        )
    return times + np.cumsum(falls * np.roll(times, 1))


def runs(logs: Sequence[Log], root: Path, returns: str) -> list[Run]:
    """One folder's logs of a game are environments of one run, as Stable-Baselines3 has it.

    Of a run that has both 'train' and 'eval' logs, it takes `returns`.
    """
    by_game: dict[str | None, dict[str, list[Log]]] = collections.defaultdict(dict)
    for log in logs:
        if len(log.returns):
            by_game[log.game].setdefault(log.kind, []).append(log)
    return [
        _run(kinds.get(returns) or next(iter(kinds.values())), kinds.get("train"), root)
        for kinds in by_game.values()
    ]


def _run(logs: list[Log], training: list[Log] | None, root: Path) -> Run:
    """An iteration is a hundredth of its steps, and its score the mean of the episodes there."""
    folder, stated, kind = logs[0][:3]
    method, in_path = folders.names_in(folder, root, stated)
    returns, steps, times = _in_order(logs)
    if kind == "eval" and training:
        _, trained, ended = _in_order(training)
        steps = np.append(0, trained)[ended.searchsorted(times, "right")]
    _, parts, counts = np.unique(
        np.ceil(_POINTS * steps / max(steps[-1], 1)), return_inverse=True, return_counts=True
    )
    # A monitor lies below Stable-Baselines3's own frame skip, and so sees only the task's.
    skips = stated and atari_scores.find(stated) and "noframeskip" not in stated.lower()
    frames = steps[counts.cumsum() - 1] * (4 if skips else 1)
    return Run(
        method or "Stable-Baselines3",
        stated or in_path or UNKNOWN_GAME,
        folder.name,
        np.arange(len(counts)) + 1,
        frames if training else None,  # Evaluation's own steps say nothing of training's.
        np.bincount(parts, returns) / counts,
        protocol={"returns": kind},
        variant="Stable-Baselines3",
    )


def _in_order(logs: list[Log]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each episode's return, the steps by its end, and the time of that."""
    returns, lengths, times = np.concatenate([log[3:] for log in logs], 1)
    order = np.argsort(times, kind="stable")
    return returns[order], lengths[order].cumsum(), times[order]
