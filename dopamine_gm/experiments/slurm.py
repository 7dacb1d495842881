"""Runs cells as Slurm job arrays, through submitit. A requeued cell simply resumes."""

import dataclasses
import getpass
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin

from dopamine_gm.errors import RunError, check_integer
from dopamine_gm.experiments import processes
from dopamine_gm.experiments.grid import Cell

# Slurm's default MaxArraySize is 1001.
_ARRAY_SIZE = 1000


@gin.configurable
@dataclasses.dataclass
class Slurm:
    """What each cell asks for.

    Attributes:
        partition: None is the cluster's default.
        minutes: the time limit, near which a job is requeued. It must cover one iteration.
        max_parallel: how many cells of an array may run at once.
        max_requeues: for time-outs. Pre-emptions are not counted.
        options: further sbatch options, such as {'account': 'lab', 'qos': 'long'}.
    """

    partition: str | None = None
    gpus: int = 1
    cpus: int = 4
    memory_gb: int = 12
    minutes: int = 24 * 60
    max_parallel: int = 256
    max_requeues: int = 100
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, least in {
            "gpus": 0,
            "cpus": 1,
            "memory_gb": 1,
            "minutes": 3,
            "max_parallel": 1,
        }.items():
            check_integer(f"Slurm.{name}", getattr(self, name), least)
        check_integer("Slurm.max_requeues", self.max_requeues, 0)

    def submit(self, cells: Sequence[Cell], base_dir: Path, on_submit: Callable[[], None]) -> None:
        """Sets each cell's `slurm_job`, and calls `on_submit` after each array."""
        import submitit

        if not shutil.which("sbatch"):
            raise RunError("--slurm needs Slurm's sbatch, which is not here. Use a login node.")
        executor = submitit.SlurmExecutor(base_dir / ".slurm", max_num_timeout=self.max_requeues)
        executor.update_parameters(
            job_name="dopamine-gm",
            time=self.minutes,
            cpus_per_task=self.cpus,
            mem=f"{self.memory_gb}G",
            array_parallelism=self.max_parallel,
            additional_parameters={"requeue": True} | self.options,
            **({"partition": self.partition} if self.partition else {}),
            **({"gres": f"gpu:{self.gpus}"} if self.gpus else {}),
        )
        for first in range(0, len(cells), _ARRAY_SIZE):
            array = cells[first : first + _ARRAY_SIZE]
            try:
                jobs = executor.submit_array([_Job(cell, base_dir.resolve()) for cell in array])
            except submitit.core.utils.FailedJobError as error:
                raise RunError(
                    f"Slurm refused the jobs. Check the Slurm.* settings.\n{error}"
                ) from None
            for cell, job in zip(array, jobs, strict=True):
                cell.slurm_job = job.job_id
            on_submit()


@dataclasses.dataclass
class _Job:
    cell: Cell
    base_dir: Path

    def __call__(self) -> None:
        status = processes.start(self.cell, self.base_dir).wait()
        # Slurm's warning of a time-out may reach the train command as well.
        if status != -signal.SIGUSR2:
            processes.record_exit(self.cell, self.base_dir, status)
        if status:
            raise RunError(f"See {self.base_dir / self.cell.folder / processes.LOG}.")

    def checkpoint(self) -> Any:
        """Submitit requeues a job that has this method, on pre-emption or before a time-out."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def queued_jobs() -> set[str]:
    """The ids of this user's jobs that are waiting or running; none where there is no Slurm."""
    if not shutil.which("squeue"):
        return set()
    query = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    listed = subprocess.run(query, capture_output=True, text=True)
    if listed.returncode:
        raise RunError(f"squeue failed: {listed.stderr.strip()} Try again once Slurm answers.")
    return set(listed.stdout.split())
