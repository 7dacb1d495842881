"""Distributional reinforcement learning for Dopamine: GM-DQN and MMDQN.

Importing this package loads nothing heavy. `import dopamine_gm.plugin` registers the agents.
"""

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dopamine_gm.basics import turns
from dopamine_gm.machine import cpu

if TYPE_CHECKING:
    from dopamine_gm.assessment.results import Assessment
    from dopamine_gm.trained.policy import Policy
    from dopamine_gm.trained.run import Run

__version__ = "0.2.0"
_Path = str | os.PathLike[str]

cpu.prefer_onednn()


def train(
    base_dir: _Path,
    gin_files: _Path | Sequence[_Path] = "gin_configs/gymnasium/gm_dqn.gin",
    gin_bindings: str | Sequence[str] = (),
    task: Callable[..., Any] | None = None,
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = (),
) -> "Run":
    """Trains or resumes as the train command does, and gives the run's tables and its policy.

    The caller's gin state and signal handlers are left as they are. Calls from several threads
    take turns.

    Args:
        task: a class or a function that makes a gymnasium task, in place of a binding of `game`.
        callbacks: each is called with the figures of every iteration.
    """
    return _imported("trained.run").train(base_dir, gin_files, gin_bindings, task, callbacks)


def load_policy(
    run: _Path,
    weights: str = "latest",
    gin_bindings: Sequence[str] = (),
    task: Callable[..., Any] | None = None,
) -> "Policy":
    """A run's 'latest' or 'best' weights, as an object that acts on observations.

    `gin_bindings` override the run's configuration. The caller's own gin state is left as it is.
    `task` replaces the run's own, and must have the same spaces. It is needed if `train` was given
    one that cannot be imported, such as a lambda.
    """
    from dopamine_gm.runs.folder import RunFolder

    # Before the slow imports, so that a wrong path is refused at once.
    (folder := RunFolder(run)).require_checkpoint()
    with folder.kept_from_imports():
        return _imported("trained.loading").load(folder, weights, gin_bindings, task)


def assess(
    logs: Any,
    policies: Mapping[str, Any],
    alpha: float = 0.1,
    below: float | None = None,
    *,
    seed: int = 0,
    observation: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    complete: bool = False,
) -> "Assessment":
    """Estimates each policy's episode total from episodes that something else played.

    Args:
        logs: a DataFrame, a Minari data set, or the path of one or of a CSV or Parquet file.
        policies: by name, runs, or functions from a dict of one row's observation to an action.
        alpha: the level of the CVaR.
        below: also gives the chance of a total under this.
        observation: the columns that the policies see. None takes all that have no other role.
        columns: the titles of `episode`, `step`, `action`, `reward` and `done`, where they differ.
        complete: says that every episode is logged to its real end.
    """
    assessing = _imported("assessment.assessing")
    return assessing.assess(logs, policies, alpha, below, seed, observation, columns, complete)


def _imported(module: str) -> Any:
    import gin

    from dopamine_gm.output import notices

    name = f"dopamine_gm.{module}"
    # Importing registers configurables, which gin forbids once the caller has parsed a file.
    with turns.taken(), gin.unlock_config():
        if name not in sys.modules:
            with notices.dropped():
                importlib.import_module(name)
        return importlib.import_module(name)
