"""Where each cell of a sweep stands, read from its folder."""

import collections
import dataclasses
import datetime
import itertools
import signal
import statistics
from collections.abc import Sequence
from pathlib import Path

from dopamine_gm.errors import ConfigError, RunError
from dopamine_gm.output import text_table
from dopamine_gm.runs import manifest
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.sweeps import processes, slurm

_ASKED_TO_STOP = {
    str(status) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2) for status in (-n, 128 + n)
}


@dataclasses.dataclass
class Status:
    cell: manifest.Cell
    state: str  # finished, running, queued, failed, stopped or waiting
    rows: list[dict[str, str]]

    @property
    def latest_score(self) -> str:
        for row, phase in itertools.product(reversed(self.rows), ("eval", "train")):
            if score := row[f"{phase}_return"]:
                return f"{text_table.number(float(score), 1)} {phase}"
        return "-"

    @property
    def time_left(self) -> str:
        """Of running, at the pace of the latest iterations."""
        if not self.rows or self.state == "finished":
            return "-"
        pace = statistics.mean(float(row["seconds"]) for row in self.rows[-5:])
        left = self.cell.num_iterations - len(self.rows)
        return str(datetime.timedelta(seconds=round(pace * left)))


def survey(cells: Sequence[manifest.Cell], base_dir: Path) -> list[Status]:
    queue = slurm.queued_jobs() if any(cell.slurm_job for cell in cells) else set()
    statuses = []
    for cell in cells:
        folder = RunFolder(base_dir / cell.folder)
        # The lock first: a run that ends between the two looks must not seem stopped.
        locked, rows = folder.is_locked(), folder.read_scores()
        exit_file = folder.path / processes.EXIT_STATUS
        exit_status = exit_file.read_text().strip() if exit_file.exists() else "0"
        if len(rows) >= cell.num_iterations:
            state = "finished"
        elif locked:
            state = "running"
        elif cell.slurm_job in queue:
            state = "queued"
        elif exit_status != "0" and exit_status not in _ASKED_TO_STOP:
            state = "failed"
        else:
            state = "stopped" if folder.info.exists() else "waiting"
        statuses.append(Status(cell, state, rows))
    return statuses


def of_folder(base_dir: Path) -> list[Status]:
    """For a sweep's folder, or a single run's."""
    cells = manifest.read_manifest(base_dir)
    if not cells and RunFolder(base_dir).info.exists():
        info = RunFolder(base_dir).read_info()
        which = info["method"], info["game"], info["seed"]
        cells = [manifest.Cell(*which, ".", [], [], info["num_iterations"])]
    if not cells:
        raise ConfigError(
            f"{base_dir} is not a sweep or a run: it has no {manifest.MANIFEST} or run.json."
        )
    return survey(cells, base_dir)


def describe(statuses: Sequence[Status], base_dir: Path) -> str:
    table: list[list[object]] = [
        ["method", "game", "seed", "state", "iterations", "score", "time left", "device"]
    ]
    for each in statuses:
        cell = each.cell
        progress = f"{len(each.rows)}/{cell.num_iterations}"
        figures = progress, each.latest_score, each.time_left
        device = _device(RunFolder(base_dir / cell.folder))
        table.append([cell.label, cell.game, cell.seed, each.state, *figures, device])
    counts = collections.Counter(each.state for each in statuses)
    lines = [text_table.render(table), ", ".join(f"{n} {state}" for state, n in counts.items())]
    lines += [
        f"Failed: {s.cell.label} on {s.cell.game}, seed {s.cell.seed}. "
        f"Its log is {base_dir / s.cell.folder / processes.LOG}"
        for s in statuses
        if s.state == "failed"
    ]
    return "\n".join(lines)


def _device(folder: RunFolder) -> str:
    """That of the latest start."""
    try:
        return folder.read_info()["starts"][-1]["device"]
    except OSError, RunError, LookupError:
        return "-"
