"""Where things lie in a run folder (docs/formats.md), for its writer and its readers alike."""

import contextlib
import csv
import json
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dopamine_gm.basics import csv_table, turns
from dopamine_gm.errors import ConfigError, RunError
from dopamine_gm.runs import locks

FORMAT_VERSION = 2
SCORE_COLUMNS = (
    *("iteration", "steps", "frames", "train_return", "eval_return"),
    *("steps_per_second", "seconds"),
)
_RUN_FACTS = (
    *("method", "suite", "game", "seed", "protocol"),
    *("num_iterations", "head_size", "settings_digest"),
)


def check_version(stored: dict[str, Any], path: Path, known: int = FORMAT_VERSION) -> None:
    if stored["format_version"] > known:
        raise RunError(
            f"{path} has format version {stored['format_version']}, but this release reads up to "
            f"{known}. Upgrade dopamine-gm."
        )


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in str(path):
            raise ConfigError(f"{path} is a URL. Use a folder on a local or mounted disk.")
        self.path = Path(path).expanduser()
        self.config = self.path / "config.gin"
        self.info = self.path / "run.json"
        self.scores = self.path / "scores.csv"
        self.check = self.path / "check.json"
        self.logs = self.path / "logs"
        self.checkpoints = self.path / "checkpoints"
        self.under_way = self.checkpoints / "under_way.zip"
        self.lock = self.path / ".lock"

    def is_locked(self, wait: float = 0.02) -> bool:
        """Whether a live process is training here."""
        return locks.is_held(self.lock, wait)

    def holds(self, path: str | Path) -> bool:
        """Whether it came with the run, or with the run's sweep. This Python's own files do not."""
        path, own = Path(path).resolve(), self.path.resolve()
        top = next((each for each in own.parents if (each / "sweep.json").exists()), own)
        ours = (Path(sys.prefix).resolve(), Path(__file__).resolve().parents[1])
        return path.is_relative_to(top) and not any(map(path.is_relative_to, ours))

    @contextlib.contextmanager
    def kept_from_imports(self) -> Iterator[None]:
        """Takes the folder off Python's path, where it is if it is the current directory."""
        with turns.taken():
            hidden = [(place, entry) for place, entry in enumerate(sys.path) if self.holds(entry)]
            for place, _ in reversed(hidden):
                del sys.path[place]
            try:
                yield
            finally:
                for place, entry in hidden:
                    sys.path.insert(place, entry)

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("ckpt.*.zip"))

    def require_checkpoint(self) -> None:
        if self.has_checkpoint():
            return
        if self.info.exists():
            raise ConfigError(
                f"{self.path} has no checkpoint yet. One is saved after each iteration."
            )
        raise ConfigError(
            f"{self.path} is not a dopamine-gm run. Give a train command's base_dir, or one "
            "seed's folder in a sweep."
        )

    def read_info(self) -> dict[str, Any]:
        try:
            info = json.loads(self.info.read_bytes())
            check_version(info, self.info)
        except ValueError, KeyError, TypeError:
            raise RunError(
                f"{self.info} is damaged. Running the train command again rewrites it."
            ) from None
        if missing := [name for name in _RUN_FACTS if name not in info]:
            raise RunError(
                f"{self.info} lacks {missing[0]!r}. Running the train command again rewrites it."
            )
        return info

    def read_check(self) -> dict[str, Any] | None:
        """That of the forecast, at the end of training. None if there is none, or it is damaged."""
        try:
            found = json.loads(self.check.read_bytes())
            check_version(found, self.check)
        except OSError, ValueError, KeyError, TypeError:
            return None
        return found

    def read_scores(self) -> list[dict[str, str]]:
        """One row for each finished iteration, also if a spreadsheet has saved the file again."""
        if not self.scores.exists():
            return []
        text = self.scores.read_text(encoding="utf-8-sig", errors="replace")
        try:
            return _as_we_write(text) or _as_people_save(self.scores, text)
        except ConfigError as error:
            header = f"It needs the columns {', '.join(SCORE_COLUMNS)}."
            reason = header if isinstance(error, csv_table.UnknownLayout) else error
            raise ConfigError(
                f"{self.scores} has been changed, and cannot be read. {reason} Delete it: running "
                "the train command or the sweep again writes it anew."
            ) from None


def refuse_as_output(path: Path) -> None:
    """Keeps a command's output file off the record of a run or a sweep."""
    run = RunFolder(path.resolve().parent)
    records = (run.config, run.info, run.scores, run.path / "sweep.json")
    if path.resolve() in records and path.exists():
        raise ConfigError(f"{path} is the record of a run or a sweep. Choose another name.")


def _may_be_empty(column: str) -> bool:
    """A phase in which no episode ended has no return."""
    return "_return" in column


def _as_we_write(text: str) -> list[dict[str, str]] | None:
    """Many times as fast as the other reader, which matters for thousands of cells."""
    try:
        rows = list(csv.DictReader(text.splitlines()))
        for number, row in enumerate(rows):
            for name in {*row, *SCORE_COLUMNS}:
                float(row[name] or ("0" if _may_be_empty(name) else ""))
            if row["iteration"] != str(number):
                return None
    except csv.Error, KeyError, TypeError, ValueError:
        return None
    return rows


def _as_people_save(path: Path, text: str) -> list[dict[str, str]]:
    table = csv_table.Table(path, text, SCORE_COLUMNS)
    names = [name for name in table.columns if name.rstrip("_0123456789") in SCORE_COLUMNS]
    columns = {name: table.numbers(name).tolist() for name in names}
    rows = []
    for place, row in enumerate(
        sorted(range(len(table.lines)), key=columns["iteration"].__getitem__)
    ):
        cells = {name: column[row] for name, column in columns.items()}
        if cells["iteration"] != place:
            raise table.error(row, f"iteration {place} was expected")
        if empty := [n for n, x in cells.items() if math.isnan(x) and not _may_be_empty(n)]:
            raise table.error(row, f"the {empty[0]} is empty")
        rows.append(
            {n: "" if math.isnan(x) else repr(x).removesuffix(".0") for n, x in cells.items()}
        )
    return rows
