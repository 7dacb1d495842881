"""The processor: its cores, and whether TensorFlow uses oneDNN on it."""

import os
import platform
import sys
from pathlib import Path

ONEDNN_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
_HAS_ONEDNN = platform.system() == "Linux" and platform.machine() == "x86_64"


def cores() -> list[int]:
    """Those that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def has_avx512() -> bool:
    return _HAS_ONEDNN and "avx512f" in Path("/proc/cpuinfo").read_text()


def prefer_onednn() -> None:
    """TensorFlow leaves it off on older processors, and reads the variable once, at import."""
    if _HAS_ONEDNN and "tensorflow" not in sys.modules:
        os.environ.setdefault(ONEDNN_VARIABLE, "1")


def onednn_remedy(is_on: bool) -> str | None:
    """What to tell a user who has not turned it off on purpose."""
    if is_on or not _HAS_ONEDNN or ONEDNN_VARIABLE in os.environ:
        return None
    return f"TensorFlow has left oneDNN off. To train faster, run: export {ONEDNN_VARIABLE}=1"
