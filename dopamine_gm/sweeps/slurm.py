"""Runs cells as Slurm job arrays, through submitit. A requeued cell simply resumes."""

import contextlib
import dataclasses
import getpass
import hashlib
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin

from dopamine_gm.errors import ConfigError, RunError, check_integer
from dopamine_gm.machine import nvidia
from dopamine_gm.runs.manifest import Cell
from dopamine_gm.sweeps import processes

# Slurm's default MaxArraySize is 1001.
_ARRAY_SIZE = 1000
# Of the 90 between Slurm's warning and its time limit. The rest is for the requeue.
_SECONDS_TO_SAVE = 75
_SECONDS_BETWEEN_LOOKS = 30


@gin.configurable
@dataclasses.dataclass
class Slurm:
    """What each cell asks for.

    Attributes:
        partition: None is the cluster's default.
        memory_gb: None asks for no memory, as does a memory option among `options`.
        minutes: the time limit, near which a job is requeued.
        max_parallel: how many cells of an array may run at once.
        max_requeues: for time-outs. Pre-emptions are not counted.
        options: further sbatch options, such as {'account': 'lab', 'qos': 'long'}.
    """

    partition: str | None = None
    gpus: int = 1
    cpus: int = 4
    memory_gb: int | None = 12
    minutes: int = 24 * 60
    max_parallel: int = 256
    max_requeues: int = 100
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        least = {"gpus": 0, "cpus": 1, "minutes": 3, "max_parallel": 1, "max_requeues": 0}
        for name, low in least.items():
            check_integer(f"Slurm.{name}", getattr(self, name), low)
        if self.memory_gb is not None:
            check_integer("Slurm.memory_gb", self.memory_gb)
        if not isinstance(self.options, dict):
            raise ConfigError(
                f"Slurm.options must be like {{'account': 'lab'}}, not {self.options!r}."
            )
        self.options = {str(k).lstrip("-").replace("-", "_"): v for k, v in self.options.items()}

    def submit(
        self,
        cells: Sequence[Cell],
        base_dir: Path,
        on_submit: Callable[[], None],
        drop_replays: bool = False,
    ) -> None:
        """Sets each cell's `slurm_job`, and calls `on_submit` after each array."""
        import submitit

        if not shutil.which("sbatch"):
            raise RunError("--slurm needs Slurm's sbatch, which is not here. Use a login node.")
        executor = submitit.SlurmExecutor(_log_folder(base_dir), max_num_timeout=self.max_requeues)
        # Sbatch rejects two ways of asking for one thing.
        memory = self.memory_gb and not self.options.keys() & {"mem", "mem_per_cpu", "mem_per_gpu"}
        own_gpus = any(re.match("gpus|gres.*gpu", f"{k}{v}") for k, v in self.options.items())
        executor.update_parameters(
            job_name="dopamine-gm",
            time=self.minutes,
            cpus_per_task=self.cpus,
            **({"mem": f"{self.memory_gb}G"} if memory else {}),
            # From Slurm 22.05 to 23.02, srun does not inherit the job's cores for each task.
            setup=['export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"'],
            array_parallelism=self.max_parallel,
            additional_parameters={"requeue": True} | self.options,
            **({"partition": self.partition} if self.partition else {}),
            **({"gres": f"gpu:{self.gpus}"} if self.gpus and not own_gpus else {}),
        )
        size, gpu = _array_size(), bool(self.gpus or own_gpus)
        for first in range(0, len(cells), size):
            array = cells[first : first + size]
            try:
                jobs = executor.submit_array(
                    [_Job(cell, base_dir.resolve(), gpu, drop_replays) for cell in array]
                )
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
    gpu: bool = False
    drops_replay: bool = False

    def __call__(self) -> None:
        demand = {nvidia.DEVICE_VARIABLE: "gpu"} if self.gpu or os.getenv("SLURM_JOB_GPUS") else {}
        self._process = process = processes.start(self.cell, self.base_dir, env=os.environ | demand)
        # Not `wait`, whose lock would keep `checkpoint`, a signal's handler, from seeing the end.
        while (status := process.poll()) is None:
            time.sleep(0.2)
        processes.record_exit(self.cell, self.base_dir, status)
        # Before 24.05, a GraceTime starts with SIGTERM, and a job that ends within it counts as
        # having ended by itself. Slurm requeues only one that it has to kill.
        while status and _is_being_preempted():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if status:
            raise RunError(f"See {self.base_dir / self.cell.folder / processes.LOG}.")
        if self.drops_replay:
            processes.drop_replay(self.cell, self.base_dir)

    def checkpoint(self) -> Any:
        """Submitit requeues a job that has this method, on pre-emption or before a time-out."""
        from submitit.helpers import DelayedSubmission

        if process := vars(self).pop("_process", None):
            process.send_signal(signal.SIGUSR2)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_SAVE)
        return DelayedSubmission(self)


def _is_being_preempted() -> bool:
    if not (job := os.environ.get("SLURM_JOB_ID")) or not shutil.which("scontrol"):
        return False
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):  # The last one's id is also the array's.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    shown = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True).stdout
    return bool(re.search(r"\bPreemptTime=\d", shown))


def _log_folder(base_dir: Path) -> Path:
    """`.slurm`, which links elsewhere if Slurm would take a % in its path for a pattern."""
    folder = base_dir.resolve() / ".slurm"
    if "%" not in str(folder):
        return folder
    name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
    elsewhere = Path.home() / ".cache/dopamine-gm/slurm" / name
    elsewhere.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(folder):
        folder.symlink_to(elsewhere)
    return elsewhere


def _array_size() -> int:
    """The most jobs that this cluster takes in one array."""
    if not shutil.which("scontrol"):
        return _ARRAY_SIZE
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    # Submitit sends a single job as no array, which serves where arrays are turned off.
    return max(1, min([_ARRAY_SIZE, *map(int, limits)]))


def queued_jobs() -> set[str]:
    """The ids of this user's jobs that are waiting or running; none where there is no Slurm."""
    if not shutil.which("squeue"):
        return set()
    query = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    listed = subprocess.run(query, capture_output=True, text=True)
    if listed.returncode:
        raise RunError(f"squeue failed: {listed.stderr.strip()} Try again once Slurm answers.")
    return set(listed.stdout.split())
