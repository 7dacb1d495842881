"""Loads a policy from a run's checkpoint, without its replay. Nothing in the folder is changed."""

from collections.abc import Sequence

from dopamine_gm.basics.arrays import WEIGHTS
from dopamine_gm.config import mistakes, statements, usage
from dopamine_gm.environments import making
from dopamine_gm.errors import check_choice
from dopamine_gm.output import console
from dopamine_gm.runs import checkpoints, identity, user_modules
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.trained.policy import Policy
from dopamine_gm.trained.stored_run import StoredRun


def load(
    folder: RunFolder,
    weights: str = "latest",
    gin_bindings: Sequence[str] = (),
    task: making.Maker | None = None,
) -> Policy:
    check_choice("weights", weights, ("latest", "best"))
    prefix = checkpoints.BEST if weights == "best" else ""
    with checkpoints.require_newest(folder, console.warn, (prefix + WEIGHTS,)) as checkpoint:
        manifest, overrides = checkpoint.manifest, statements.Sources((), gin_bindings)
        run = StoredRun(folder, manifest, gin_bindings, task)
        with run.configured():
            with mistakes.located(overrides):
                policy = Policy(run.task_info(), run)
            if gin_bindings:
                used, stored = usage.current(), statements.values(run.config)
                identity.check_same_network(run.config, folder.path, used)
                console.warn_of_idle(mistakes.without_effect(overrides, used, stored))
            policy.agent.restore(
                lambda name, out=None: checkpoint.read(prefix + name, out), weights_only=True
            )
    user_modules.warn_of_edits(manifest["modules"], user_modules.fingerprints(), folder.path)
    if not manifest["learned"]:
        console.warn(f"{folder.path} has not left its warm-up, so these weights are untrained.")
    policy.info = policy.agent.info
    policy.reload = lambda binding: load(folder, weights, [*gin_bindings, binding], task)
    policy.iteration = manifest["best_iteration" if prefix else "iteration"]
    return policy
