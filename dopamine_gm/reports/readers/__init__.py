"""Finds the runs in a report's sources, and decides which of them are seeds of one method."""

import collections
import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from dopamine_gm.basics import csv_table, games
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import files
from dopamine_gm.reports import atari_scores
from dopamine_gm.reports.readers import columns, folders, long_form, monitor, published
from dopamine_gm.reports.results import Run
from dopamine_gm.runs import manifest
from dopamine_gm.runs.folder import RunFolder

MAX_FILE_BYTES = 500_000_000
_MOST_NAMED = 5
REPORT_MARKS = {
    "report.html": b"<title>Comparison of methods</title>",
    "summary.csv": b"method,iqm,iqm_low",
    "curves.csv": b"method,game,seed,iteration,score",
}


def read_sources(
    sources: Sequence[str],
    returns: str,
    notes: list[str],
    seen: set[Path] | None = None,
    titles: Mapping[str, str] | None = None,
) -> list[Run]:
    """Reads each 'PATH' or 'NAME=PATH', preferring 'train' or 'eval' returns.

    It adds to `notes`, and adds each path that it reads to `seen`. `titles` are those that
    `--columns` gives.
    """
    runs: list[Run] = []
    seen = set() if seen is None else seen
    for source in sources:
        name, path = _split(source)
        finder = _Finder(path, returns, notes, seen, titles or {})
        found = [run for run in finder.runs() if len(run.scores)]
        if not found:
            notes.append(f"{path} adds no scores.")
        found = _without_copies(found, notes)
        _tell_variants_apart(found)
        several = len({run.method for run in found}) > 1
        for run in found if name else ():
            run.method, run.variant = f"{name}: {run.method}" if several else name, ""
        runs += found
    if not runs:
        raise ConfigError(
            f"No scores in {', '.join(sources)}. A source is a run or sweep with a finished "
            "iteration, or a results file (see docs/reports.md). " + " ".join(notes)
        )
    runs = _without_copies(runs, notes)
    _tell_variants_apart(runs)
    _unify_spellings(runs)
    _tell_tasks_apart(runs, notes)
    return runs


def _split(source: str) -> tuple[str, Path]:
    """Either side may hold '=' itself, so take the first split whose path exists."""
    cuts = [-1, *(match.start() for match in re.finditer("=", source))]
    for cut in cuts:
        if source[cut + 1 :] and (path := Path(source[cut + 1 :]).expanduser()).exists():
            return source[: max(cut, 0)].strip(), path
    raise ConfigError(f"There is no file or folder {source[cuts[-1] + 1 :]!r}. Check the path.")


class _Finder:
    def __init__(
        self, root: Path, returns: str, notes: list[str], seen: set[Path], titles: Mapping[str, str]
    ) -> None:
        self._root, self._returns, self._notes, self._seen = root, returns, notes, seen
        self._titles = titles
        self._left_out: list[str] = []

    def runs(self) -> Iterator[Run]:
        found = list(self._visit(self._root))
        self._notes += [f"Left out: {reason}" for reason in self._left_out[:_MOST_NAMED]]
        if (others := len(self._left_out) - _MOST_NAMED) > 0:
            self._notes.append(
                f"Left out: {others:,} more files in {self._root} that are not results."
            )
        # A report's curves repeat its sources, and so count only in a folder that has no others.
        if not found and (self._root / "report.html").exists() and _written_by_report(self._root):
            return self._visit(self._root / "curves.csv")
        return iter(found)

    def _visit(self, path: Path) -> Iterator[Run]:
        # A run that counted twice would narrow the intervals.
        if path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        if path.is_file():
            yield from self._file(path)
        elif (path / manifest.MANIFEST).exists():
            yield from self._sweep(path)
        elif RunFolder(path).info.exists():
            yield folders.read_run(RunFolder(path), self._returns)
        elif log := folders.newest_stock_log(path):
            yield folders.read_stock_run(_within_limit(log), self._root, self._returns)
        else:
            skipped, children = _written_by_report(path), sorted(path.glob("[!.]*"))
            monitors = [each for each in monitor.of_run(path) if each.resolve() not in self._seen]
            self._seen.update(each.resolve() for each in monitors)
            yield from self._monitors(monitors)
            for child in children:
                if child.is_dir():
                    yield from self._visit(child)
                elif (
                    child.suffix.lower() in (".csv", ".tsv", ".json") and child.name not in skipped
                ):
                    yield from self._file_in_folder(child)

    def _sweep(self, path: Path) -> Iterator[Run]:
        cells = manifest.read_manifest(path)
        started = 0
        for cell in cells:
            if (path / cell.folder).is_dir() and RunFolder(path / cell.folder).read_scores():
                started += 1
                for run in self._visit(path / cell.folder):
                    run.method, run.axes = cell.label, cell.axes
                    yield run
        if started < len(cells):
            self._notes.append(
                f"{len(cells) - started} of {path}'s {len(cells)} cells have no scores yet."
            )

    def _file_in_folder(self, path: Path) -> Iterator[Run]:
        if published.is_wanted(path, self._returns):
            try:
                yield from self._visit(path)
            except csv_table.UnknownLayout as error:
                self._left_out.append(str(error))

    def _file(self, path: Path) -> list[Run]:
        if monitor.is_one(path):
            return self._monitors([path])
        with _opened(path) as file:
            if path.suffix.lower() == ".json":
                runs = published.read_json(path, file.read())
                if empty := sum(not len(run.scores) for run in runs):
                    self._notes.append(
                        f"{path} has {empty} runs without a score, which are left out."
                    )
                return runs
            if published.MMDRL_FILE.fullmatch(path.name):
                return published.read_mmdrl(path, file.read())
            try:
                return self._table(path, file)
            except csv_table.UnknownLayout as error:
                raise csv_table.UnknownLayout(f"{error}{columns.advice(error.titles)}") from None

    def _table(self, path: Path, file: TextIO) -> list[Run]:
        table = csv_table.Table(
            path, file, ["score"] if self._titles else long_form.KEYS, self._titles
        )
        if table.lines and not table.has("iteration") and "[" in table.cell(0, "score"):
            return published.read_multiquadric(table)
        unmet = [title for title in self._titles.values() if not table.has_title(title)]
        is_described = len(unmet) < len(self._titles)
        if is_described and unmet:
            raise csv_table.UnknownLayout(
                f"{path} has no column {unmet[0]!r}.", [*table.titles.values()]
            )
        return long_form.read(table, self._returns, self._notes, is_described)

    def _monitors(self, paths: list[Path]) -> list[Run]:
        logs = []
        for path in paths:
            with _opened(path) as file:
                logs.append(monitor.read(path, file))
        return monitor.runs(logs, self._root, self._returns)


