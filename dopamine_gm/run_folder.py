"""Where things lie in a run folder (docs/formats.md), for its writer and its readers alike."""

import contextlib
import csv
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from dopamine_gm.errors import ConfigError, RunError

FORMAT_VERSION = 1
# Long enough to outlast another process that only looks at the lock.
LOCK_WAIT = 0.5


def check_version(stored: dict[str, Any], path: Path, known: int = FORMAT_VERSION) -> None:
    if stored["format_version"] > known:
        raise RunError(
            f"{path} has format version {stored['format_version']}, but this release reads up to "
            f"{known}. Upgrade dopamine-gm."
        )


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole and on disk, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def busy(folder: Path) -> RunError:
    return RunError(f"Another process is writing to {folder}. Stop it, or use another base_dir.")


@contextlib.contextmanager
def only_writer(lock_file: Path) -> Iterator[None]:
    """Holds a lock that the operating system releases when the process dies."""
    lock = filelock.FileLock(lock_file, timeout=LOCK_WAIT, poll_interval=0.005)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise busy(lock_file.parent) from None
    try:
        yield
    finally:
        lock.release()


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in str(path):
            raise ConfigError(f"{path} is a URL. Use a folder on a local or mounted disk.")
        self.path = Path(path).expanduser()
        self.config = self.path / "config.gin"
        self.info = self.path / "run.json"
        self.scores = self.path / "scores.csv"
        self.logs = self.path / "logs"
        self.checkpoints = self.path / "checkpoints"
        self.lock = self.path / ".lock"

    def is_locked(self, wait: float = 0.02) -> bool:
        """Whether a live process is training here."""
        if not os.access(self.lock, os.W_OK):
            return False
        try:
            with filelock.FileLock(self.lock, timeout=wait, poll_interval=0.005):
                return False
        except filelock.Timeout:
            return True

    def require_checkpoint(self) -> None:
        if any(self.checkpoints.glob("ckpt.*.zip")):
            return
        if self.info.exists():
            raise ConfigError(
                f"{self.path} has no checkpoint yet. One is saved after each iteration."
            )
        raise ConfigError(
            f"{self.path} is not a dopamine-gm run. Give a train command's base_dir, or one "
            "seed's folder in a sweep."
        )

    def read_info(self) -> dict[str, Any]:
        try:
            info = json.loads(self.info.read_bytes())
            check_version(info, self.info)
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(
                f"{self.info} is damaged ({error}). Running the train command again rewrites it."
            ) from None
        return info

    def read_scores(self) -> list[dict[str, str]]:
        """One row for each finished iteration."""
        if not self.scores.exists():
            return []
        with self.scores.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return list(csv.DictReader(file))
