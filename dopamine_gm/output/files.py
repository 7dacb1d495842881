"""Writes files whole or not at all, and never over one that is not ours."""

import contextlib
import errno
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import IO

from dopamine_gm import errors
from dopamine_gm.errors import ConfigError, RunError

# Each is called with a path before that is written or replaced, and raises to prevent it.
guards: list[Callable[[Path], None]] = []
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextlib.contextmanager
def replacing(path: Path, suffix: str = "") -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once the block has succeeded."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        yield path
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.partial{suffix}")
    _ask_guards(path)
    partial.unlink(missing_ok=True)  # A suspended writer may still have it open.
    try:
        yield partial
    except BaseException:
        _ask_guards(path)
        partial.unlink(missing_ok=True)
        raise
    _ask_guards(path)
    partial.replace(path)


def _ask_guards(path: Path) -> None:
    for guard in guards:
        guard(path)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole and on disk, or not at all."""
    with replacing(path) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def disk_errors(place: Path, afterwards: str = "") -> Iterator[None]:
    """Turns a failure to write into one line. An error of a task's own passes through."""
    try:
        yield
    except Exception as error:
        # TensorFlow has errors of its own for a full disk, which only their text tells apart.
        full = next((reason for reason in _NO_ROOM if reason in str(error)), None)
        ours = isinstance(error, errors.Error)
        if ours or errors.is_from_task(error) or not (full or isinstance(error, OSError)):
            raise
        remedy = "Free some room on its disk" if full else "Make sure that the folder is writable"
        raise RunError(
            f"Cannot go on in {place}: {full or error}. {afterwards}{remedy}, or choose another "
            "folder, and run the command again."
        ) from error


@contextlib.contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """For a file that the user has named. A command that fails leaves the earlier one whole."""
    with disk_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, path.suffix) as partial:
            yield partial


@contextlib.contextmanager
def result_folder(
    out: Path, command: str, marks: Mapping[str, bytes], sources: Collection[Path] = ()
) -> Iterator[Path]:
    """A scratch folder, whose files replace that command's earlier ones in `out` and no others.

    A hidden list holds each file's hash, so one that was edited since counts as the user's.

    Args:
        marks: how to know the output of release 0.1.0, which kept no list: for some of its
            files, bytes that they hold near their start.
        sources: files that were read, which must not be replaced.
    """
    record = out / f".{command}.json"
    with disk_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial", dir=out) as name:
            yield (scratch := Path(name))
            written = {
                str(p.relative_to(scratch)): _hash(p) for p in scratch.rglob("*") if p.is_file()
            }
            ours = own_files(out, command)
            if not record.exists() and has_marks(out, marks):
                ours = {name for name in written if (out / name).is_file()}
            for name in written.keys() | ours:
                _check_replaceable(out / name, name in ours, written.get(name), sources)
            # Listed first, so that a command that is cut off here can be run again.
            listed = {name: [digest] for name, digest in written.items()}
            either = listed | {name: [*listed.get(name, ()), _hash(out / name)] for name in ours}
            write_text(record, json.dumps({"format_version": 1, "files": either}))
            for name in written:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(out / name)
            for name in ours - written.keys():
                (out / name).unlink()
            write_text(record, json.dumps({"format_version": 1, "files": listed}))


def own_files(out: Path, command: str) -> set[str]:
    """The files in `out` that are as that command left them."""
    try:
        listed = json.loads((out / f".{command}.json").read_bytes())["files"]
        inside = [name for name in listed if out.resolve() in (out / name).resolve().parents]
        return {n for n in inside if (out / n).is_file() and _hash(out / n) in listed[n]}
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return set()


def _check_replaceable(path: Path, ours: bool, new: str | None, sources: Collection[Path]) -> None:
    if path.is_file() and _hash(path) == new:
        return
    if path.resolve() in sources:
        raise ConfigError(f"{path} is a source, and would be replaced. Choose another --out.")
    if os.path.lexists(path) and not ours:
        raise ConfigError(
            f"{path} would be replaced, but this command did not write it, or it has been edited "
            "since. Move it away, or choose another --out."
        )


def has_marks(out: Path, marks: Mapping[str, bytes]) -> bool:
    """Whether each of these files is there, with its bytes near its start."""
    for name, mark in marks.items():
        if not (out / name).is_file():
            return False
        with (out / name).open("rb") as file:
            if mark not in file.read(1000):
                return False
    return True


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
