"""Turns runs into a comparison of methods, and says where it is not like for like."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dopamine_gm import games
from dopamine_gm.errors import ConfigError, check_choice, check_integer, suggest
from dopamine_gm.reports import aggregates, atari_scores
from dopamine_gm.reports.aggregates import Estimate
from dopamine_gm.reports.readers.folders import UNKNOWN_GAME
from dopamine_gm.reports.results import PROTOCOL, USUAL, Run

MAX_METHODS = 32
MAX_GAMES = 200
STATISTICS = {"iqm": aggregates.iqm, "median": aggregates.median, "mean": aggregates.mean}


@dataclasses.dataclass
class Options:
    games: Sequence[str] = ()
    score: str = "final"
    smooth: int = 1
    max_frames: float | None = None

    def __post_init__(self) -> None:
        check_choice("--score", self.score, ("final", "best"))
        check_integer("--smooth", self.smooth)


class Comparison:
    """Holds `runs[method][game]`, and the scale on which `shared_games` are aggregated."""

    def __init__(self, runs: list[Run], options: Options, notes: list[str]) -> None:
        self.options, self.notes = options, notes
        runs = _select(runs, options, notes)
        self.runs: dict[str, dict[str, list[Run]]] = {}
        for run in runs:
            self.runs.setdefault(run.method, {}).setdefault(run.game, []).append(run)
        self.methods, self.games = list(self.runs), sorted({run.game for run in runs})
        if len(self.methods) > MAX_METHODS or len(self.games) > MAX_GAMES:
            raise ConfigError(
                f"A report takes up to {MAX_METHODS} methods and {MAX_GAMES} games, not "
                f"{len(self.methods)} and {len(self.games)}. Give fewer sources, or use --games."
            )
        self.unit = "iterations" if any(run.frames is None for run in runs) else "frames"
        if self.unit == "iterations":
            notes.append("A source has no frames column, so curves are drawn against iterations.")
        self.shared_games = self._find_shared_games()
        self.scale, self._anchors = self._choose_scale()
        self._note_protocols(runs)
        self._note_lengths(runs)
        self._note_seeds()

    def runs_of(self, method: str) -> list[Run]:
        return list(itertools.chain(*self.runs[method].values()))

    def scores(self, method: str, game: str) -> np.ndarray:
        """Each run's final or best score, after smoothing."""
        curves = [run.smoothed(self.options.smooth) for run in self.runs[method].get(game, ())]
        return np.array([c.max() if self.options.score == "best" else c[-1] for c in curves])

    def normalised(self, method: str) -> list[np.ndarray]:
        return [self._normalise(self.scores(method, game), game) for game in self.shared_games]

    def summary(self) -> list[dict[str, Any]]:
        rows = []
        for method in self.methods:
            runs, scores = self.runs_of(method), self.normalised(method)
            row: dict[str, Any] = {"method": method}
            for name, statistic in STATISTICS.items():
                numbers = aggregates.estimate(statistic, scores) if scores else [np.nan] * 3
                cells = [None if np.isnan(number) else float(number) for number in numbers]
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), cells, strict=True))
            speeds = [run.steps_per_second for run in runs if run.steps_per_second]
            rows.append(
                row
                | {
                    "games": len(scores),
                    "runs": sum(map(len, scores)) if scores else len(runs),
                    "steps_per_second": float(np.median(speeds)) if speeds else None,
                    "head_size": runs[0].head_size,
                    "scale": self.scale,
                }
            )
        return rows

    def curves(self, method: str, game: str) -> tuple[np.ndarray, np.ndarray]:
        """Positions [T] and smoothed scores [T, runs], which are NaN past a run's end."""
        runs = self.runs[method][game]
        grid = max(map(self._positions, runs), key=lambda positions: positions[-1])
        return grid, self._on_grid(runs, grid)

    def iqm_over_training(self, method: str) -> tuple[np.ndarray, Estimate]:
        """At up to 50 positions, as far as the method's shortest run goes."""
        runs = [self.runs[method][game] for game in self.shared_games]
        grid = min(map(self._positions, itertools.chain(*runs)), key=lambda p: p[-1])
        grid = grid[np.unique(np.linspace(0, len(grid) - 1, 50).round().astype(int))]
        scores = [
            self._normalise(self._on_grid(seeds, grid), game)
            for game, seeds in zip(self.shared_games, runs, strict=True)
        ]
        return grid, aggregates.estimate(aggregates.iqm, scores)

    def _positions(self, run: Run) -> np.ndarray:
        return run.iterations if run.frames is None or self.unit == "iterations" else run.frames

    def _on_grid(self, runs: list[Run], grid: np.ndarray) -> np.ndarray:
        columns = []
        for run in runs:
            positions = self._positions(run)
            values = np.interp(grid, positions, run.smoothed(self.options.smooth))
            # Phases end with an episode, so runs of one length end a little apart.
            ended = grid > positions[-1] * (1 + 0.5 / len(positions))
            columns.append(np.where(ended, np.nan, values))
        return np.transpose(columns)

    def _normalise(self, scores: np.ndarray, game: str) -> np.ndarray:
        zero, one = self._anchors[game]
        return (scores - zero) / (one - zero)

    def _find_shared_games(self) -> list[str]:
        shared = [g for g in self.games if all(g in by_game for by_game in self.runs.values())]
        if not shared:
            self.notes.append("No game was played by every method, so there are no aggregates.")
        elif others := [game for game in self.games if game not in shared]:
            self.notes.append(
                f"Left out of the aggregates, as not every method has them: {_list(others)}."
            )
        return shared

    def _choose_scale(self) -> tuple[str, dict[str, tuple[float, float]]]:
        unscored = [g for g in self.shared_games if g not in atari_scores.RANDOM_AND_HUMAN]
        if not unscored or len(unscored) < len(self.shared_games):
            if unscored:
                self.notes.append(
                    f"Left out of the aggregates, for lack of a human score: {_list(unscored)}."
                )
            self.shared_games = [game for game in self.shared_games if game not in unscored]
            return "human-normalised score", atari_scores.RANDOM_AND_HUMAN
        if len(unscored) == 1:
            self.notes.append(
                f"There is no human score for {unscored[0]}, so aggregates are raw scores."
            )
            return "raw score", {unscored[0]: (0, 1)}
        self.notes.append(
            f"There are no human scores for {_list(unscored)}. Each game is scaled so that the "
            "lowest score in this report's curves is 0 and the highest 1; other reports differ."
        )
        anchors = {}
        for game in unscored:
            runs = [run for by_game in self.runs.values() for run in by_game[game]]
            seen = np.concatenate([run.smoothed(self.options.smooth) for run in runs])
            anchors[game] = (seen.min(), seen.min() + (np.ptp(seen) or 1))
        return "min-max normalised score", anchors

    def _note_protocols(self, runs: list[Run]) -> None:
        for setting, title in PROTOCOL.items():
            methods = collections.defaultdict(list)
            for run in runs:
                methods[str((USUAL | run.protocol).get(setting, "not stated"))].append(run.method)
            known = methods.keys() - {"not stated"}
            doubtful = known and len(methods) > 1 and setting in ("returns", "sticky_actions")
            if len(known) > 1 or doubtful:
                sides = "; ".join(f"{value} for {_list(names)}" for value, names in methods.items())
                verb = "differ" if len(known) > 1 else "may differ"
                self.notes.append(f"Protocols {verb}. {title}: {sides}.")

    def _note_lengths(self, runs: list[Run]) -> None:
        if unfinished := [run.method for run in runs if run.unfinished]:
            self.notes.append(f"{len(unfinished)} runs are unfinished, of {_list(unfinished)}.")
        if untrained := [run.method for run in runs if not run.learned]:
            self.notes.append(
                f"{len(untrained)} runs never left their warm-up, and have learned nothing, of "
                f"{_list(untrained)}."
            )
        # The aggregates pool their games. Any other game is compared only with itself.
        pools = collections.defaultdict(list)
        for run in runs:
            pools[None if run.game in self.shared_games else run.game].append(run)
        ends = collections.defaultdict(list)
        for run in itertools.chain(*filter(self._differ_in_length, pools.values())):
            ends[run.method].append(self._positions(run)[-1])
        if spans := [
            f"{method} {' to '.join(dict.fromkeys(map(brief, (min(last), max(last)))))}"
            for method, last in ends.items()
        ]:
            self.notes.append(
                f"Runs differ in length, and each is scored over its own ({self.unit}): "
                f"{'; '.join(spans)}. --max-frames cuts them to one length."
            )

    def _differ_in_length(self, runs: list[Run]) -> bool:
        last = np.array([self._positions(run)[-1] for run in runs])
        counts = np.array([max(run.iterations[-1], 1) for run in runs])
        if np.ptp(counts) == 0:
            return last.max() > 1.25 * last.min()
        # Sources may cut the same frames into different numbers of iterations.
        return np.ptp(last) > np.min(last / counts) / 2

    def _note_seeds(self) -> None:
        counts = {
            method: [
                len(self.runs[method][game]) for game in self.shared_games or self.runs[method]
            ]
            for method in self.methods
        }
        if single := [method for method in counts if min(counts[method]) == 1]:
            self.notes.append(
                f"Too few seeds for an interval, with one run on a game: {_list(single)}."
            )
        if few := [method for method in counts if 1 < min(counts[method]) < 5]:
            self.notes.append(
                f"With fewer than 5 seeds a game, intervals are too narrow: {_list(few)}."
            )
        groups = [(method, runs) for method, by in self.runs.items() for runs in by.values()]
        if shared := [m for m, runs in groups if len({run.seed for run in runs}) < len(runs)]:
            self.notes.append(
                f"Runs that share a seed are not independent, yet each counts: {_list(shared)}."
            )
        if uneven := [method for method in counts if len(set(counts[method])) > 1]:
            self.notes.append(f"Games with more runs weigh more in the IQM of {_list(uneven)}.")


