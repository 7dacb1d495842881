"""Finds the runs in a report's sources, and decides which of them are seeds of one method."""

import collections
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dopamine_gm import games
from dopamine_gm.errors import ConfigError
from dopamine_gm.experiments import atari_scores, grid
from dopamine_gm.experiments.readers import folders, long_form, published, tables
from dopamine_gm.experiments.results import Run
from dopamine_gm.run_folder import RunFolder

MAX_FILE_BYTES = 500_000_000


def read_sources(sources: Sequence[str], returns: str, notes: list[str]) -> list[Run]:
    """Reads each 'PATH' or 'NAME=PATH', preferring 'train' or 'eval' returns. Adds to `notes`."""
    runs: list[Run] = []
    seen: set[Path] = set()
    for source in sources:
        name, path = _split(source)
        found = [run for run in _Finder(path, returns, notes, seen).runs() if len(run.scores)]
        if not found:
            notes.append(f"{path} adds no scores.")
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
    _tell_variants_apart(runs)
    _unify_spellings(runs)
    return runs


def _split(source: str) -> tuple[str, Path]:
    """Either side may hold '=' itself, so take the first split whose path exists."""
    cuts = [-1, *(match.start() for match in re.finditer("=", source))]
    for cut in cuts:
        if source[cut + 1 :] and (path := Path(source[cut + 1 :]).expanduser()).exists():
            return source[: max(cut, 0)].strip(), path
    raise ConfigError(f"There is no file or folder {source[cuts[-1] + 1 :]!r}. Check the path.")


class _Finder:
    def __init__(self, root: Path, returns: str, notes: list[str], seen: set[Path]) -> None:
        self._root, self._returns, self._notes, self._seen = root, returns, notes, seen

    def runs(self) -> Iterator[Run]:
        return self._visit(self._root)

    def _visit(self, path: Path) -> Iterator[Run]:
        # A run that counted twice would narrow the intervals.
        if path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        if path.is_file():
            yield from self._file(path)
        elif (path / grid.MANIFEST).exists():
            yield from self._sweep(path)
        elif RunFolder(path).info.exists():
            yield folders.read_run(RunFolder(path), self._returns)
        elif log := folders.newest_stock_log(path):
            yield folders.read_stock_run(_within_limit(log), self._root, self._returns)
        elif path == self._root or not (path / "report.html").exists():
            for child in sorted(path.glob("[!.]*")):
                if child.is_dir():
                    yield from self._visit(child)
                elif child.suffix.lower() in (".csv", ".tsv", ".json"):
                    yield from self._file_in_folder(child)

    def _sweep(self, path: Path) -> Iterator[Run]:
        cells = grid.read_manifest(path)
        started = 0
        for cell in cells:
            if (path / cell.folder).is_dir() and RunFolder(path / cell.folder).read_scores():
                started += 1
                for run in self._visit(path / cell.folder):
                    run.method = cell.method
                    yield run
        if started < len(cells):
            self._notes.append(
                f"{len(cells) - started} of {path}'s {len(cells)} cells have no scores yet."
            )

    def _file_in_folder(self, path: Path) -> Iterator[Run]:
        if published.is_wanted(path, self._returns):
            try:
                yield from self._visit(path)
            except tables.UnknownLayout as error:
                self._notes.append(f"Left out: {error}")

    def _file(self, path: Path) -> list[Run]:
        try:
            text = _within_limit(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        if path.suffix.lower() == ".json":
            return published.read_dopamine(path, text)
        if published.MMDRL_FILE.fullmatch(path.name):
            return published.read_mmdrl(path, text)
        table = tables.Table(path, text)
        if table.has("iteration", "seed") or "[" not in text:
            return long_form.read(table, self._returns, self._notes)
        return published.read_multiquadric(table)


def _within_limit(path: Path) -> Path:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(
            f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Keep one score an iteration."
        )
    return path


def _tell_variants_apart(runs: list[Run]) -> None:
    variants = collections.defaultdict(set)
    for run in runs:
        variants[run.method].add(run.variant)
    for run in runs:
        if len(variants[run.method]) > 1 and run.variant:
            run.method = f"{run.method} [{run.variant}]"


def _unify_spellings(runs: list[Run]) -> None:
    """Each game and method takes its standard spelling, or else the first one met."""
    spellings: dict[tuple[str, str], str] = {}
    for run in runs:
        method, game = (
            "".join(c if c.isprintable() else " " for c in name) for name in (run.method, run.game)
        )
        run.method = spellings.setdefault(("method", method.casefold()), method)
        # Versions of a task are different games.
        identity = (
            f"minatar/{games.key(game)}" if game.lower().startswith("minatar/") else game.casefold()
        )
        run.game = atari_scores.find(game) or spellings.setdefault(("game", identity), game)
