"""A sweep's grid, as gin describes it, and its cells, as `sweep.json` records them."""

import dataclasses
import itertools
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin

from dopamine_gm import games, run_folder
from dopamine_gm.errors import ConfigError, RunError, check_integer
from dopamine_gm.output import files

MANIFEST = "sweep.json"
FORMAT_VERSION = 1
MAX_CELLS = 20_000
PLUGIN_FILE = "gin_configs/plugin.gin"


@dataclasses.dataclass
class Cell:
    method: str
    game: str
    seed: int
    folder: str  # within the sweep's
    gin_files: list[str]
    gin_bindings: list[str]  # the method's and the sweep's
    num_iterations: int = 0
    slurm_job: str | None = None

    @property
    def own_bindings(self) -> list[str]:
        return [f"game = {self.game!r}", f"seed = {self.seed}"]

    def command(self, base_dir: Path) -> list[str]:
        return [
            *(sys.executable, "-m", "dopamine.discrete_domains.train"),
            f"--base_dir={base_dir / self.folder}",
            f"--gin_files={PLUGIN_FILE}",
            *(f"--gin_files={file}" for file in self.gin_files),
            *(f"--gin_bindings={binding}" for binding in self.gin_bindings + self.own_bindings),
        ]


@gin.configurable
@dataclasses.dataclass
class Sweep:
    """Every method on every game with every seed.

    Attributes:
        methods: for each name, a gin file, or a list of gin files and bindings.
        games: values for the `game` macro.
        seeds: values for the `seed` macro.
        gin_bindings: for every cell; a method's own bindings win over these.
    """

    methods: dict[str, str | Sequence[str]] = dataclasses.field(default_factory=dict)
    games: Sequence[str] = ()
    seeds: Sequence[int] = (0,)
    gin_bindings: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.methods, dict) and self.methods):
            raise ConfigError(
                "Sweep.methods must be set, as in {'GM-DQN': 'gin_configs/atari/gm_dqn.gin'}."
            )
        _check_list("Sweep.games", self.games, str, "['Qbert']")
        _check_list("Sweep.seeds", self.seeds, int, "[0, 1, 2]")
        _check_list("The names in Sweep.methods", list(self.methods), str, "['GM-DQN']")
        if self.gin_bindings:
            _check_list("Sweep.gin_bindings", self.gin_bindings, str, "['gamma = 0.9']")
        for seed in self.seeds:
            check_integer("Each of Sweep.seeds", seed, 0, 2**32 - 1)
        if len(self.methods) * len(self.games) * len(self.seeds) > MAX_CELLS:
            raise ConfigError(f"A sweep takes up to {MAX_CELLS:,} cells. Split it.")

    def cells(self) -> list[Cell]:
        """Seed by seed, so that an unfinished sweep already compares every method."""
        cells: dict[str, Cell] = {}
        for seed, game, method in itertools.product(self.seeds, self.games, self.methods):
            entries = self.methods[method]
            entries = [entries] if isinstance(entries, str) else entries
            _check_list(f"The method {method!r}", entries, str, "['a.gin', 'gamma = 0.9']")
            gin_files = [entry for entry in entries if entry.endswith(".gin")]
            bindings = [*self.gin_bindings, *(entry for entry in entries if entry not in gin_files)]
            if taken := [b for b in bindings if re.match(r"\s*(game|seed)\s*=", b)]:
                raise ConfigError(f"The sweep sets game and seed itself. Remove {taken[0]!r}.")
            # Any spelling of an Atari game is one folder, but a task's version counts.
            game_folder = (
                game if re.search(r"-v\d+$", game) and "ALE/" not in game else games.key(game)
            )
            folder = f"{_slug(method)}/{_slug(game_folder)}/seed_{seed}"
            if folder in cells:
                raise ConfigError(
                    f"Two cells would share the folder {folder}. List each game and seed once, "
                    "and give methods names that differ in letters or digits."
                )
            cells[folder] = Cell(method, game, seed, folder, gin_files, bindings)
        return list(cells.values())


def _check_list(setting: str, values: Any, kind: type, example: str) -> None:
    if not (
        isinstance(values, list | tuple) and values and all(isinstance(v, kind) for v in values)
    ):
        raise ConfigError(f"{setting} must be a list such as {example}, not {values!r}.")


def _slug(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")[:100] or "_"


def read_manifest(base_dir: Path) -> list[Cell]:
    path = base_dir / MANIFEST
    if not path.exists():
        return []
    try:
        manifest = json.loads(path.read_bytes())
        run_folder.check_version(manifest, path, FORMAT_VERSION)
        return [Cell(**cell) for cell in manifest["cells"]]
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is damaged ({error}). Delete it and run the sweep again.") from None


def write_manifest(base_dir: Path, cells: Sequence[Cell]) -> None:
    """Earlier cells stay listed if they were started, so a sweep can be run in parts."""
    listed = {cell.folder: cell for cell in cells}
    for earlier in read_manifest(base_dir):
        if earlier.slurm_job or (base_dir / earlier.folder).exists():
            listed.setdefault(earlier.folder, earlier)
    manifest = {"format_version": FORMAT_VERSION, "cells": list(map(vars, listed.values()))}
    files.write_text(base_dir / MANIFEST, json.dumps(manifest, indent=1) + "\n")
