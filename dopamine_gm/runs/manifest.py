"""A sweep's cells, as `sweep.json` records them."""

import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from dopamine_gm.errors import RunError
from dopamine_gm.output import files
from dopamine_gm.runs.folder import check_version

MANIFEST = "sweep.json"
FORMAT_VERSION = 2
PLUGIN_FILE = "gin_configs/plugin.gin"


@dataclasses.dataclass
class Cell:
    method: str
    game: str
    seed: int
    folder: str  # within the sweep's
    gin_files: list[str]
    gin_bindings: list[str]  # the sweep's, the method's and the axes'
    num_iterations: int = 0
    slurm_job: str | None = None
    axes: dict[str, str] = dataclasses.field(default_factory=dict)  # each value is gin text

    @property
    def label(self) -> str:
        """The same for cells that differ only in game and seed."""
        return self.method + describe_axes(self.axes)

    @property
    def own_bindings(self) -> list[str]:
        return [f"game = {self.game!r}", f"seed = {self.seed}"]

    def command(self, base_dir: Path, quietly: bool = False) -> list[str]:
        launcher = ["dopamine_gm.output.quietly"] if quietly else []
        return [
            *(sys.executable, "-m", *launcher, "dopamine.discrete_domains.train"),
            f"--base_dir={base_dir / self.folder}",
            f"--gin_files={PLUGIN_FILE}",
            *(f"--gin_files={file}" for file in self.gin_files),
            *(f"--gin_bindings={binding}" for binding in self.gin_bindings + self.own_bindings),
        ]


def describe_axes(axes: Mapping[str, str]) -> str:
    """Such as ' [num_components=5, learning_rate=0.001]', or nothing."""
    short = [name.rpartition(".")[2] for name in axes]
    names = short if len(set(short)) == len(short) else axes
    return f" [{', '.join(map('{}={}'.format, names, axes.values(), strict=True))}]" if axes else ""


def read_manifest(base_dir: Path) -> list[Cell]:
    path = base_dir / MANIFEST
    if not path.exists():
        return []
    try:
        manifest = json.loads(path.read_bytes())
        check_version(manifest, path, FORMAT_VERSION)
        return [Cell(**cell) for cell in manifest["cells"]]
    except ValueError, KeyError, TypeError:
        raise RunError(
            f"{path} is damaged, and no longer lists the cells. Delete it and run the sweep again."
        ) from None


def write_manifest(base_dir: Path, cells: Sequence[Cell]) -> None:
    """Earlier cells stay listed if they were started, so a sweep can be run in parts."""
    listed = {cell.folder: cell for cell in cells}
    for earlier in read_manifest(base_dir):
        if earlier.slurm_job or (base_dir / earlier.folder).exists():
            listed.setdefault(earlier.folder, earlier)
    manifest = {"format_version": FORMAT_VERSION, "cells": list(map(vars, listed.values()))}
    files.write_text(base_dir / MANIFEST, json.dumps(manifest, indent=1) + "\n")
