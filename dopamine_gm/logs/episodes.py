"""Sorts a table's rows into episodes, and refuses what would give wrong totals."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm.errors import ConfigError, check_choice
from dopamine_gm.logs import sources
from dopamine_gm.logs.columns import MAX_VALUES, Column, Source
from dopamine_gm.logs.features import Features

NEEDED = ("episode", "action", "reward")
ENDS = ("done", "terminated", "terminal", "truncated")
ROLES = (*NEEDED, "step", *ENDS)
FEWEST_EPISODES = 50
MAX_LENGTH = 10_000
_AMOUNT = re.compile(r"[-+]?([$€£¥] ?-?[\d.,]+|[\d.,]+ ?[^\d]{1,8})")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclasses.dataclass
class Log:
    """N rows of E episodes. Each episode's rows are together, and in order."""

    name: str
    observations: dict[str, Column]  # by title
    actions: Column  # with words, which may be numbers
    rewards: np.ndarray  # [N]
    lengths: np.ndarray  # [E]
    is_whole: np.ndarray  # [E]: false if the log cuts it off before its end
    place: Callable[[int], str]  # where the row of that number was in the table

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """Each episode's first row."""
        return self.lengths.cumsum() - self.lengths

    @functools.cached_property
    def lasts(self) -> np.ndarray:
        return self.lengths.cumsum() - 1

    @functools.cached_property
    def episodes(self) -> np.ndarray:
        """Each row's episode."""
        return np.arange(len(self.lengths), dtype=np.int32).repeat(self.lengths)

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """Each row's step in its episode, from 0."""
        return (np.arange(len(self.rewards)) - self.firsts[self.episodes]).astype(np.int32)

    @functools.cached_property
    def ends(self) -> np.ndarray:
        """For each row, whether its episode really ends there."""
        return (self.steps == self.lengths[self.episodes] - 1) & self.is_whole[self.episodes]

    @functools.cached_property
    def has_sequel(self) -> np.ndarray:
        """For each row, whether it is known what followed, as it is not where the log cuts off."""
        return (self.steps < self.lengths[self.episodes] - 1) | self.ends

    @functools.cached_property
    def earned(self) -> np.ndarray:
        """For each row, the sum of its episode's earlier rewards."""
        before = self.rewards.cumsum() - self.rewards
        return before - before[self.firsts][self.episodes]

    @functools.cached_property
    def totals(self) -> np.ndarray:
        """Each episode's logged rewards."""
        return np.add.reduceat(self.rewards, self.firsts)

    @functools.cached_property
    def features(self) -> Features:
        return Features(self.observations, self.steps)


def read(
    logs: Any,
    observation: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    complete: bool = False,
) -> Log:
    """The arguments are those of `dopamine_gm.assess`."""
    named = {str(role).lower(): title for role, title in (columns or {}).items()}
    for role in named:
        check_choice("A name in --columns", role, ROLES)
    source = sources.of(logs, [named.get(role, role) for role in NEEDED])
    titles = {role: title for role in ("step", *ENDS) if (title := source.find(role))}
    for role in (*NEEDED, *named):
        titles[role] = source.require(named.get(role, role), sources.NAME_THEM)
    seen = [title for title in source.titles if title not in titles.values()]
    if observation is not None:
        listed = [observation] if isinstance(observation, str) else observation
        seen = [source.require(name, "Correct --observation.") for name in listed]
    if known := {titles[role] for role in titles if role != "step"}.intersection(seen):
        raise ConfigError(f"A policy cannot see {known.pop()}, so take it out of --observation.")

    ids = source.read_ids(titles["episode"])
    lengths = np.bincount(ids)
    _check_lengths(source, lengths)
    order = _order(source, ids, lengths, titles.get("step"))

    def in_order(title: str) -> Column:
        column = source.read(title).take(order)
        _check_words(source, title, column)
        _check_values(source, title, column)
        return column

    def error(row: int, problem: str) -> ConfigError:
        return source.error(int(order[row]), problem)

    flags = {x: _flags(titles[x], in_order(titles[x]), error) for x in ENDS if x in titles}
    places = source.place
    return Log(
        source.name,
        {title: in_order(title) for title in seen},
        _actions(source, titles["action"], in_order(titles["action"])),
        _numbers(source, titles["reward"])[order].astype(float),
        lengths,
        _whole(lengths, flags, complete, error),
        lambda row: places(int(order[row])),
    )


