"""What is left of a sweep will take: hours, memory and disk."""

import collections
import heapq
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from dopamine_gm.output import text_table
from dopamine_gm.runs import checkpoints
from dopamine_gm.sweeps.measuring import Measured
from dopamine_gm.sweeps.preflight import Needs
from dopamine_gm.sweeps.status import Status


class Cost:
    """For `jobs` cells at once. With `drops`, a finished cell keeps only its weights."""

    def __init__(
        self, statuses: Sequence[Status], base_dir: Path, jobs: int, drops: bool = False
    ) -> None:
        self._left = [each for each in statuses if each.state != "finished"]
        self._base_dir, self._drops = base_dir, drops
        self.cells = [each.cell for each in self._left]
        self.jobs = min(jobs, len(self.cells))

    def surely_fits(self, needs: Mapping[str, Needs]) -> bool:
        """Even if nothing compresses, and every cell is saving at once."""
        most = sum(needs[cell.label].uncompressed for cell in self.cells)
        return (checkpoints.KEPT + 2) * most < self._free()

    def disk_warning(self, measured: Mapping[str, Measured]) -> str | None:
        if (needed := self._disk(measured)) <= (free := self._free()):
            return None
        remedy = "." if self._drops else ", or use --drop-replays."
        return (
            f"The sweep needs about {_gb(needed)} GB more, but {self._base_dir} has {_gb(free)} GB "
            f"free. Free some room, or choose another --base_dir{remedy}"
        )

    def describe(self, needs: Mapping[str, Needs], measured: Mapping[str, Measured]) -> str:
        table = [["method", "cells left", "device", "memory GB", "disk GB", "hours"]]
        for label, count in collections.Counter(cell.label for cell in self.cells).items():
            need, each = needs[label], measured[label]
            sizes = map(_gb, (need.memory, self._at_end(each)))
            table.append([label, f"{count:,}", need.device, *sizes, _hours(each.seconds)])
        ends = [0.0] * self.jobs
        for status in self._left:
            share = 1 - len(status.rows) / status.cell.num_iterations
            heapq.heapreplace(ends, ends[0] + share * measured[status.cell.label].seconds)
        return (
            f"For one whole cell:\n{text_table.render(table)}\n"
            f"In all, {self.jobs:,} at a time: about {_hours(max(ends))} hours, and "
            f"{_gb(self._disk(measured))} GB more of disk, where {_gb(self._free())} GB is free."
        )

    def _at_end(self, each: Measured) -> float:
        return each.without_replay if self._drops else each.at_end

    def _disk(self, measured: Mapping[str, Measured]) -> float:
        """At the end, with every job at its peak, less what the cells have stored so far."""
        cells = [measured[cell.label] for cell in self.cells]
        peaks = [x.at_peak - self._at_end(x) for x in cells]
        saved = (
            path.stat().st_size
            for each in self._left
            if each.state != "running"
            for path in checkpoints.listing(
                self._base_dir / each.cell.folder / "checkpoints"
            ).values()
        )
        return max(
            0, sum(map(self._at_end, cells)) + sum(heapq.nlargest(self.jobs, peaks)) - sum(saved)
        )

    def _free(self) -> int:
        folder = self._base_dir.resolve()
        return shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free


def _gb(size: float) -> str:
    return text_table.number(size / 1e9, 1)


def _hours(seconds: float) -> str:
    return text_table.number(seconds / 3600, 1)
