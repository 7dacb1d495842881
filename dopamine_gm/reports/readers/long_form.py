"""Tables with one score a row: what a report writes, and what anyone can type."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dopamine_gm.basics.csv_table import LONG_FORM, Table, UnknownLayout
from dopamine_gm.reports.readers import columns
from dopamine_gm.reports.results import PROTOCOL, UNKNOWN_GAME, Run, axes_of, check_count

KEYS = ("game", "score")
_TOTALS = {"total", "sum", "mean", "average", "median", "iqm"}
_KINDS = {"train": "train", "training": "train", "eval": "eval", "evaluation": "eval"}
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def read(table: Table, returns: str, notes: list[str], is_described: bool = False) -> list[Run]:
    """Of a run with both 'train' and 'eval' returns, takes `returns`.

    A table that `--columns` has described may be one run, without a seed or a game.
    """
    rows = _Rows(table, is_described)
    if missing := np.isnan(rows.scores).sum():
        notes.append(f"{table.path} has {missing} rows without a score, which are left out.")
    runs = []
    for by_kind in rows.groups():
        if len(by_kind) > 1 and "" in by_kind:
            raise table.error(
                by_kind[""].min(), "write train or eval under returns, as its run does"
            )
        kind = returns if returns in by_kind else next(iter(by_kind))
        runs.append(rows.run(by_kind[kind], kind or _kind_in(table.titles["score"])))
    if not table.has("method") and rows.others:
        notes.append(
            f"{table.path} has no column named method, so all its rows count as one. Not read: "
            f"{', '.join(rows.others)}."
        )
    kept = [run for run in runs if not _TOTALS & {run.game.lower(), run.seed.lower()}]
    if totals := len(runs) - len(kept):
        notes.append(f"{table.path} has {totals} totals or averages, which are left out.")
    return kept


class _Rows:
    """A table's columns as arrays. Without `iteration` or `frames`, each row is a final score."""

    def __init__(self, table: Table, is_described: bool) -> None:
        self._table = table
        self._seed = next(filter(table.has, ("seed", "run", "trial")), "seed")
        known = (*LONG_FORM, "frames", self._seed, *PROTOCOL)
        self.others = [name for name in table.columns if name not in known]
        self._clock = next(filter(table.has, ("iteration", "frames")), None)
        # Another column may well be the seed under another name.
        if not (table.has(self._seed) or is_described) and (self.others or self._clock):
            raise UnknownLayout(
                f"{table.path} needs exactly one column named 'seed'.", [*table.titles.values()]
            )
        named = filter(table.has, ("method", "game", self._seed, *PROTOCOL))
        self._texts = {name: table.coded(name, name in PROTOCOL) for name in named}
        methods = self._texts["method"][1] if table.has("method") else []
        # A sweep's axes show in its methods' names too.
        self._axes = [
            name
            for name in table.columns
            if any(f"{table.titles[name].rpartition('.')[2]}=" in method for method in methods)
        ]
        self._texts |= {name: table.coded(name, True) for name in self._axes}
        self.scores = table.numbers("score")
        # A last row of totals may have its label in a column that is not read.
        for name in self.others[:1] if len(self.scores) > 1 else ():
            first, last = (table.cell(row, name).lower() for row in (0, len(self.scores) - 1))
            self.scores[-1] = np.nan if last in _TOTALS and first != last else self.scores[-1]
        self._frames = table.numbers("frames") if table.has("frames") else None
        self._times = (
            table.numbers(self._clock) if self._clock else np.full_like(self.scores, np.nan)
        )
        self._starts_at_0 = 0 in self._times

    def groups(self) -> Iterator[dict[str, np.ndarray]]:
        """For each run, its rows in order of time, by kind of return."""
        table = self._table
        seeds = self._classes(self._seed, lambda seed: re.sub(r"[.,]0+$", "", seed))
        keys = [
            self._classes("method", str.casefold),
            self._classes("game", str.casefold),
            seeds if table.has(self._seed) or self._clock else np.arange(len(seeds)),
            self._classes("returns", _kind),
        ]
        order = np.lexsort([self._times, *keys[::-1]])
        starts = np.flatnonzero(np.any([np.diff(key[order], prepend=-1) != 0 for key in keys], 0))
        check_count(table.path, len(starts))
        by_run = itertools.groupby(
            np.split(order, starts)[1:], lambda rows: [key[rows[0]] for key in keys[:3]]
        )
        runs = [sorted(group, key=np.min) for _, group in by_run]
        for group in sorted(runs, key=lambda group: group[0].min()):
            yield {_kind(self._text("returns", rows[0])): rows for rows in group}

    def run(self, rows: np.ndarray, kind: str) -> Run:
        first, has_curve = rows.min(), self._has_curve(rows)
        method = self._text("method", first) or self._table.path.stem
        seed = re.sub(r"[.,]0+$", "", self._text(self._seed, first))
        seed = seed or f"{self._table.path.stem} {first}"
        is_counted = has_curve and self._clock == "iteration"
        iterations = (
            self._times[rows] + self._starts_at_0 if is_counted else np.arange(len(rows)) + 1
        )
        frames = self._frames[rows] if has_curve and self._frames is not None else None
        cells = {name: self._text(name, first) for name in PROTOCOL} | {"returns": kind}
        protocol = {name: _FLAGS.get(cell.lower(), cell) for name, cell in cells.items() if cell}
        game, axes = self._text("game", first) or UNKNOWN_GAME, self._axes_in(method, first)
        curve = iterations, frames, self.scores[rows]
        return Run(method, game, seed, *curve, protocol, "csv", has_curve=has_curve, axes=axes)

    def _axes_in(self, method: str, row: int) -> dict[str, str]:
        """Those that its name shows, in that order."""
        values = {self._table.titles[name]: self._text(name, row) for name in self._axes}
        places = {k: method.find(f"{k.rpartition('.')[2]}={v}") for k, v in values.items() if v}
        return {k: values[k] for k in sorted(places, key=places.__getitem__) if places[k] >= 0}

    def _has_curve(self, rows: np.ndarray) -> bool:
        """False for a lone row without a time. Refuses rows that cannot be put in order."""
        table, times = self._table, self._times[rows]
        if len(rows) == 1 and np.isnan(times[0]):
            return False
        for name, values in ((self._clock, self._times), ("frames", self._frames)):
            if name and values is not None and np.isnan(values[rows]).any():
                raise table.error(
                    rows[np.isnan(values[rows])][0], f"the {name} is empty. Fill it in"
                )
        if len(repeats := np.flatnonzero(~(np.diff(times) > 0))):
            earlier, row = rows[repeats[0] : repeats[0] + 2]
            what = (
                f"method, game, seed and {self._clock}" if self._clock else "method, game and seed"
            )
            lacking = ["method"] * (not table.has("method")) + ["iteration"] * (not self._clock)
            remedy = f", or add a column named {' or '.join(lacking)}" if lacking else ""
            remedy += f".{columns.advice([*table.titles.values()])} " * bool(self.others)
            raise table.error(
                row,
                f"it repeats the {what} of line {table.lines[earlier]}. Give each run its own "
                f"seed{remedy}",
            )
        return True

    def _text(self, column: str, row: int) -> str:
        if column not in self._texts:
            return ""
        codes, texts = self._texts[column]
        return texts[codes[row]]

    def _classes(self, column: str, meaning: Callable[[str], str]) -> np.ndarray:
        """For each row, a number that it shares with those whose text means the same."""
        if column not in self._texts:
            return np.zeros(len(self.scores), np.int32)
        codes, texts = self._texts[column]
        first: dict[str, int] = {}
        classes = [first.setdefault(meaning(text), code) for code, text in enumerate(texts)]
        return np.array(classes, np.int32)[codes]


