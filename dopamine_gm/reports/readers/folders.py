"""Run folders: ours, and stock Dopamine's, whose pickled logs are read without running code."""

import itertools
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from dopamine_gm.errors import ConfigError
from dopamine_gm.reports import atari_scores
from dopamine_gm.reports.results import UNKNOWN_GAME, Run
from dopamine_gm.runs import record, release_1
from dopamine_gm.runs.folder import RunFolder

STOCK = "Dopamine log"


def read_run(folder: RunFolder, returns: str) -> Run:
    info, rows = folder.read_info(), folder.read_scores()

    def column(name: str) -> np.ndarray:
        return np.array([row[name] or "nan" for row in rows], float)

    if np.isnan(column(f"{returns}_return")).all():
        returns = "train"
    return Run(
        info["method"],
        f"MinAtar/{info['game']}" if info["suite"] == "MinAtar" else info["game"],
        str(info["seed"]),
        column("iteration") + 1,
        column("frames"),
        column(f"{returns}_return"),
        protocol=info["protocol"] | {"returns": returns},
        variant=_digest(folder, info),
        learned=info.get("learned", True),
        unfinished=len(rows) < info["num_iterations"],
        steps_per_second=float(np.median(column("steps_per_second"))) if rows else None,
        head_size=info["head_size"],
        task_marks=info.get("task", {}).get("marks", ()),
    )


def _digest(folder: RunFolder, info: dict[str, Any]) -> str:
    if "digest_version" in info:
        return info["settings_digest"]
    # The checkpoints are often left behind when results are copied off a cluster.
    has_file = folder.config.exists()
    config = record.open_config(folder.config).read() if has_file else record.stored_config(folder)
    return release_1.digest(config) if config else info["settings_digest"]


def newest_stock_log(folder: Path) -> Path | None:
    logs = folder if folder.name == "logs" else folder / "logs"
    numbered = [path for path in logs.glob("log_*") if path.name[4:].isdecimal()]
    return max(numbered, key=lambda path: int(path.name[4:]), default=None)


def read_stock_run(log: Path, root: Path, returns: str) -> Run:
    """Dopamine records neither game nor agent, so both come from the folders' names."""
    try:
        with log.open("rb") as file:
            data = _NumbersOnly(file, encoding="latin1").load()
        records = dict(sorted((int(key.removeprefix("iteration_")), data[key]) for key in data))
        if not any(record.get(f"{returns}_episode_returns") for record in records.values()):
            returns = "train"
        episodes = [record.get(f"{returns}_episode_returns") for record in records.values()]
        scores = np.array([np.mean(scores) if scores else np.nan for scores in episodes])
        steps = np.cumsum([sum(record["train_episode_lengths"]) for record in records.values()])
        rates = [
            r
            for record in records.values()
            for r in record.get("train_average_steps_per_second", ())
        ]
    # A damaged pickle can raise nearly any error.
    except Exception as error:
        cause = f": {error}" if isinstance(error, _NotNumbers) else ""
        raise ConfigError(
            f"{log} is not a whole Dopamine log of plain numbers{cause}. If the run was killed "
            "while writing it, move it away, and the log before it will be read."
        ) from None

    folder = log.parent.parent.resolve()
    method, game = names_in(folder, root)
    return Run(
        method or "Dopamine",
        game or UNKNOWN_GAME,
        folder.name,
        np.array(list(records)) + 1,
        steps * (4.0 if game else 1.0),
        scores,
        protocol={"returns": returns},
        variant=STOCK,
        steps_per_second=float(np.median(rates)) if rates else None,
    )


def names_in(folder: Path, root: Path, task: str | None = None) -> tuple[str, str | None]:
    """What the names from the source `root` down to a run's folder say of its method and game.

    The id of its `task`, if that is known, is no part of its method's name.
    """
    top = min(root.resolve(), folder, key=lambda path: len(path.parts))
    below = (
        folder.relative_to(top.parent).parts if folder.is_relative_to(top.parent) else [folder.name]
    )
    game = next(filter(None, (_game_in(part)[0] for part in reversed(folder.parts[-3:]))), None)
    if task:
        spelled = r"[\W_]*".join(map(re.escape, re.split(r"[\W_]+", task)))
        below = [re.sub(rf"(?i)(?<![a-z]){spelled}(?![a-z\d])", "_", part) for part in below]
    words = [word for part in below for word in _game_in(part)[1]]
    return " ".join(word for word in words if not re.fullmatch(r"(seed|run)?\d*", word)), game


def _game_in(name: str) -> tuple[str | None, list[str]]:
    """The Atari game among a name's words, and the words left."""
    words = re.split(r"[\s_-]+", re.sub(r"(?i)(noframeskip|deterministic)-v\d", "", name))
    for start, end in itertools.combinations(range(len(words) + 1), 2):
        if game := atari_scores.find("".join(words[start:end])):
            return game, words[:start] + words[end:]
    return None, words


class _NotNumbers(Exception):
    """Says what else a log holds."""


class _NumberType:
    """Stands in for `numpy.dtype`, so that a log's bytes never reach NumPy's own unpickling."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[fiub][1248]", code):
            raise _NotNumbers(f"it holds values of type {code!r}")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = (">" if state[1] == ">" else "<") + self.code[-2:]


def _scalar(kind: _NumberType, content: bytes | str) -> float:
    raw = content.encode("latin1") if isinstance(content, str) else content
    return float(np.frombuffer(raw, kind.code)[0])


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "numpy", "dtype":
                return _NumberType
            case "numpy.core.multiarray" | "numpy._core.multiarray", "scalar":
                return _scalar
            case "_codecs", "encode":
                return lambda text, _: text.encode("latin1")
        raise _NotNumbers(f"it asks to run {module}.{name}")
