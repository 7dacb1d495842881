"""The long form, with one score a row: what a report writes, and what anyone can type."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dopamine_gm.output.tables import LONG_FORM, Table
from dopamine_gm.reports.results import PROTOCOL, Run

_KINDS = {"train": "train", "training": "train", "eval": "eval", "evaluation": "eval"}
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def read(table: Table, returns: str, notes: list[str]) -> list[Run]:
    """Of a run with both 'train' and 'eval' returns, takes `returns`."""
    names = list(zip(*map(table.texts, LONG_FORM[:3]), strict=True))
    columns = {
        name: table.numbers(name)
        for name in ("iteration", "frames")
        if name == "iteration" or table.has(name)
    }
    for name, values in columns.items():
        if np.isnan(values).any():
            raise table.error(int(np.isnan(values).argmax()), f"the {name} is empty. Fill it in")
    iterations, scores = columns["iteration"], table.numbers("score")
    if missing := np.isnan(scores).sum():
        notes.append(f"{table.path} has {missing} rows without a score, which are left out.")
    stated = {name: table.cells(name) for name in PROTOCOL if table.has(name)}
    kinds = [_KINDS.get(cell.lower(), "") for cell in stated.pop("returns", [""] * len(names))]

    counts = iterations + (0 in iterations)
    runs = []
    for seed, by_kind in _group(table, names, kinds, iterations):
        if len(by_kind) > 1 and "" in by_kind:
            raise table.error(
                min(by_kind[""].values()), "write train or eval under returns, as its run does"
            )
        kind = returns if returns in by_kind else next(iter(by_kind))
        order = [row for _, row in sorted(by_kind[kind].items())]
        first = min(order)
        method, game, _ = names[first]
        frames = columns["frames"][order] if "frames" in columns else None
        cells = {"returns": kind} | {name: column[first] for name, column in stated.items()}
        protocol = {name: _FLAGS.get(cell.lower(), cell) for name, cell in cells.items() if cell}
        runs.append(Run(method, game, seed, counts[order], frames, scores[order], protocol, "csv"))
    return runs


def _group(
    table: Table, names: Sequence[tuple[str, ...]], kinds: Sequence[str], iterations: np.ndarray
) -> list[tuple[str, dict[str, dict[float, int]]]]:
    """For each run, its seed and its rows by kind of return and by iteration."""
    by_run: dict[tuple[str, ...], dict[str, dict[float, int]]] = collections.defaultdict(dict)
    for row, (method, game, seed) in enumerate(names):
        by_kind = by_run[method.casefold(), game.casefold(), re.sub(r"[.,]0+$", "", seed)]
        earlier = by_kind.setdefault(kinds[row], {}).setdefault(iterations[row], row)
        if earlier != row:
            raise table.error(
                row,
                f"it repeats the method, game, seed and iteration of line {table.lines[earlier]}. "
                "Give each run its own seed",
            )
    return [(seed, by_kind) for (*_, seed), by_kind in by_run.items()]


def rows(runs: Sequence[Run]) -> Iterator[list[Any]]:
    """A header, then the unsmoothed scores, with frames if every run has them."""
    with_frames = all(run.frames is not None for run in runs)
    stated = [name for name in PROTOCOL if any(name in run.protocol for run in runs)]
    yield [*LONG_FORM, *["frames"] * with_frames, *stated]
    uses = collections.Counter((run.method, run.game, run.seed) for run in runs)
    for number, run in enumerate(runs):
        seed = run.seed if uses[run.method, run.game, run.seed] == 1 else f"{run.seed} #{number}"
        protocol = [run.protocol.get(name) for name in stated]
        for i, score in enumerate(run.scores.tolist()):
            frames = [] if run.frames is None or not with_frames else [int(run.frames[i])]
            iteration = f"{run.iterations[i]:.10g}"
            yield [run.method, run.game, seed, iteration, score, *frames, *protocol]