def _select(runs: list[Run], options: Options, notes: list[str]) -> list[Run]:
    if len(options.games) == 1:
        name = options.games[0]
        game = min(
            _named(name, {run.game for run in runs}), default=atari_scores.find(name) or name
        )
        for run in runs:
            if run.game == UNKNOWN_GAME and run.frames is not None:
                run.game, run.frames = game, run.frames * (4 if atari_scores.find(game) else 1)
    present = {run.game for run in runs}
    for name in options.games:
        if not _named(name, present):
            raise ConfigError(f"No source has the game {name!r}. {suggest(name, present)}")
    if UNKNOWN_GAME in present:
        notes.append(
            "A stock Dopamine folder does not record its game, and one path names no Atari game, "
            "so its steps count as frames. Name the game with --games."
        )
    methods = [run.method for run in runs]
    if options.games:
        chosen = set().union(*(_named(name, present) for name in options.games))
        runs = [run for run in runs if run.game in chosen]
    if options.max_frames is not None:
        for run in runs:
            if run.frames is None:
                raise ConfigError(
                    f"--max-frames needs a frames column in the source of {run.method}."
                )
            # An iteration that only ran on to the end of its episode still counts.
            run.keep(run.frames - np.diff(run.frames, prepend=0) / 2 <= options.max_frames)
        runs = [run for run in runs if len(run.scores)]
        if not runs:
            raise ConfigError("No run has a score within --max-frames. Raise it.")
    if dropped := set(methods) - {run.method for run in runs}:
        notes.append(
            f"Left out, with no scores in the chosen games and frames: {_list(sorted(dropped))}."
        )
    return runs


def _named(asked: str, present: set[str]) -> set[str]:
    """The game of exactly that name, or else those that are spelled like it, in its suite."""
    if exact := {game for game in present if game.casefold() == asked.casefold()}:
        return exact
    alike = {game for game in present if games.key(game) == games.key(asked)}
    minatar = {game for game in alike if game.lower().startswith("minatar/")}
    if asked.lower().startswith("minatar/"):
        return minatar
    return alike - minatar or (set() if asked.lower().startswith("ale/") else minatar)


def _list(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def brief(number: float, _: object = None) -> str:
    """Such as '250k' or '1.5M'."""
    size, suffix = next(
        pair for pair in ((1e6, "M"), (1e3, "k"), (0, "")) if abs(number) >= pair[0]
    )
    return f"{number / (size or 1):.4g}{suffix}"
