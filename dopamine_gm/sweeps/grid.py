"""A sweep's grid, as gin describes it."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import gin

from dopamine_gm import games
from dopamine_gm.errors import ConfigError, check_integer
from dopamine_gm.runs.manifest import Cell

MAX_CELLS = 20_000


@gin.configurable(module="dopamine_gm.experiments.grid")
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
