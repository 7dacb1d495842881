"""Refuses a replay that would have the run killed, hours in, for lack of memory."""

import os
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
    """Bytes free on the machine, or within a container's or a Slurm job's limit if less."""
    used = psutil.Process().memory_info().rss
    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit in _limits())]))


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