def _kind(cell: str) -> str:
    return _KINDS.get(cell.lower(), "")


def _kind_in(title: str) -> str:
    """As in 'eval_episode_return'."""
    return next(filter(None, map(_kind, re.split(r"[\W_]+", title))), "")


def rows(runs: Sequence[Run]) -> Iterator[list[Any]]:
    """A header, then the unsmoothed scores, with frames if every curve has them."""
    with_frames = all(run.frames is not None for run in runs if run.has_curve)
    stated = [name for name in PROTOCOL if any(name in run.protocol for run in runs)]
    stated += [name for name in axes_of(runs) if name not in (*stated, *LONG_FORM, "frames")]
    yield [*LONG_FORM, *["frames"] * with_frames, *stated]
    uses = collections.Counter((run.method, run.game, run.seed) for run in runs)
    for number, run in enumerate(runs):
        seed = run.seed if uses[run.method, run.game, run.seed] == 1 else f"{run.seed} #{number}"
        facts = list(map((run.protocol | run.axes).get, stated))
        for i, score in enumerate(run.scores.tolist()):
            frames = [None if run.frames is None else int(run.frames[i])] * with_frames
            iteration = f"{run.iterations[i]:.10g}" if run.has_curve else None
            yield [run.method, run.game, seed, iteration, score, *frames, *facts]
