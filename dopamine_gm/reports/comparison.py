"""Turns runs into a comparison of methods, and says where it is not like for like."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from dopamine_gm.errors import ConfigError
from dopamine_gm.reports import atari_scores, intervals
from dopamine_gm.reports.aggregates import STATISTICS, Estimate
from dopamine_gm.reports.lengths import Lengths, span
from dopamine_gm.reports.results import PROTOCOL, USUAL, Run, axes_of
from dopamine_gm.reports.selection import Options, listed, select

MAX_METHODS = 100
MAX_GAMES = 200


class Comparison:
    """Holds `runs[method][game]`, and the scale on which `shared_games` are aggregated."""

    def __init__(self, runs: list[Run], options: Options, notes: list[str]) -> None:
        self.options, self.notes = options, notes
        self.intervals = intervals.KINDS[options.intervals]
        runs = select(runs, options, notes)
        self.runs: dict[str, dict[str, list[Run]]] = {}
        for run in runs:
            self.runs.setdefault(run.method, {}).setdefault(run.game, []).append(run)
        self.methods, self.games = list(self.runs), sorted({run.game for run in runs})
        if len(self.methods) > MAX_METHODS or len(self.games) > MAX_GAMES:
            raise ConfigError(
                f"A report takes up to {MAX_METHODS} methods and {MAX_GAMES} games, not "
                f"{len(self.methods)} and {len(self.games)}. Give fewer sources, or use "
                "--methods or --games."
            )
        curves = [run for run in runs if run.has_curve]
        self.lengths = Lengths(curves)
        self.unit = self.lengths.unit
        # As `runs`, but only as far as they count for the tables.
        self._scored: dict[tuple[str, str], list[Run]] = collections.defaultdict(list)
        for game in self.games:
            rivals = [run for by_game in self.runs.values() for run in by_game.get(game, ())]
            for run in self.lengths.in_common(rivals) if options.lengths == "common" else rivals:
                self._scored[run.method, game].append(run)
        if self.unit == "iterations":
            notes.append("A source has no frames column, so curves are drawn against iterations.")
        self.shared_games = self._find_shared_games()
        self.scale, self._anchors = self._choose_scale()
        self._note_protocols(runs)
        self._note_lengths(curves)
        self._note_finals(runs)
        self._note_seeds()

    def runs_of(self, method: str) -> list[Run]:
        return list(itertools.chain(*self.runs[method].values()))

    def example(self, method: str) -> Run:
        return next(iter(self.runs[method].values()))[0]

    def has_curves(self, method: str, games: list[str]) -> bool:
        return all(
            g in self.runs[method] and all(r.has_curve for r in self.runs[method][g]) for g in games
        )

    def scores(self, method: str, game: str) -> np.ndarray:
        """Each run's final or best score, after smoothing."""
        curves = [run.smoothed(self.options.smooth) for run in self._scored[method, game]]
        return np.array([c.max() if self.options.score == "best" else c[-1] for c in curves])

    def scored_at(self, method: str, games: Iterable[str]) -> list[float]:
        """The least and the greatest length at which its runs on those games are scored."""
        return self.lengths.ends(run for game in games for run in self._scored[method, game])

    def normalised(self, method: str) -> list[np.ndarray]:
        return [self._normalise(self.scores(method, game), game) for game in self.shared_games]

    def summary(self) -> list[dict[str, Any]]:
        rows, axes = [], axes_of(map(self.example, self.methods))
        for method in self.methods:
            runs, scores = self.runs_of(method), self.normalised(method)
            row: dict[str, Any] = {"method": method}
            for name in STATISTICS:
                numbers = self.intervals.of_scores[name](scores) if scores else [np.nan] * 3
                cells = [None if np.isnan(number) else float(number) for number in numbers]
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), cells, strict=True))
            speeds = [run.steps_per_second for run in runs if run.steps_per_second]
            row |= {
                "games": len(scores),
                "runs": sum(map(len, scores)) if scores else len(runs),
                "scored_at": span(self.scored_at(method, self.shared_games or self.games)),
                "length_unit": self.unit,
                "steps_per_second": float(np.median(speeds)) if speeds else None,
                "head_size": runs[0].head_size,
                "scale": self.scale,
                "intervals": self.options.intervals,
            }
            rows.append(row | {name: runs[0].axes.get(name) for name in axes if name not in row})
        return rows

    def curves(self, method: str, game: str) -> tuple[np.ndarray, np.ndarray]:
        """Positions [T] and smoothed scores [T, runs], which are NaN past a run's end."""
        runs = self.runs[method][game]
        grid = max(map(self.lengths.positions, runs), key=lambda positions: positions[-1])
        return grid, self._on_grid(runs, grid, not self.lengths.differ(runs))

    def iqm_over_training(self, method: str) -> tuple[np.ndarray, Estimate]:
        """At up to 50 positions, as far as the method's shortest run goes."""
        runs = [self.runs[method][game] for game in self.shared_games]
        pooled = list(itertools.chain(*runs))
        grid = min(map(self.lengths.positions, pooled), key=lambda positions: positions[-1])
        are_alike = not self.lengths.differ(pooled)
        grid = grid[np.unique(np.linspace(0, len(grid) - 1, 50).round().astype(int))]
        scores = [
            self._normalise(self._on_grid(seeds, grid, are_alike), game)
            for game, seeds in zip(self.shared_games, runs, strict=True)
        ]
        return grid, self.intervals.of_scores["iqm"](scores)

    def _on_grid(self, runs: list[Run], grid: np.ndarray, are_alike: bool) -> np.ndarray:
        """Phases end with an episode, so runs that `are_alike` in length end a little apart."""
        columns = []
        for run in runs:
            positions = self.lengths.positions(run)
            if are_alike and positions[-1]:
                positions = positions / positions[-1] * grid[-1]
            values = np.interp(grid, positions, run.smoothed(self.options.smooth))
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
                f"Left out of the aggregates, as not every method has them: {listed(others)}."
            )
        return shared

    def _choose_scale(self) -> tuple[str, dict[str, tuple[float, float]]]:
        unscored = [g for g in self.shared_games if g not in atari_scores.RANDOM_AND_HUMAN]
        if not unscored or len(unscored) < len(self.shared_games):
            if unscored:
                self.notes.append(
                    f"Left out of the aggregates, for lack of a human score: {listed(unscored)}."
                )
            self.shared_games = [game for game in self.shared_games if game not in unscored]
            return "human-normalised score", atari_scores.RANDOM_AND_HUMAN
        if len(unscored) == 1:
            self.notes.append(
                f"There is no human score for {unscored[0]}, so aggregates are raw scores."
            )
            return "raw score", {unscored[0]: (0, 1)}
        self.notes.append(
            f"There are no human scores for {listed(unscored)}. Each game is scaled so that the "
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
                sides = "; ".join(
                    f"{value} for {listed(names)}" for value, names in methods.items()
                )
                verb = "differ" if len(known) > 1 else "may differ"
                self.notes.append(f"Protocols {verb}. {title}: {sides}.")

    def _note_lengths(self, runs: list[Run]) -> None:
        if unfinished := [run.method for run in runs if run.unfinished]:
            self.notes.append(f"{len(unfinished)} runs are unfinished, of {listed(unfinished)}.")
        if untrained := [run.method for run in runs if not run.learned]:
            self.notes.append(
                f"{len(untrained)} runs never left their warm-up, and have learned nothing, of "
                f"{listed(untrained)}."
            )
        by_game = collections.defaultdict(list)
        for run in runs:
            by_game[run.game].append(run)
        uneven = list(itertools.chain(*filter(self.lengths.differ, by_game.values())))
        spans = "; ".join(
            f"{method} {span(self.lengths.ends(run for run in uneven if run.method == method))}"
            for method in dict.fromkeys(run.method for run in uneven)
        )
        if uneven and self.options.lengths == "common":
            self.notes.append(
                f"Runs differ in length ({self.unit}): {spans}. On each game, all are scored at "
                "the length of the shortest. --min-frames leaves out short runs, and --lengths own "
                "scores each at its own end."
            )
        elif uneven:
            self.notes.append(
                f"Runs differ in length, and each is scored over its own ({self.unit}): {spans}."
            )

    def _note_finals(self, runs: list[Run]) -> None:
        if finals := [run.method for run in runs if not run.has_curve]:
            is_unlike = self.options.score == "best" or self.options.smooth > 1
            self.notes.append(
                f"Only final scores, from runs of unstated length: {listed(finals)}."
                + " --score best and --smooth do not apply to them." * is_unlike
            )

    def _note_seeds(self) -> None:
        counts = {
            method: [
                len(self.runs[method][game]) for game in self.shared_games or self.runs[method]
            ]
            for method in self.methods
        }
        if single := [method for method in counts if min(counts[method]) == 1]:
            self.notes.append(
                f"Too few seeds for an interval, with one run on a game: {listed(single)}."
            )
        few = [method for method in counts if 1 < min(counts[method]) <= 10]
        if few and self.options.intervals == "bootstrap":
            self.notes.append(
                "Bootstrap intervals are too narrow. On one game, the mean's covers about 75% with "
                f"3 seeds, 83% with 5 and 89% with 10: {listed(few)}."
            )
        groups = [(method, runs) for method, by in self.runs.items() for runs in by.values()]
        if shared := [m for m, runs in groups if len({run.seed for run in runs}) < len(runs)]:
            self.notes.append(
                f"Runs that share a seed are not independent, yet each counts: {listed(shared)}."
            )
        if uneven := [method for method in counts if len(set(counts[method])) > 1]:
            self.notes.append(f"Games with more runs weigh more in the IQM of {listed(uneven)}.")
