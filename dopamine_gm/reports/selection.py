"""A report's options, and the runs and parts of runs that they choose."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

import numpy as np

from dopamine_gm.basics import games
from dopamine_gm.errors import ConfigError, check_choice, check_integer, suggest
from dopamine_gm.reports import atari_scores, intervals
from dopamine_gm.reports.readers.folders import STOCK
from dopamine_gm.reports.results import UNKNOWN_GAME, Run

KINDS = ("eval", "train")


@dataclasses.dataclass
class Options:
    games: Sequence[str] = ()
    score: str = "final"
    smooth: int = 1
    max_frames: float | None = None
    methods: Sequence[str] = ()
    intervals: str = "student"
    lengths: str = "common"
    min_frames: float | None = None

    def __post_init__(self) -> None:
        check_choice("--score", self.score, ("final", "best"))
        check_integer("--smooth", self.smooth)
        check_choice("--intervals", self.intervals, intervals.KINDS)
        check_choice("--lengths", self.lengths, ("common", "own"))


def select(runs: list[Run], options: Options, notes: list[str]) -> list[Run]:
    if options.methods:
        runs = _of_methods(runs, options.methods)
    if len(options.games) == 1:
        name = options.games[0]
        game = min(
            _named(name, {run.game for run in runs}), default=atari_scores.find(name) or name
        )
        for run in runs:
            if run.game == UNKNOWN_GAME:
                run.game = game
                if run.frames is not None and run.variant == STOCK and atari_scores.find(game):
                    run.frames = run.frames * 4
    present = {run.game for run in runs}
    for name in options.games:
        if not _named(name, present):
            raise ConfigError(f"No source has the game {name!r}. {suggest(name, present)}")
    if UNKNOWN_GAME in present:
        notes.append(
            "A source does not record its game, and its path names no Atari game, so its steps "
            "count as frames. Name the game with --games."
        )
    methods = [run.method for run in runs]
    if options.games:
        chosen = set().union(*(_named(name, present) for name in options.games))
        runs = [run for run in runs if run.game in chosen]
    if (least := options.min_frames) is not None:
        count, runs = len(runs), [run for run in runs if _frames(run, "--min-frames")[-1] >= least]
        if not runs:
            raise ConfigError("No run is as long as --min-frames. Lower it.")
        if count > len(runs):
            notes.append(f"Left out, as shorter than --min-frames: {count - len(runs)} runs.")
    if options.max_frames is not None:
        for run in runs:
            frames = _frames(run, "--max-frames")
            # An iteration that only ran on to the end of its episode still counts.
            run.keep(frames - np.diff(frames, prepend=0) / 2 <= options.max_frames)
        runs = [run for run in runs if len(run.scores)]
        if not runs:
            raise ConfigError("No run has a score within --max-frames. Raise it.")
    if dropped := set(methods) - {run.method for run in runs}:
        notes.append(
            f"Left out, with no scores in the chosen games and frames: {listed(sorted(dropped))}."
        )
    return runs


def mixed_returns(runs: list[Run]) -> str | None:
    """Which methods have which, if training and evaluation returns would be ranked together."""
    stated = [run for run in runs if run.protocol.get("returns")]
    games = [{run.game for run in stated if run.protocol["returns"] == kind} for kind in KINDS]
    rivals = [run for run in stated if run.game in games[0] & games[1]]
    sides = (
        f"{kind} for {listed(run.method for run in rivals if run.protocol['returns'] == kind)}"
        for kind in KINDS
    )
    return "; ".join(sides) if rivals else None


def _frames(run: Run, option: str) -> np.ndarray:
    if run.frames is None:
        raise ConfigError(f"{option} needs a frames column in the source of {run.method}.")
    return run.frames


def _of_methods(runs: list[Run], asked: Sequence[str]) -> list[Run]:
    """In the order asked. A method's name without its axes stands for all of their values."""
    families = {run.method: run.family for run in runs}
    known = {name.casefold() for pair in families.items() for name in pair}
    chosen: list[str] = []
    for text in asked:
        # Commas inside brackets belong to a name.
        names = [text] if text.casefold() in known else re.split(r",(?![^([]*[)\]])", text)
        for name in filter(None, map(str.strip, names)):
            found = [m for m in families if m.casefold() == name.casefold()]
            found = found or [m for m in families if families[m].casefold() == name.casefold()]
            if not found:
                raise ConfigError(f"No source has the method {name!r}. {suggest(name, families)}")
            chosen += found
    places = {method: place for place, method in enumerate(dict.fromkeys(chosen or families))}
    return sorted((run for run in runs if run.method in places), key=lambda run: places[run.method])


def _named(asked: str, present: set[str]) -> set[str]:
    """The game of exactly that name, or else those that are spelled like it, in its suite."""
    if exact := {game for game in present if game.casefold() == asked.casefold()}:
        return exact
    alike = {game for game in present if games.key(game) == games.key(asked)}
    minatar = {game for game in alike if game.lower().startswith("minatar/")}
    if asked.lower().startswith("minatar/"):
        return minatar
    return alike - minatar or (set() if asked.lower().startswith("ale/") else minatar)


def listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
