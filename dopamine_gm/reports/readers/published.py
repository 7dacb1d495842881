"""The layouts in which other authors published results (docs/reports.md)."""

import collections
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from dopamine_gm.basics import csv_table
from dopamine_gm.errors import ConfigError
from dopamine_gm.reports import atari_scores
from dopamine_gm.reports.results import Run, atari_run, check_count

MMDRL_FILE = re.compile(r"(.+)_(train|eval)_episode_return\.csv", re.IGNORECASE)
_MMDRL_METHODS = {"mmdqn": "MMDQN (RBF)", "qr": "QR-DQN"}
_MMDRL_PROTOCOL = {"sticky_actions": False, "max_noops": 30}
_DOPAMINE_PROTOCOL = {"returns": "train", "sticky_actions": True, "max_noops": 0}


def is_wanted(path: Path, returns: str) -> bool:
    """In a folder, false for Dopamine's charts, and mmdrl's reference scores and unasked twins."""
    if not (match := MMDRL_FILE.fullmatch(path.name)):
        return not path.name.lower().endswith(".vg.json")
    twin = path.with_name(f"{match[1]}_{returns}_episode_return.csv")
    return match[1] not in ("human", "rand") and (twin == path or not twin.exists())


def read_mmdrl(path: Path, text: str) -> list[Run]:
    """Nguyen-Tang et al. (2021): no header, and one run a row, as a game and its scores."""
    method, returns = MMDRL_FILE.findall(path.name.lower())[0]
    seeds: collections.Counter[str] = collections.Counter()
    runs = []
    for line, (game, *cells) in csv_table.rows_of(text, ",", path):
        try:
            scores = [float(cell or "nan") for cell in cells or [game]]
        except ValueError:
            raise ConfigError(
                f"{path}, line {line}: a row must be a game and then its scores, with commas "
                "between. Use the file as it was published."
            ) from None
        seeds[game] += 1
        runs.append(
            atari_run(
                _MMDRL_METHODS.get(method, method),
                game,
                seeds[game],
                scores,
                # The QR-DQN rows begin with a score from before training.
                iterations=range(len(scores)) if method == "qr" else None,
                protocol=_MMDRL_PROTOCOL | {"returns": returns},
                variant="mmdrl",
                head_size=200 if method in _MMDRL_METHODS else None,
            )
        )
    return runs


def read_multiquadric(table: csv_table.Table) -> list[Run]:
    """Killingberg and Langseth (2023): one run a row, its scores as 'Float32[...]'."""
    seeds: collections.Counter[tuple[str, str]] = collections.Counter()
    runs = []
    columns = map(table.texts, ("method", "game", "score"))
    for row, (method, game, listed) in enumerate(zip(*columns, strict=True)):
        try:
            (inside,) = re.findall(r"\[(.*)\]$", listed)
            scores = [float(score.replace("f", "e")) for score in inside.split(",")]
        except ValueError:
            raise table.error(row, "the score must be a list such as Float32[1.0, 2.5]") from None
        seeds[method, game] += 1
        runs.append(
            atari_run(
                method,
                game,
                seeds[method, game],
                scores,
                protocol=dict(_MMDRL_PROTOCOL),
                variant="multiquadric",
                head_size=200,
            )
        )
    return runs


def read_json(path: Path, text: str) -> list[Run]:
    """Dopamine's records, or final scores by game."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        place = (
            f": it goes wrong at line {error.lineno}"
            if isinstance(error, json.JSONDecodeError)
            else ""
        )
        raise csv_table.UnknownLayout(f"{path} is not whole JSON{place}. Save it again.") from None
    return _of_records(path, content) if isinstance(content, list) else _by_game(path, content)


def _by_game(path: Path, content: Any) -> list[Run]:
    """{game: [each run's final score]}, as shared for rliable, or one of those for each method."""
    if not (isinstance(content, dict) and content):
        raise csv_table.UnknownLayout(
            f'{path} holds no scores. Write them as {{"Pong": [18, 19.5]}}.'
        )
    is_nested = all(isinstance(each, dict) for each in content.values())
    finals = []
    for method, by_game in (content if is_nested else {path.stem: content}).items():
        for game, scores in by_game.items():
            if not (isinstance(scores, list) and all(map(_is_score, scores))):
                raise csv_table.UnknownLayout(
                    f"{path} has no list of final scores under {game!r}. Give one number for each "
                    'run, as in {"Pong": [18, 19.5]}.'
                )
            finals += [(method, game, f"{path.stem} {i}", x) for i, x in enumerate(scores)]
    check_count(path, len(finals))
    return [
        Run(
            method,
            game,
            seed,
            np.ones(1),
            None,
            np.array([x], float),
            variant="JSON",
            has_curve=False,
        )
        for method, game, seed, x in finals
    ]


def _is_score(value: Any) -> bool:
    return value is None or type(value) is float or (type(value) is int and abs(value) < 1e300)


def _of_records(path: Path, records: list[Any]) -> list[Run]:
    """Dopamine's baselines: records of Agent, Iteration and Value, in a file named for the game.

    Runs come one after another or interleaved; either way, an iteration's n-th record is run n's.
    """
    values: dict[str, dict[int, list[float]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for number, record in enumerate(records, 1):
        where = f"{path}, record {number},"
        for key in ("Agent", "Iteration", "Value"):
            if not (isinstance(record, dict) and key in record):
                raise csv_table.UnknownLayout(
                    f"{where} has no {key}. Dopamine's records have Agent, Iteration and Value."
                )
        try:
            value = float("nan" if record["Value"] is None else record["Value"])
            values[str(record["Agent"])][int(record["Iteration"])].append(value)
        except ValueError, TypeError, OverflowError:
            raise csv_table.UnknownLayout(
                f"{where} needs numbers as its Iteration and Value."
            ) from None

    # 'asterix_CNN' is a second set of runs on Asterix.
    game, _, suffix = path.stem.rpartition("_")
    if atari_scores.find(path.stem) or not atari_scores.find(game):
        game, suffix = path.stem, ""
    runs = []
    for agent, by_iteration in values.items():
        for seed in range(max(map(len, by_iteration.values()))):
            held = sorted(i for i, scores in by_iteration.items() if seed < len(scores))
            run = atari_run(
                agent,
                game,
                seed + 1,
                [by_iteration[i][seed] for i in held],
                iterations=[i + 1 for i in held],
                protocol=dict(_DOPAMINE_PROTOCOL),
                variant=f"Dopamine {suffix}".strip(),
            )
            runs.append(run)
    return runs