def _opened(path: Path) -> contextlib.AbstractContextManager[TextIO]:
    return csv_table.opened(_within_limit(path))


def _within_limit(path: Path) -> Path:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(
            f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Keep one score an iteration."
        )
    return path


def _written_by_report(folder: Path) -> Collection[str]:
    """The tables there that are a report's own, even if they have been edited since."""
    is_report = (folder / ".report.json").exists() or files.has_marks(folder, REPORT_MARKS)
    return REPORT_MARKS if is_report else ()


def _without_copies(runs: list[Run], notes: list[str]) -> list[Run]:
    """A run that counted twice would narrow the intervals. Of its copies, the longest stays."""
    kept: dict[tuple[object, ...], list[Run]] = collections.defaultdict(list)
    copies = []
    for run in sorted(runs, key=lambda run: (-len(run.scores), run.variant == "csv")):
        # Dopamine records no seed, but no two runs take exactly the same time.
        which = run.steps_per_second if run.variant == folders.STOCK else None
        alike = kept[run.method.casefold(), games.key(run.game), which or run.seed]
        if any(_repeats(run, other) for other in alike):
            copies.append(run)
        else:
            alike.append(run)
    if copies:
        methods = ", ".join(dict.fromkeys(run.method for run in copies))
        notes.append(f"Left out, as copies of other runs: {len(copies)} of {methods}.")
    left_out = set(map(id, copies))
    return [run for run in runs if id(run) not in left_out]


def _repeats(run: Run, longer: Run) -> bool:
    variants = {run.variant, longer.variant} - {"csv", ""}
    minatar = {each.game.lower().startswith("minatar/") for each in (run, longer)}
    same_kind = len(variants) <= 1 and len(minatar) == 1
    marks = [set(each.task_marks) for each in (run, longer)]
    same_kind &= not all(marks) or bool(marks[0] & marks[1])
    return same_kind and np.array_equal(run.scores, longer.scores[: len(run.scores)])


def _tell_variants_apart(runs: list[Run]) -> None:
    variants = collections.defaultdict(set)
    for run in runs:
        variants[run.method].add(run.variant)
    for run in runs:
        if len(variants[run.method]) > 1 and run.variant:
            run.method = f"{run.method} [{run.variant}]"


def _tell_tasks_apart(runs: list[Run], notes: list[str]) -> None:
    """Runs are of one task if they share a mark: its code, or else how it behaved."""
    tasks: dict[str, dict[str, str]] = collections.defaultdict(dict)  # by game and mark
    for run in (run for run in runs if run.task_marks):
        known = tasks[run.game]
        met = [known[mark] for mark in run.task_marks if mark in known] or [run.task_marks[0]]
        known |= {mark: met[0] for mark, task in known.items() if task in met}
        known |= dict.fromkeys(run.task_marks, met[0])
    several = {game for game, known in tasks.items() if len(set(known.values())) > 1}
    for run in runs:
        if run.game in several and run.task_marks:
            run.game = f"{run.game} [{tasks[run.game][run.task_marks[0]][:6]}]"
    if several:
        notes.append(
            f"Different tasks have the same name, and count as different games: "
            f"{', '.join(sorted(several))}. The hash in brackets is in each run's run.json."
        )


def _unify_spellings(runs: list[Run]) -> None:
    """Each game and method takes its standard spelling, or else the first one met."""
    spellings: dict[tuple[str, str], str] = {}
    for run in runs:
        method, game = (
            name if name.isprintable() else "".join(c if c.isprintable() else " " for c in name)
            for name in (run.method, run.game)
        )
        run.method = spellings.setdefault(("method", method.casefold()), method)
        # Versions of a task are different games.
        identity = (
            f"minatar/{games.key(game)}" if game.lower().startswith("minatar/") else game.casefold()
        )
        run.game = atari_scores.find(game) or spellings.setdefault(("game", identity), game)
