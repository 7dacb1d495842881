"""Refuses a replay that would have the run killed, hours in, for lack of memory."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from dopamine_gm.errors import ConfigError


def check_replay(capacity: int, size: int) -> None:
    free = available()
    if size > free:
        raise ConfigError(
            f"A replay_capacity of {capacity:,} needs {size / 1e9:,.1f} GB once full, but only "
            f"{free / 1e9:,.1f} GB of memory is available. Lower replay_capacity, or ask for "
            "more memory."
        )


def available() -> int:
    """Bytes free on the machine, or less under a limit: a container's, a job's or ulimit's."""
    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available, *(limit - used.rss for limit in _limits())]
    # `ulimit -v` and `ulimit -d` count what has been reserved, whether or not it has been touched.
    for kind, field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room.append(limit - getattr(used, field, 0))
    return max(0, min(room))


def _limits() -> Iterator[int]:
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        yield megabytes * 2**20
    elif megabytes := int(os.environ.get("SLURM_MEM_PER_CPU", 0)):
        yield megabytes * 2**20 * int(os.environ.get("SLURM_CPUS_ON_NODE", os.cpu_count() or 1))
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        # A limit on any enclosing group binds too. Version 2 of cgroups names no controller.
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents):
            file = Path(f"/sys/fs/cgroup/{controller}{level}", name)
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                yield int(limit)
