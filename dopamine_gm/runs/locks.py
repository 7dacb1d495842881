"""One writer for each folder, on any file system."""

import contextlib
import errno
import fcntl
import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dopamine_gm.errors import RunError
from dopamine_gm.output import console, files

# Long enough to outlast another process that only looks at the lock.
WAIT = 0.5
# Where flock does not work, the holder renews a lease, which runs out this long after its death.
LEASE_SECONDS = 60.0
# From some Lustre mounts, and from NFS without its lock daemon.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def busy(folder: Path) -> RunError:
    return RunError(f"Another process is writing to {folder}. Stop it, or use another base_dir.")


@contextlib.contextmanager
def only_writer(lock_file: Path) -> Iterator[None]:
    """Holds a lock that no death of this process, on this node or another, can leave behind."""
    lock_file.touch()
    if _can_flock(lock_file):
        lock: filelock.BaseFileLock = filelock.FileLock(lock_file, WAIT, poll_interval=0.005)
    else:
        if _lease(lock_file).exists():
            console.say(f"Waiting up to {LEASE_SECONDS:.0f} s for the lease on {lock_file.parent}.")
        lock = filelock.SoftFileLease(
            _lease(lock_file), lease_duration=LEASE_SECONDS, timeout=1.2 * LEASE_SECONDS
        )
    try:
        lock.acquire()
    except filelock.Timeout:
        raise busy(lock_file.parent) from None
    with contextlib.ExitStack() as held:
        held.callback(lock.release)
        if isinstance(lock, filelock.SoftFileLease):
            files.guards.append(guard := functools.partial(_check_lease, lock_file, lock.token))
            held.callback(files.guards.remove, guard)
        yield


def _check_lease(lock_file: Path, token: Any, path: Path) -> None:
    """A holder that was suspended for longer than its lease must not write over the next one."""
    folder = lock_file.parent
    with contextlib.suppress(FileNotFoundError):
        if folder.resolve() not in path.parents or token in _lease(lock_file).read_text():
            return
    raise RunError(
        f"This process has lost its lease on {folder}, which another has taken over, and so stops "
        "without saving. If none is training there now, run the same command again."
    )


def is_held(lock_file: Path, wait: float = 0.02) -> bool:
    """Whether a live process holds it. A lease counts until it runs out."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if time.time() - _lease(lock_file).stat().st_mtime < LEASE_SECONDS:
            return True
    return is_flocked(lock_file, wait)


def is_flocked(lock_file: Path, wait: float) -> bool:
    if not (os.access(lock_file, os.W_OK) and _can_flock(lock_file)):
        return False
    try:
        with filelock.FileLock(lock_file, timeout=wait, poll_interval=0.005):
            return False
    except filelock.Timeout:
        return True


def _lease(lock_file: Path) -> Path:
    return lock_file.with_name(".lease")


def _can_flock(lock_file: Path) -> bool:
    with lock_file.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_FLOCK
    return True
