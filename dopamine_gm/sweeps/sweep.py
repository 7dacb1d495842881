"""Runs what is left of a sweep, here or on Slurm."""

import dataclasses
import functools
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from dopamine_gm.config import loading, mistakes, usage
from dopamine_gm.errors import RunError, check_integer
from dopamine_gm.output import console, files
from dopamine_gm.runs import locks, manifest
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.sweeps import cost, grid, measuring, preflight, processes, shrinking, slurm, status

_say = console.say
_TO_RUN = ("waiting", "stopped", "failed")
# Hidden, so that no report takes its runs for real ones.
SMOKE_FOLDER = ".smoke"
_SMOKE_GAMES = 2


def run(
    gin_file: str,
    base_dir: Path,
    gin_bindings: Sequence[str] = (),
    jobs: int = 1,
    on_slurm: bool = False,
    wait: bool = False,
    dry_run: bool = False,
    smoke: bool = False,
    drop_replays: bool = False,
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
    # A smoke run must not be refused for the memory that the real one needs.
    needs = preflight.check(cells, base_dir, 0 if on_slurm or smoke else jobs)
    if smoke:
        cells, base_dir = _shrunken(cells, needs), base_dir / SMOKE_FOLDER
        _say(f"A smoke run of {len(cells)} short cells, in {base_dir}. Its scores mean nothing.")
    at_once = cluster.max_parallel if on_slurm else jobs
    if dry_run:
        statuses = _survey(cells, base_dir)
        _list_commands(statuses, base_dir)
        if not smoke:
            _tell_cost(cost.Cost(statuses, base_dir, at_once, drop_replays), needs, on_slurm)
        return 0
    if drop_replays:
        _say("Finished cells drop their replays. They can then be evaluated, but not extended.")

    with files.disk_errors(base_dir):
        base_dir.mkdir(parents=True, exist_ok=True)
    stopped_by = None
    with files.disk_errors(base_dir), locks.only_writer(base_dir / ".lock"):
        if smoke:
            _clear(base_dir)
        statuses, wanted = _survey(cells, base_dir), _TO_RUN if on_slurm else (*_TO_RUN, "running")
        to_run = [each.cell for each in statuses if each.state in wanted]
        if not smoke:
            _check_disk(cost.Cost(statuses, base_dir, at_once, drop_replays), needs, on_slurm)
        record = functools.partial(manifest.write_manifest, base_dir, cells)
        record()
        for each in statuses if drop_replays else ():
            if each.state == "finished":
                processes.drop_replay(each.cell, base_dir)
        if to_run and on_slurm:
            cluster.submit(to_run, base_dir, record, drop_replays)
            _say(f"Submitted {len(to_run)} cells. dopamine-gm status follows them.")
        elif to_run:
            stopped_by = processes.run(to_run, base_dir, jobs, _say, drop_replays)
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


def _list_commands(statuses: Sequence[status.Status], base_dir: Path) -> None:
    for each in statuses:
        cell = each.cell
        _say(f"# {cell.label!r} on {cell.game!r}, seed {cell.seed}: {each.state}")
        _say(shlex.join(cell.command(base_dir)))


def _tell_cost(left: cost.Cost, needs: Mapping[str, preflight.Needs], on_slurm: bool) -> None:
    if not left.cells:
        return
    measured = _measure(left, on_slurm)
    _say(left.describe(needs, measured))
    if on_slurm:
        _say("The device and hours are this machine's. For a node's, do a dry run on one.")
    if warning := left.disk_warning(measured):
        console.warn(warning)


def _check_disk(left: cost.Cost, needs: Mapping[str, preflight.Needs], on_slurm: bool) -> None:
    """It only warns, and measures only if there is a doubt."""
    if not left.cells or left.surely_fits(needs):
        return
    try:
        warning = left.disk_warning(_measure(left, on_slurm))
    except RunError as error:
        warning = f"The disk may be too small. {error}"
    if warning:
        console.warn(warning)


def _measure(left: cost.Cost, on_slurm: bool) -> dict[str, measuring.Measured]:
    _say("Timing each method for a few seconds, on its first game.")
    shares = processes.local_shares(1 if on_slurm else left.jobs)
    return measuring.measure(left.cells, shares, here=not on_slurm)


def _shrunken(
    cells: list[manifest.Cell], needs: Mapping[str, preflight.Needs]
) -> list[manifest.Cell]:
    """Every method and every value of the axes, with the first seed and the first games."""
    games = list(dict.fromkeys(cell.game for cell in cells))[:_SMOKE_GAMES]
    return [
        dataclasses.replace(
            cell,
            gin_bindings=cell.gin_bindings + needs[cell.label].smoke_bindings,
            num_iterations=min(cell.num_iterations, shrinking.ITERATIONS),
        )
        for cell in cells
        if cell.seed == cells[0].seed and cell.game in games
    ]


def _clear(smoke_dir: Path) -> None:
    """A smoke run starts afresh, as the settings or the code may have changed since the last."""
    earlier = status.survey(manifest.read_manifest(smoke_dir), smoke_dir)
    if any(each.state in ("running", "queued") for each in earlier):
        raise RunError(f"The smoke run in {smoke_dir} is still under way. Let it end first.")
    for each in earlier:
        shutil.rmtree(smoke_dir / each.cell.folder, ignore_errors=True)
    (smoke_dir / manifest.MANIFEST).unlink(missing_ok=True)


def _survey(cells: list[manifest.Cell], base_dir: Path) -> list[status.Status]:
    """Takes over the cells' Slurm jobs from earlier calls, so that none is submitted twice."""
    submitted = {cell.folder: cell.slurm_job for cell in manifest.read_manifest(base_dir)}
    for cell in cells:
        cell.slurm_job = submitted.get(cell.folder)
    return status.survey(cells, base_dir)
