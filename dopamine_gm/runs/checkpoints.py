"""Checkpoints: one zip file an iteration, written atomically and verified on load.

A file holds `manifest.json` and each array's bytes as a Zstandard stream (docs/formats.md).
"""

import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from pathlib import Path
from typing import Any, Self

import numpy as np

from dopamine_gm.errors import ConfigError, RunError
from dopamine_gm.output import files
from dopamine_gm.runs import migrations
from dopamine_gm.runs.folder import FORMAT_VERSION, RunFolder, check_version

# The newest, and one to fall back on.
KEPT = 2
# The best-evaluating weights are kept in each checkpoint, under this prefix.
BEST = "best/"
FOR_ACTING = ("online/", BEST)
# In the manifest of a checkpoint that has no other arrays.
ONLY_WEIGHTS = "only_weights"
_CHUNK = 1 << 22


class Checkpoint:
    """An open checkpoint. It stays readable even if training deletes the file meanwhile.

    Its `manifest`, and the arrays that its `read` gives, are in today's form.
    """

    def __init__(self, path: Path, prefixes: tuple[str, ...] = ("",)) -> None:
        """Verifies the manifest and the arrays whose names start with one of `prefixes`."""
        self.path = path
        self._archive = zipfile.ZipFile(path)
        try:
            stored = json.loads(self._archive.read("manifest.json"))
            check_version(stored, path)
            self.manifest, self.read = migrations.checkpoint(stored, self._read)
            for name in self.names(prefixes):
                # Reading a member to its end checks its CRC.
                with self._archive.open(f"{name}.zst") as member:
                    while member.read(_CHUNK):
                        pass
        except BaseException:
            self._archive.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    def names(self, prefixes: str | tuple[str, ...] = "") -> list[str]:
        return [name for name in self.manifest["arrays"] if name.startswith(prefixes)]

    def _read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        stored = self.manifest["arrays"].get(name)
        if stored and out is None:
            out = np.empty(stored["shape"], stored["dtype"])
        if out is None or stored != _describe(out):
            raise ConfigError(
                f"{self.path} has no {name} that fits this agent. Use the run's own config.gin."
            )
        with self._archive.open(f"{name}.zst") as member, zstd.open(member) as stream:
            for chunk in _chunks(out):
                chunk[:] = np.frombuffer(stream.read(len(chunk)), np.uint8)
        return out


def save(
    folder: Path, iteration: int, manifest: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    """Writes a checkpoint, and only then deletes those no longer needed."""
    write(folder / f"ckpt.{iteration}.zip", iteration, manifest, arrays)
    prune(folder, iteration)


def write(
    path: Path, iteration: int, manifest: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    for name, array in arrays.items():
        if not name.startswith("replay/") and not np.isfinite(array).all():
            raise RunError(
                f"{name} is not finite in iteration {iteration + 1}, so nothing since the last "
                "checkpoint was saved. Try a lower learning_rate, in a new base_dir."
            )
    manifest = manifest | {
        "format_version": FORMAT_VERSION,
        "iteration": iteration,
        "arrays": {name: _describe(array) for name, array in arrays.items()},
    }
    path.parent.mkdir(exist_ok=True)
    with (
        files.atomic_write(path) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.writestr("manifest.json", json.dumps(manifest))
        for name, array in arrays.items():
            with archive.open(f"{name}.zst", "w", force_zip64=True) as member:
                member.writelines(packed(array))


def packed(array: np.ndarray) -> Iterator[bytes]:
    stream = zstd.ZstdCompressor(level=1)
    stream.set_pledged_input_size(array.nbytes)
    for chunk in _chunks(np.ascontiguousarray(array)):
        yield stream.compress(chunk.data)
    yield stream.flush()


def keep_only_weights(run: RunFolder, iterations: int, warn: Callable[[str], None]) -> None:
    """Under the run's lock, and if it has that many: drops all that only training needs."""
    with require_newest(run, warn, FOR_ACTING) as newest:
        manifest = newest.manifest
        if manifest["iteration"] + 1 < iterations:
            raise ConfigError("Its newest whole checkpoint is not its last. Run the sweep again.")
        if not manifest.get(ONLY_WEIGHTS):
            arrays = {name: newest.read(name) for name in newest.names(FOR_ACTING)}
            write(newest.path, manifest["iteration"], manifest | {ONLY_WEIGHTS: True}, arrays)
    for path in {*listing(run.checkpoints).values(), run.under_way} - {newest.path}:
        path.unlink(missing_ok=True)


def check_extendable(manifest: dict[str, Any], iterations: int, folder: Path) -> None:
    if manifest.get(ONLY_WEIGHTS) and iterations > (done := manifest["iteration"] + 1):
        raise ConfigError(
            f"{folder} cannot go past its {done} iterations, as --drop-replays has dropped its "
            "replay. Start a new run from its weights, with ResumableRunner.initial_weights."
        )


def prune(folder: Path, newest: int) -> None:
    for iteration, path in listing(folder).items():
        if iteration <= newest - KEPT:
            path.unlink()


def listing(folder: Path) -> dict[int, Path]:
    """The checkpoints by iteration, newest first."""
    matches = (re.fullmatch(r"ckpt\.(\d+)\.zip", path.name) for path in folder.glob("ckpt.*"))
    return dict(sorted(((int(m[1]), folder / m[0]) for m in matches if m), reverse=True))


def open_newest(
    folder: Path, warn: Callable[[str], None], prefixes: tuple[str, ...] = ("",)
) -> Checkpoint | None:
    """The newest checkpoint that is whole, with a warning for each damaged one passed over."""
    opened = (open_whole(path, warn, prefixes) for path in listing(folder).values())
    return next(filter(None, opened), None)


def require_newest(
    run: RunFolder, warn: Callable[[str], None], prefixes: tuple[str, ...]
) -> Checkpoint:
    if not (checkpoint := open_newest(run.checkpoints, warn, prefixes)):
        raise ConfigError(f"{run.path} has no usable checkpoint. Restore one from a backup.")
    return checkpoint


def open_whole(
    path: Path, warn: Callable[[str], None], prefixes: tuple[str, ...] = ("",)
) -> Checkpoint | None:
    try:
        return Checkpoint(path, prefixes)
    except RunError, PermissionError:
        raise
    # Damage can strike any field of a zip file, and zipfile has an error for each.
    except Exception as error:
        warn(f"{path} is damaged or incomplete ({error}). Trying the one before.")
        return None


def _describe(array: np.ndarray) -> dict[str, Any]:
    return {"dtype": array.dtype.str, "shape": list(array.shape)}


def _chunks(array: np.ndarray) -> Iterable[np.ndarray]:
    flat = array.reshape(-1).view(np.uint8)
    return (flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK))
