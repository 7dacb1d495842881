"""Brings what earlier releases stored up to date, as it is read. Nothing on disk is changed."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from dopamine_gm.basics.arrays import Reader
from dopamine_gm.config import statements

CHANNELS_LAST = "Torso.channels_first = False"
# For each module whose gin selectors have moved: where to, and the names that it had registered.
_MOVED = {
    "agents.networks": ("networks.torso", "Torso"),
    "agents.forecast": ("networks.forecast", "Forecast"),
    "agents.heads": ("networks.heads", "CategoricalHead"),
    "agents.impala": ("networks.impala", "Impala"),
    "agents.optimizer": ("learning.optimizer", "Adam|FallingRate"),
    "agents.targets": ("learning.targets", "Greedy|Double|Munchausen"),
    "agents.update_rules": ("learning.update_rules", "TemporalDifference|StochasticApproximation"),
    "agents.units": ("acting.units", "Units"),
    "plugin.runner": ("training.runner", "ResumableRunner"),
    "plugin.clipping": ("training.clipping", "clip_for_game"),
    "plugin.policy": ("trained.policy", "Policy"),
    "plugin.environments.atari": ("environments.atari", "AtariEnvironment"),
    "plugin.environments.gym": ("environments.gym", "GymnasiumEnvironment"),
    "plugin.environments.minatar": ("environments.minatar", "MinAtarEnvironment"),
    "experiments.grid": ("sweeps.grid", "Sweep"),
    "experiments.slurm": ("sweeps.slurm", "Slurm"),
}
_OUR_IMPORT = re.compile(
    r"(?m)^(?:from (dopamine_gm[\w.]*|benchmarks) import (\w+)"
    r"|import (dopamine_gm[\w.]*|benchmarks\.\w+)).*"
)
_SELECTOR = re.compile(r"(?m)(?:^|(?<=[@/]))((?:[a-z_]+\.)+)(\w+)")
_STEP = 0  # in `replay/kinds`: a step after which its episode went on


def config(text: str) -> str:
    """Stored gin text, with today's modules in its import lines and in any long selectors."""
    return _SELECTOR.sub(_selector, _OUR_IMPORT.sub(_import_line, text))


def checkpoint(manifest: dict[str, Any], read: Reader) -> tuple[dict[str, Any], Reader]:
    if manifest["format_version"] >= 2:
        return manifest, read
    manifest, read = _manifest(manifest), for_version_1(read, manifest["arrays"])
    return _under_way(manifest, read) if "under_way" in manifest else (manifest, read)


def _under_way(manifest: dict[str, Any], read: Reader) -> tuple[dict[str, Any], Reader]:
    """No episode ran on then. Several environments played theirs out, and learned nothing of it."""
    facts = manifest["under_way"] | {"runs_on": False, "takes_over": False}
    rounds, width = manifest["arrays"]["phase/actions"]["shape"]
    learned = -(-facts["budget"][0] // width)
    if width == 1 or facts["episodes"] or rounds <= learned:
        return manifest | {"under_way": facts}, read

    def up_to_the_budget(name: str, out: np.ndarray | None = None) -> np.ndarray:
        return read(name)[:learned] if name == "phase/actions" else read(name, out)

    return manifest | {"under_way": facts | {"checksum": None}}, up_to_the_budget


def _manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """With all that version 2 holds."""
    text, scores = config(stored["config"]), stored["history"]["scores"]
    values = statements.expanded(statements.values(text), {})
    if "Torso.channels_first" not in values and _would_move_channels(stored, values):
        text += f"{CHANNELS_LAST}\n"  # There was no such setting, and channels always came last.
    evaluates = values.get("create_runner.schedule") != "continuous_train"
    budget = [values["Runner.training_steps"], values["Runner.evaluation_steps"] * evaluates]

    def by_mean(iteration: int) -> tuple[Any, ...]:
        means = (scores[iteration][f"{phase}_return"] for phase in ("eval", "train"))
        return *next(((-i, x) for i, x in enumerate(means) if x is not None), (-2, 0)), iteration

    added: dict[str, Any] = {
        "budgets": [budget] * len(scores),
        "modules": {},
        "parent": None,
        "learned": True,
        "best_iteration": max(range(len(scores)), key=by_mean, default=0),
        "task": None,
        "task_info": None,
    }
    return added | stored | {"config": text}


def for_version_1(read: Reader, stored: Collection[str]) -> Reader:
    """Reads arrays under today's names, given those that are `stored`."""

    def up_to_date(name: str, out: np.ndarray | None = None) -> np.ndarray:
        if "phase/evaluator/states" not in stored:
            name = name.replace("/evaluator/", "/")  # The agent itself played a single lane.
        folder, _, last = name.rpartition("/")
        if last == "states" and f"{folder}/stocks" in stored and f"{folder}/steps" not in stored:
            return read(name)[:, :-1]  # The stock was the last feature.
        if name in stored or out is None or last not in ("steps", "stocks"):
            return read(name, out)
        if name == "replay/steps":
            return read("replay/times", out)
        out[...] = 0  # No run needed these then.
        if name == "phase/steps" and "replay/times" in stored:
            counts = read("replay/position").reshape(2, -1)[0]
            kinds, lanes = read("replay/kinds"), len(counts)
            if lanes == len(out) and counts.all():
                latest = ((counts - 1) * lanes + np.arange(lanes)) % len(kinds)
                out[...] = (read("replay/times")[latest] + 1) * (kinds[latest] == _STEP)
        return out

    return up_to_date


def _import_line(match: re.Match[str]) -> str:
    module = match[3] or f"{match[1]}.{match[2]}"
    if module.startswith("benchmarks.") and module != "benchmarks.quantile_huber":
        return match[0]
    if moved := _MOVED.get(module.removeprefix("dopamine_gm.")):
        return f"import dopamine_gm.{moved[0]}"
    # Without importing it: the plugin registers all else that a run can bind.
    path = Path(__file__).parents[2].joinpath(*module.split("."))
    is_there = path.is_dir() or path.with_suffix(".py").exists()
    return match[0] if is_there else "import dopamine_gm.plugin"


def _selector(match: re.Match[str]) -> str:
    """With as many parts as it had, since gin writes the fewest that are unambiguous."""
    path, name = match[1].rstrip("."), match[2]
    for old, (new, names) in _MOVED.items():
        if name in names.split("|") and f".dopamine_gm.{old}".endswith(f".{path}"):
            parts = f"dopamine_gm.{new}".split(".")[-len(path.split(".")) :]
            return ".".join([*parts, name])
    return match[0]


def _would_move_channels(stored: dict[str, Any], values: dict[str, Any]) -> bool:
    frames = stored["arrays"].get("replay/frames") or stored["arrays"].get("replay/observation")
    if not (frames and len(frames["shape"]) == 4 and values.get("Torso.convolutions", True)):
        return False
    _, first, *sides = frames["shape"]
    return first < min(sides) and (first <= 4 or sides[0] == sides[1])
