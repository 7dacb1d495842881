"""A sweep's grid, as gin describes it."""

import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import gin

from dopamine_gm.basics import games
from dopamine_gm.config import statements
from dopamine_gm.errors import ConfigError, check_integer
from dopamine_gm.runs.manifest import Cell

MAX_CELLS = 20_000
_NAME_BYTES = 255  # the most that file systems take in one name


@gin.configurable
@dataclasses.dataclass
class Sweep:
    """Every method, at every combination of the axes' values, on every game with every seed.

    Attributes:
        methods: for each name, a gin file, or a list of gin files and bindings.
        games: values for the `game` macro.
        seeds: values for the `seed` macro.
        gin_bindings: for every cell; a method's own bindings win over these.
        axes: for each macro or 'Owner.argument', its values. Put an object in quotes: '@RBF()'.
    """

    methods: dict[str, str | Sequence[str]] = dataclasses.field(default_factory=dict)
    games: Sequence[str] = ()
    seeds: Sequence[int] = (0,)
    gin_bindings: Sequence[str] = ()
    axes: dict[str, Sequence[Any]] = dataclasses.field(default_factory=dict)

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
        self._check_axes()
        sides = (self.methods, self.games, self.seeds, *self.axes.values())
        if math.prod(map(len, sides)) > MAX_CELLS:
            raise ConfigError(f"A sweep takes up to {MAX_CELLS:,} cells. Split it.")

    def cells(self) -> list[Cell]:
        """Seed by seed, so that an unfinished sweep already compares every method."""
        cells: dict[str, Cell] = {}
        points = itertools.product(*(map(_as_gin, values) for values in self.axes.values()))
        for seed, game, method, values in itertools.product(
            self.seeds, self.games, self.methods, points
        ):
            axes = dict(zip(self.axes, values, strict=True))
            entries = self.methods[method]
            entries = [entries] if isinstance(entries, str) else entries
            _check_list(f"The method {method!r}", entries, str, "['a.gin', 'gamma = 0.9']")
            gin_files = [entry for entry in entries if entry.endswith(".gin")]
            bindings = [*self.gin_bindings, *(entry for entry in entries if entry not in gin_files)]
            for binding in bindings:
                if (name := binding.partition("=")[0].strip()) in ("game", "seed"):
                    raise ConfigError(f"The sweep sets game and seed itself. Remove {binding!r}.")
                if statements.short(name) in map(statements.short, axes):
                    raise ConfigError(f"{name} is one of Sweep.axes. Remove {binding!r}.")
            bindings += [f"{name} = {value}" for name, value in axes.items()]
            # Any spelling of an Atari game is one folder, but a task's version counts.
            game_folder = (
                game if re.search(r"-v\d+$", game) and "ALE/" not in game else games.key(game)
            )
            # In any order of the axes, and with a value's sign and point.
            levels = [f"{_slug(name)}_{_slug(axes[name], kept='.-')}" for name in sorted(axes)]
            folder = "/".join(
                map(_fitted, [_slug(method), *levels, _slug(game_folder), f"seed_{seed}"])
            )
            if folder in cells:
                raise ConfigError(
                    f"Two cells would share the folder {folder}. List each game, seed and value "
                    "once, and give methods names that differ in letters or digits."
                )
            cells[folder] = Cell(method, game, seed, folder, gin_files, bindings, axes=axes)
        return list(cells.values())

    def _check_axes(self) -> None:
        example = "{'learning_rate': [0.0001, 0.001], 'MMD.kernel': ['@Energy()', '@RBF()']}"
        if not isinstance(self.axes, dict):
            raise ConfigError(f"Sweep.axes must be like {example}, not {self.axes!r}.")
        for name, values in self.axes.items():
            if not re.fullmatch(r"[A-Za-z_][\w./]*", str(name)) or name in ("game", "seed"):
                raise ConfigError(
                    f"Sweep.axes cannot have {name!r}. Name a macro other than game and seed, or "
                    f"an argument, as in {example}."
                )
            _check_list(f"The axis {name!r}", values, object, "[0.0001, 0.001]")
            for leaf in statements.leaves(values):
                if not isinstance(leaf, str | int | float | None):
                    raise ConfigError(
                        f"The axis {name!r} holds an object. Put it in quotes, as in {example}."
                    )


def _as_gin(value: Any) -> str:
    """One spelling for one value, so that 1e5 and 100000 are the same cell."""
    if isinstance(value, str) and value.startswith(("@", "%")):
        return value
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _check_list(setting: str, values: Any, kind: type, example: str) -> None:
    if not (
        isinstance(values, list | tuple) and values and all(isinstance(v, kind) for v in values)
    ):
        raise ConfigError(f"{setting} must be a list such as {example}, not {values!r}.")


def _slug(name: str, kept: str = "") -> str:
    return re.sub(rf"[^\w{kept}]+", "_", name.lower()).strip("_")[:100] or "_"


def _fitted(name: str) -> str:
    """A Chinese or Japanese character takes three bytes. A hash keeps shortened names apart."""
    if len(whole := name.encode()) <= _NAME_BYTES:
        return name
    return f"{whole[:200].decode(errors='ignore')}_{hashlib.sha256(whole).hexdigest()[:8]}"
