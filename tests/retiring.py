"""Replaces a parallel worker before XLA's programs use up its memory mappings.

TensorFlow never frees a compiled program, and each takes hundreds of the mappings that Linux allows
a process. Past that limit the process crashes, in whichever test happens to be running.
"""

import os
from pathlib import Path

import pytest

# Linux allows 65,530 by default.
MOST_MAPPINGS = 55_000
_started = set()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol():
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    if is_worker and Path("/proc/self/maps").read_bytes().count(b"\n") > MOST_MAPPINGS:
        os._exit(0)


def pytest_runtest_logstart(nodeid):
    _started.add(nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem, report, sched):
    """A test that had begun when its worker died still fails."""
    if crashitem not in _started:
        sched.mark_test_pending(crashitem)
        report.outcome = "moved"


def pytest_report_teststatus(report):
    return ("", "", "") if report.outcome == "moved" else None
