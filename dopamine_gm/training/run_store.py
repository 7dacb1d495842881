"""What a run has done so far, and its way to and from the run folder."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from dopamine_gm.agents import Agent
from dopamine_gm.basics.arrays import WEIGHTS, Arrays
from dopamine_gm.config import usage
from dopamine_gm.environments import Environment
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import console
from dopamine_gm.runs import checkpoints, identity, record, user_modules
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.history import History
from dopamine_gm.runs.tasks import TaskRecord
from dopamine_gm.training import best, factory, unfinished
from dopamine_gm.training.bindings import agent_name
from dopamine_gm.training.iteration import Iteration
from dopamine_gm.training.phases import Plan


class RunStore:
    """Use it only under the folder's lock."""

    def __init__(
        self,
        folder: RunFolder,
        used: usage.Usage,
        plan: Plan,
        environment: Environment,
        agent: Agent,
    ) -> None:
        self.history = History()  # the finished iterations' results
        self.ran: list[record.Budget] = []  # their budgets
        self._folder, self._usage, self._settings = folder, used, plan.settings
        self._environment, self._agent = environment, agent
        info, protocol = agent.info, environment.protocol | plan.protocol
        self._preference = info.preference
        if info.preference is not None:
            protocol["preference"] = info.preference.tolist()
        self._facts = {
            "agent": agent_name(),
            "method": factory.method_name(agent),
            "head_size": info.head_size,
            "suite": environment.suite,
            "game": environment.game,
            "seed": plan.seed,
            "protocol": protocol,
            "settings_digest": identity.digest_of(used),
            "digest_version": identity.DIGEST_VERSION,
        }
        self._modules = user_modules.fingerprints()
        self._best_weights: Arrays = {}
        self._unfinished: Arrays = {}  # as the newest whole iteration left its episodes
        self._stored_config, self._had_learned = "", False
        self._parent: dict[str, Any] | None = None
        self._task: TaskRecord | None = None
        self.criterion = best.criterion(agent)

    @property
    def repeats(self) -> bool:
        return self._task is None or self._task.repeats

    @property
    def has_learned(self) -> bool:
        return self._had_learned or self._agent.info.has_learned

    def inherit(self, run: Any) -> None:
        """Starts from another run's latest weights. It needs no lock, as it writes nothing."""
        if self._folder.has_checkpoint():
            return  # The parent may be gone by now.
        if not isinstance(run, str | os.PathLike):
            raise ConfigError(f"ResumableRunner.initial_weights must be a folder, not {run!r}.")
        parent = RunFolder(run)
        parent.require_checkpoint()
        with checkpoints.require_newest(parent, console.warn, (WEIGHTS,)) as checkpoint:
            manifest = checkpoint.manifest
            identity.check_same_network(manifest["config"], parent.path, self._usage)
            self._agent.restore(checkpoint.read, weights_only=True)
        history = History.of_checkpoint(manifest)
        self._parent = {"run": str(run), "iterations": len(history), "steps": history.steps}

    def resume(self, task: TaskRecord) -> None:
        """Restores the newest whole checkpoint, if there is one and it was trained on this task."""
        folder, self._task = self._folder, task
        checkpoint = checkpoints.open_newest(folder.checkpoints, console.warn)
        if checkpoint is None:
            record.check_unused(folder)
            self._check_first_iteration()
            return
        with checkpoint:
            self._check_same(checkpoint.manifest)
            checkpoints.check_extendable(
                checkpoint.manifest, self._settings.num_iterations, folder.path
            )
            self._load(checkpoint)
            names = checkpoint.names((unfinished.PREFIX, "phase/"))
            self._unfinished = {name: checkpoint.read(name) for name in names}
        if len(self.history) >= self._settings.num_iterations:
            # Nothing more is trained, so the task given now must not enter the record.
            stored = checkpoint.manifest["task"]
            self._task = stored and TaskRecord(**stored)
        published = 0
        with contextlib.suppress(ConfigError):
            published = len(folder.read_scores())
        if published > len(self.history):
            console.warn(
                f"The newest checkpoint is lost. Falling back to {checkpoint.path}; the iterations "
                "after it will be run again."
            )
        else:
            # The run may have been killed between its checkpoint and these.
            checkpoints.prune(folder.checkpoints, len(self.history) - 1)
            self._publish()

    def take_up(self, iteration: Iteration, after_round: Callable[[], None]) -> bool:
        """Brings the next iteration to where the run stopped. If it cannot, use a fresh one."""
        if self._take_up_inside(iteration, after_round):
            return True
        if self._unfinished:
            console.say("Stepping the environments to where their episodes stood.")
        if not iteration.source.restore(self._unfinished, after_round):
            console.warn(
                f"{self._environment.game} did not repeat itself from the same seed and actions, "
                "so the episodes that were under way end there, and new ones start."
            )
        return False

    def _take_up_inside(self, iteration: Iteration, after_round: Callable[[], None]) -> bool:
        if not (checkpoint := self._open_under_way()):
            return False
        with checkpoint:
            if (number := checkpoint.manifest["iteration"]) != len(self.history):
                return False
            console.say(f"Stepping the environments to where iteration {number + 1} stopped.")
            if iteration.restore(checkpoint.manifest["under_way"], checkpoint.read, after_round):
                self._load(checkpoint)
                return True
        console.warn(
            f"{self._environment.game} did not repeat itself from the same seed and actions, so "
            "the iteration starts again. A task should draw only from the generator that it seeds."
        )
        return False

    def add(self, iteration: Iteration) -> None:
        self.ran.append(iteration.budget)
        seconds = iteration.seconds["train"], sum(iteration.seconds.values())
        frames = self._environment.frames_per_step
        self.history.add(iteration.episodes, *seconds, frames, self._preference, iteration.steps)

    def save(self, unfinished_episodes: Arrays) -> None:
        """Checkpoints the iteration last added to the history, and then shows its results."""
        number, arrays = len(self.history) - 1, self._agent.state()
        self.history.rank_latest(self.criterion)
        if self.history.best_iteration == number:
            self._best_weights = {
                checkpoints.BEST + name: array.copy()  # The agent may go on changing its own.
                for name, array in arrays.items()
                if name.startswith(WEIGHTS)
            }
        arrays |= self._best_weights | unfinished_episodes
        checkpoints.save(self._folder.checkpoints, number, self._manifest(), arrays)
        self._folder.under_way.unlink(missing_ok=True)
        self.write_record()
        self._publish()

    def save_under_way(self, iteration: Iteration) -> None:
        if state := iteration.state():
            facts, arrays = state
            arrays |= self._agent.state() | self._best_weights
            manifest = self._manifest() | {"under_way": facts}
            checkpoints.write(self._folder.under_way, len(self.history), manifest, arrays)

    def write_record(self, start: dict[str, Any] | None = None, config: str = "") -> None:
        facts = self._facts | {
            "num_iterations": max(self._settings.num_iterations, len(self.history)),
            "learned": self.has_learned,
        }
        if self._task:
            facts["task"] = {"repeats": self._task.repeats, "marks": self._task.marks}
        if self._parent:
            facts["parent"] = self._parent
        if (scale := self._agent.info.return_scale) not in (None, 1):
            facts["return_scale"] = scale
        record.write(self._folder, config or self._usage.config, facts, self.ran, start)

    def leave_finished(self) -> None:
        """The record stays that of the run, whatever lengths were asked for this time."""
        length = {"Runner.num_iterations": len(self.history)}
        self.write_record(config=usage.as_text(self._stored_config, length))

    def _check_first_iteration(self) -> None:
        """A run that stopped before it had learned anything may start again with other settings."""
        if checkpoint := self._open_under_way(prefixes=()):
            with checkpoint:
                try:
                    self._check_same(checkpoint.manifest)
                except ConfigError:
                    if checkpoint.manifest["learned"]:
                        raise
                    self._folder.under_way.unlink()

    def _check_same(self, manifest: dict[str, Any]) -> None:
        config = factory.with_the_real_game(manifest)
        identity.check_unchanged(config, self._folder.path, self._usage)
        if self._task and manifest["task"]:
            TaskRecord(**manifest["task"]).check_same(self._task, self._folder.path)
        user_modules.warn_of_edits(manifest["modules"], self._modules, self._folder.path)

    def _load(self, checkpoint: checkpoints.Checkpoint) -> None:
        manifest = checkpoint.manifest
        only_weights = manifest.get(checkpoints.ONLY_WEIGHTS, False)
        self._agent.restore(checkpoint.read, only_weights)
        self._had_learned = only_weights and manifest["learned"]
        self.history, self.ran = History.of_checkpoint(manifest), manifest["budgets"]
        self._stored_config, self._parent = manifest["config"], manifest["parent"]
        self._best_weights = {
            name: checkpoint.read(name) for name in checkpoint.names(checkpoints.BEST)
        }
        # Release 0.1.0 counted one frame a step in ale-py's own tasks.
        for row in self.history.scores:
            row["frames"] = row["steps"] * self._environment.frames_per_step

    def _open_under_way(self, prefixes: tuple[str, ...] = ("",)) -> checkpoints.Checkpoint | None:
        path = self._folder.under_way
        return checkpoints.open_whole(path, console.warn, prefixes) if path.exists() else None

    def _manifest(self) -> dict[str, Any]:
        return {
            "config": self._usage.config,
            **self.history.for_checkpoint(),
            "task": self._task and vars(self._task),
            "task_info": self._environment.task_info.as_plain(),
            "budgets": self.ran,
            "modules": self._modules,
            "parent": self._parent,
            "learned": self._agent.info.has_learned,
        }

    def _publish(self) -> None:
        done, settings = len(self.history), self._settings
        if (done - 1) % settings.log_every_n == 0 or done >= settings.num_iterations:
            self.history.write_log(self._folder, settings.logging_file_prefix)
        # Last, as other programs take a row here to mean that its iteration is complete.
        self.history.write_scores(self._folder)
