"""Runs what is left of a sweep, here or on Slurm."""

import functools
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from dopamine_gm.config import loading, mistakes, usage
from dopamine_gm.errors import check_integer
from dopamine_gm.output import console, files
from dopamine_gm.runs import locks, manifest
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.sweeps import grid, preflight, processes, slurm, status

_say = console.say
_TO_RUN = ("waiting", "stopped", "failed")


def run(
    gin_file: str,
    base_dir: Path,
    gin_bindings: Sequence[str] = (),
    jobs: int = 1,
    on_slurm: bool = False,
    wait: bool = False,
    dry_run: bool = False,
) -> int:
    """Returns the exit status: 0 only if every cell has finished, or was just submitted."""
    check_integer("--jobs", jobs)
    base_dir = RunFolder(base_dir).path
    sources = loading.parse([gin_file], gin_bindings)
    with mistakes.located(sources):
        cells, cluster = grid.Sweep().cells(), slurm.Slurm()
    if idle := mistakes.without_effect(sources, usage.current()):
        console.warn(f"{console.idle_warning(idle)} Those for the cells go in Sweep.gin_bindings.")
    _say(f"Checking {len(cells)} cells.")
    preflight.check(cells, base_dir, 0 if on_slurm else jobs)
    if dry_run:
        for each in _survey(cells, base_dir):
            cell = each.cell
            _say(f"# {cell.method!r} on {cell.game!r}, seed {cell.seed}: {each.state}")
            _say(shlex.join(cell.command(base_dir)))
        return 0

    with files.disk_errors(base_dir):
        base_dir.mkdir(parents=True, exist_ok=True)
    stopped_by = None
    with files.disk_errors(base_dir), locks.only_writer(base_dir / ".lock"):
        wanted = _TO_RUN if on_slurm else (*_TO_RUN, "running")
        to_run = [each.cell for each in _survey(cells, base_dir) if each.state in wanted]
        record = functools.partial(manifest.write_manifest, base_dir, cells)
        record()
        if to_run and on_slurm:
            cluster.submit(to_run, base_dir, record)
            _say(f"Submitted {len(to_run)} cells. dopamine-gm status follows them.")
        elif to_run:
            stopped_by = processes.run(to_run, base_dir, jobs, _say)
    if on_slurm and not wait:
        return 0
    while on_slurm and slurm.queued_jobs() & {cell.slurm_job for cell in cells}:
        time.sleep(10)

    statuses = status.survey(cells, base_dir)
    _say(status.describe(statuses, base_dir))
    if stopped_by:
        _say("Stopped. Run the same command again to resume.")
        return 128 + stopped_by
    return int(any(each.state != "finished" for each in statuses))


def _survey(cells: list[manifest.Cell], base_dir: Path) -> list[status.Status]:
    """Takes over the cells' Slurm jobs from earlier calls, so that none is submitted twice."""
    submitted = {cell.folder: cell.slurm_job for cell in manifest.read_manifest(base_dir)}
    for cell in cells:
        cell.slurm_job = submitted.get(cell.folder)
    return status.survey(cells, base_dir)
