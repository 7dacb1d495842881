"""Gin's tables and the global generators belong to the whole process, so threads take turns."""

import contextlib
import sys
import threading
from collections.abc import Iterator

_LOCK = threading.RLock()
_SECONDS_TO_NOTICE = 30


@contextlib.contextmanager
def taken() -> Iterator[None]:
    """Waits until no other thread is training, loading or playing. One thread may nest turns."""
    if not _LOCK.acquire(timeout=_SECONDS_TO_NOTICE):
        print(
            "Waiting for another thread's call to dopamine_gm. To run several at once, use "
            "processes or a sweep.",
            file=sys.stderr,
        )
        _LOCK.acquire()
    try:
        yield
    finally:
        _LOCK.release()