def _check_lengths(source: Source, lengths: np.ndarray) -> None:
    if len(lengths) < FEWEST_EPISODES:
        raise ConfigError(
            f"{source.name} has {len(lengths)} episodes, and a tail cannot be judged from fewer "
            f"than {FEWEST_EPISODES}. Log more, or split long ones into periods of a fixed length."
        )
    if lengths.max() > MAX_LENGTH:
        raise ConfigError(
            f"{source.name} has an episode of {lengths.max():,} steps, and the limit is "
            f"{MAX_LENGTH:,}. Split it into shorter periods."
        )


def _order(source: Source, ids: np.ndarray, lengths: np.ndarray, title: str | None) -> np.ndarray:
    """The table's rows, by episode and step."""
    if title is None:
        return np.argsort(ids, kind="stable")
    steps = _numbers(source, title)
    order, firsts = np.lexsort((steps, ids)), lengths.cumsum() - lengths
    starts, counts = np.unique(steps[order[firsts]], return_counts=True)
    expected = starts[counts.argmax()] + np.arange(len(ids)) - firsts.repeat(lengths)
    if (is_wrong := steps[order] != expected).any():
        row = int(is_wrong.argmax())
        raise source.error(
            int(order[row]),
            f"the {title} is {steps[order[row]]}, where {expected[row]} should come next in its "
            "episode. Each episode needs every step exactly once, from the same first step. Mend "
            "its rows, or take that whole episode out",
        )
    return order


def _whole(
    lengths: np.ndarray,
    flags: dict[str, np.ndarray],
    complete: bool,
    error: Callable[[int, str], ConfigError],
) -> np.ndarray:
    """Whether the log has each episode's end. `flags` [N] are its columns that mark ends."""
    lasts, longest = lengths.cumsum() - 1, lengths.max()
    for name, marks in flags.items():
        if len(early := np.setdiff1d(np.flatnonzero(marks), lasts)):
            raise error(
                early[0], f"{name} is set, and yet the episode goes on. Give each its own id"
            )
    if complete:
        return np.ones(len(lengths), bool)
    # The longest episodes have met the task's time limit, whether or not that is marked.
    is_whole = lengths == longest
    for name, marks in flags.items():
        # A recorder that stops early also says 'truncated', but then not at the usual limit.
        if name != "truncated" or not _mostly(is_whole[marks[lasts]]):
            is_whole = is_whole | marks[lasts]
    if flags or is_whole.all():
        return is_whole
    if not _mostly(is_whole):
        return np.ones(len(lengths), bool)
    raise error(
        lasts[short := is_whole.argmin()],
        f"this episode stops after {lengths[short]:,} steps, while most have {longest:,}. If such "
        "episodes really ended early, pass --complete, or complete=True. If the log cuts any off, "
        "add a column named done, which is 1 on the last row of each episode that ended",
    )


def _mostly(flags: np.ndarray) -> bool:
    return 2 * flags.sum() >= len(flags)


def _numbers(source: Source, title: str) -> np.ndarray:
    values, words = source.read(title)
    if words is not None and not all(isinstance(word, bool) for word in words):
        raise source.error(0, f"the {title} {words[values[0]]!r} is not a number. Correct it")
    return values if words is None else np.array(words, int)[values]


def _coded(column: Column) -> Column:
    if column.words is not None:
        return column
    values, codes = np.unique(column.values, return_inverse=True)
    return Column(codes.astype(np.int32), values.tolist())


def _actions(source: Source, title: str, column: Column) -> Column:
    _check_values(source, title, column := _coded(column), "Actions must be a few choices.")
    return column


def _flags(title: str, column: Column, error: Callable[[int, str], ConfigError]) -> np.ndarray:
    codes, words = _coded(column)
    for place, word in enumerate(words or ()):
        if str(word).lower() not in _FLAGS:
            raise error(int((codes == place).argmax()), f"{title} must be 0 or 1, and not {word!r}")
    return np.array([_FLAGS[str(word).lower()] for word in words or ()])[codes]


def _check_words(source: Source, title: str, column: Column) -> None:
    """Taken as words, amounts would lose their order."""
    words = column.words or []
    if len(words) > 10 and all(_AMOUNT.fullmatch(str(word)) for word in words):
        raise ConfigError(
            f"In {source.name}, {title} has numbers with a unit, such as {words[0]!r}. Take the "
            "unit out of its cells."
        )


def _check_values(
    source: Source,
    title: str,
    column: Column,
    remedy: str = "If it is an id or a date, name the other columns with --observation.",
) -> None:
    if len(column.words or ()) > MAX_VALUES:
        raise ConfigError(
            f"In {source.name}, {title} has {len(column.words or ()):,} different values, and the "
            f"limit is {MAX_VALUES:,}. {remedy}"
        )
