"""Trains from Python, and gives a run's results as pandas tables."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin
import pandas as pd
import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from dopamine_gm.config import gin_tables, loading, mistakes
from dopamine_gm.environments import GymnasiumEnvironment, making
from dopamine_gm.errors import ConfigError
from dopamine_gm.networks import devices
from dopamine_gm.output import console
from dopamine_gm.plugin import baselines, registration
from dopamine_gm.runs import checkpoints
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.history import History
from dopamine_gm.trained.loading import load
from dopamine_gm.trained.policy import Policy
from dopamine_gm.training.phases import PHASES
from dopamine_gm.training.runner import Callback


class Run:
    """A run folder's results. Each table is read at its first use."""

    def __init__(self, path: str | os.PathLike[str], task: making.Maker | None = None) -> None:
        self._folder, self._task = RunFolder(Path(path).expanduser().absolute()), task
        self.path = self._folder.path

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @functools.cached_property
    def policy(self) -> Policy:
        """With the latest weights."""
        return load(self._folder, task=self._task)

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each iteration, as in `scores.csv`."""
        return pd.DataFrame(self._history.scores).apply(pd.to_numeric)

    @functools.cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode: its `iteration`, `phase`, `length` and `score`."""
        rows = [
            (iteration, phase, *episode)
            for iteration, log in enumerate(self._history.logs.values())
            for phase in PHASES
            for episode in zip(
                log[f"{phase}_episode_lengths"], log[f"{phase}_episode_returns"], strict=True
            )
        ]
        return pd.DataFrame(rows, columns=["iteration", "phase", "length", "score"])

    @functools.cached_property
    def losses(self) -> pd.DataFrame:
        """A row for each `step` at which the agent wrote its figures for TensorBoard."""
        rows: dict[int, dict[str, Any]] = {}
        # Oldest first, so that steps which were run again keep their later figures.
        for path in sorted(self.path.glob("events.out.tfevents.*")):
            for event in EventFileLoader(str(path)).Load():
                for value in event.summary.value:
                    if not value.tag.startswith(("Train/", "Eval/")):
                        row = rows.setdefault(event.step, {"step": event.step})
                        row[value.tag.removeprefix("Agent/")] = tf.make_ndarray(value.tensor).item()
        return pd.DataFrame([rows[step] for step in sorted(rows)] or {"step": []})

    @functools.cached_property
    def check(self) -> pd.DataFrame | None:
        """The `predicted` and the `real` mean and CVaR, with the latter's `low` and `high` end."""
        found = self._folder.read_check()
        if not found or found["iterations"] != len(self._history):
            return None
        return pd.DataFrame({name: found[name] for name in ("mean", "cvar")}, dtype=float).T

    @functools.cached_property
    def _history(self) -> History:
        checkpoint = checkpoints.require_newest(self._folder, console.warn, prefixes=())
        with checkpoint:
            return History.of_checkpoint(checkpoint.manifest)


def train(
    base_dir: str | os.PathLike[str],
    gin_files: Any,
    gin_bindings: str | Sequence[str],
    task: making.Maker | None,
    callbacks: Sequence[Callback],
) -> Run:
    files = [gin_files] if isinstance(gin_files, str | os.PathLike) else gin_files
    bindings = [gin_bindings] if isinstance(gin_bindings, str) else list(gin_bindings)
    game = None if task is None else making.name_of(task)
    named = [f"game = {game!r}"] if game else []
    with gin_tables.set_aside(), making.given(task), devices.determinism_restored():
        sources = loading.parse(list(map(str, files)), [*bindings, *named])
        with mistakes.explained(sources):
            gin.finalize()
        if game and gin.get_bindings(GymnasiumEnvironment).get("game") != game:
            raise ConfigError(
                "task needs gin files for gymnasium, as in gin_configs/gymnasium, which bind "
                "GymnasiumEnvironment.game = %game."
            )
        runner = registration.create_checked_runner(sources, os.fspath(base_dir))
        try:
            runner.run_experiment(callbacks, as_guest=True)
        finally:
            baselines.forget_compiled()
    return Run(base_dir, task)
