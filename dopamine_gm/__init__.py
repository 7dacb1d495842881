"""Distributional reinforcement learning for Dopamine: GM-DQN and MMDQN.

Importing this package loads nothing heavy. `import dopamine_gm.plugin` registers the agents.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dopamine_gm import moved
from dopamine_gm.machine import cpu

if TYPE_CHECKING:
    from dopamine_gm.trained.policy import Policy

__version__ = "0.1.0"

__getattr__ = moved.names_of("")

moved.install()
cpu.prefer_onednn()


def load_policy(
    run: str | os.PathLike[str], weights: str = "latest", gin_bindings: Sequence[str] = ()
) -> "Policy":
    """A run's 'latest' or 'best' weights, as an object that acts on observations.

    `gin_bindings` override the run's configuration. The caller's own gin state is left as it is.
    """
    from dopamine_gm.runs.folder import RunFolder

    # Before the slow imports, so that a wrong path is refused at once.
    RunFolder(run).require_checkpoint()
    import gin

    # Importing registers configurables, which gin forbids once the caller has parsed a file.
    with gin.unlock_config():
        from dopamine_gm.trained import policy

    return policy.load(run, weights, gin_bindings)
