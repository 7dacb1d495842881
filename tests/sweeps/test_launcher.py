"""The processes of a sweep's jobs."""

import os
import subprocess
import sys

from dopamine_gm.sweeps import launcher


def test_a_job_is_held_to_its_cores_and_the_sweep_keeps_its_own():
    before = os.sched_getaffinity(0)
    # A worker of the tests has one core, so the job gets another where it can.
    core = next(iter(os.sched_getaffinity(os.getppid()) - before), min(before))
    command = [sys.executable, "-c", "import os; print(*os.sched_getaffinity(0))"]
    output, _ = launcher.on_share(command, ([core], ""), stdout=subprocess.PIPE).communicate()
    assert output.split() == [b"%d" % core]
    assert os.sched_getaffinity(0) == before
