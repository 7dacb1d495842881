"""A run's results so far, and the files that show them: `scores.csv` and Dopamine's logs."""

import csv
import dataclasses
import io
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dopamine_gm.output import files
from dopamine_gm.runs.folder import RunFolder

_LOGS_KEPT = 4  # as in Dopamine

# From the scores of some episodes to their value.
Criterion = Callable[[Sequence[float]], float]


class Episode(NamedTuple):
    length: int
    score: float | np.ndarray  # undiscounted and unclipped, over all lives


@dataclasses.dataclass
class History:
    """Plain data, stored in each checkpoint, so that the files can always be written anew."""

    scores: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    logs: dict[str, dict[str, list[Any]]] = dataclasses.field(default_factory=dict)
    best_iteration: int = 0  # the one whose weights are kept as the best

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def steps(self) -> int:
        return self.scores[-1]["steps"] if self.scores else 0

    @classmethod
    def of_checkpoint(cls, manifest: Mapping[str, Any]) -> History:
        return cls(**manifest["history"], best_iteration=manifest["best_iteration"])

    def for_checkpoint(self) -> dict[str, Any]:
        tables = {"scores": self.scores, "logs": self.logs}
        return {"history": tables, "best_iteration": self.best_iteration}

    def rank_latest(self, criterion: Criterion | None = None) -> None:
        """Makes it the best iteration, unless an earlier one's scores have a greater value."""
        rivals = self.best_iteration, len(self) - 1
        self.best_iteration = max(rivals, key=lambda each: self._rank(each, criterion))

    def _rank(self, iteration: int, criterion: Criterion | None = None) -> tuple[int, float, int]:
        """By its evaluation, or else by its training, and among equals the latest."""
        for tier, phase in ((2, "eval"), (1, "train")):
            if scores := self.logs[f"iteration_{iteration}"][f"{phase}_episode_returns"]:
                return tier, (criterion or np.mean)(scores), iteration
        return 0, 0, iteration

    def add(
        self,
        phases: dict[str, Sequence[Episode]],
        train_seconds: float,
        seconds: float,
        frames_per_step: int,
        objective_weights: np.ndarray | None,
        training_steps: int | None = None,
    ) -> dict[str, Any]:
        """Records an iteration's 'train' and 'eval' episodes, and returns its row of scores.

        `training_steps` also counts those of episodes that were cut, and so have no score.
        """
        trained = training_steps or sum(episode.length for episode in phases["train"])
        log: dict[str, list[Any]] = {"train_average_steps_per_second": [trained / train_seconds]}
        totals, by_objective = {}, {}
        for phase, episodes in phases.items():
            scores = np.array([episode.score for episode in episodes])
            if objective_weights is not None:
                scores = scores.reshape(len(episodes), len(objective_weights))
                for i, column in enumerate(scores.T):
                    log[f"{phase}_episode_returns_{i}"] = column.tolist()
                    by_objective[f"{phase}_return_{i}"] = _mean(column)
                scores = scores @ objective_weights
            log[f"{phase}_episode_lengths"] = [episode.length for episode in episodes]
            log[f"{phase}_episode_returns"] = scores.tolist()
            log[f"{phase}_average_return"] = [_mean(scores)] if episodes else []
            totals[f"{phase}_return"] = _mean(scores)
        row = {
            "iteration": len(self),
            "steps": self.steps + trained,
            "frames": (self.steps + trained) * frames_per_step,
            **totals,
            "steps_per_second": round(trained / train_seconds, 1),
            "seconds": round(seconds, 2),
            **by_objective,
        }
        self.logs[f"iteration_{len(self)}"] = log
        self.scores.append(row)
        return row

    def write_scores(self, folder: RunFolder) -> None:
        table = io.StringIO()
        writer = csv.DictWriter(table, self.scores[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.scores)
        files.write_text(folder.scores, table.getvalue())

    def write_log(self, folder: RunFolder, prefix: str) -> None:
        newest = len(self) - 1
        folder.logs.mkdir(exist_ok=True)
        with files.atomic_write(folder.logs / f"{prefix}_{newest}") as file:
            pickle.dump(self.logs, file)
        for path in folder.logs.iterdir():
            match = re.fullmatch(rf"{re.escape(prefix)}_(\d+)", path.name)
            if match and not newest - _LOGS_KEPT < int(match[1]) <= newest:
                path.unlink()


def _mean(scores: np.ndarray) -> float | None:
    return float(scores.mean()) if len(scores) else None
