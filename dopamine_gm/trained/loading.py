"""Loads a policy from a run's checkpoint, without its replay. Nothing in the folder is changed."""

import contextlib
from collections.abc import Iterator, Sequence

from dopamine_gm.agents.state import WEIGHTS
from dopamine_gm.config import loading, mistakes, statements, usage
from dopamine_gm.environments import making
from dopamine_gm.errors import ConfigError, check_choice
from dopamine_gm.output import console
from dopamine_gm.runs import checkpoints, identity, user_modules
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.history import History
from dopamine_gm.runs.tasks import TaskRecord
from dopamine_gm.trained.policy import Policy
from dopamine_gm.trained.vetting import Vetter
from dopamine_gm.training import factory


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
        configuration = _Configuration(folder, manifest, gin_bindings, task)
        with configuration.applied():
            with mistakes.located(overrides):
                policy = Policy(stored_config=manifest["config"], configured=configuration.applied)
            if task and policy.task.game != making.name_of(task):
                raise ConfigError(f"task is for a gymnasium run, and {folder.path} is not one.")
            if gin_bindings:
                used, stored = usage.current(), statements.values(manifest["config"])
                identity.check_same_network(manifest["config"], folder.path, used)
                console.warn_of_idle(mistakes.without_effect(overrides, used, stored))
            if manifest.get("task"):
                record = TaskRecord(**manifest["task"])
                record.check_fits(policy.task.spaces, policy.task.game)
                policy.repeats = record.repeats
            policy.agent.restore(
                lambda name, out=None: checkpoint.read(prefix + name, out), weights_only=True
            )
    _warn(folder, manifest, policy)
    policy.info = policy.agent.info
    history = History.of_checkpoint(manifest)
    policy.iteration = history.best_iteration if prefix else len(history) - 1
    return policy


class _Configuration:
    """A run's stored gin text, under the caller's own bindings and task."""

    def __init__(
        self, folder: RunFolder, manifest: dict, bindings: Sequence[str], task: making.Maker | None
    ) -> None:
        self._folder, self._manifest, self._task = folder, manifest, task
        self._bindings = list(bindings)
        if task is not None:
            self._bindings += [f"GymnasiumEnvironment.game = {making.name_of(task)!r}"]
        self._vetter = Vetter(folder, self._bindings)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        vetter, stored = self._vetter, self._manifest["config"]
        with (
            self._folder.kept_from_imports(),
            loading.set_aside(),
            making.given(self._task, vetter.check_name),
        ):
            vetter.check_imports(stored)
            loading.parse([], [stored])
            vetter.check_references(stored)
            trained_on = factory.with_the_real_game(self._manifest)
            # A writer would leave files wherever the run says.
            writers = [n for n in statements.values(stored) if n.endswith(".summary_writer")]
            undone = [*loading.on_any_device(stored), *(f"{name} = None" for name in writers)]
            loading.parse([], [trained_on, *undone, *self._bindings])
            yield


def _warn(folder: RunFolder, manifest: dict, policy: Policy) -> None:
    modules = manifest.get("modules", {})
    user_modules.warn_of_edits(modules, user_modules.fingerprints(), folder.path)
    if not manifest.get("learned", True):
        console.warn(f"{folder.path} has not left its warm-up, so these weights are untrained.")
    if wrapper := policy.task.unsaved_wrapper:
        console.warn(
            f"No checkpoint holds the statistics of this task's {wrapper}, so it starts them anew, "
            "and the policy's first episodes are worse than in training."
        )
