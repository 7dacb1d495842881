"""The runner behind our gin files: seeded, exactly resumable, and careful of existing work."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Sequence

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.agents import devices
from dopamine_gm.agents.interface import Outcomes
from dopamine_gm.config import usage
from dopamine_gm.environments import rehearsal
from dopamine_gm.errors import check_flag, check_number
from dopamine_gm.output import console, files
from dopamine_gm.output.text_table import number
from dopamine_gm.runs import locks, record
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.history import History
from dopamine_gm.runs.tasks import TaskRecord
from dopamine_gm.training import factory, summaries
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.callbacks import Callback, checked
from dopamine_gm.training.iteration import Iteration
from dopamine_gm.training.ledger import Ledger
from dopamine_gm.training.phases import Phase, Plan
from dopamine_gm.training.progress import Progress
from dopamine_gm.training.stage import Stage
from dopamine_gm.training.stopping import GuestSignals, StopSignals
from dopamine_gm.training.watches import watches_for


@gin.configurable(
    module="dopamine_gm.plugin.runner",
    allowlist=[
        *("seed", "deterministic_ops", "device", "exact_steps", "evaluation_episodes"),
        *("num_envs", "num_eval_envs", "save_minutes", "initial_weights", "callbacks"),
    ],
)
class ResumableRunner:
    """Runs Dopamine's train and evaluation phases, under the `Runner.*` bindings.

    Building it checks the configuration and writes nothing. No episode outlasts its phase, which
    takes all its randomness from (seed, iteration, phase), so a checkpoint needs no
    environment's state.

    Args:
        base_dir: the run folder.
        evaluate: False leaves out the evaluation phases.
        check_memory: False skips the check that the replay fits, for a run meant for elsewhere.
        seed: fixes the environment, the first weights, exploration and replay sampling.
        deterministic_ops: asks for GPU ops that repeat exactly, which are slower.
        device: 'gpu' refuses to run without one, and 'cpu' leaves one alone. None takes what is
            there.
        exact_steps: ends training on its budget, cutting the episode under way as a time-out.
        evaluation_episodes: an evaluation is this many episodes, whatever its budget of steps.
        num_envs: how many environments train side by side. Every count stays one of single steps.
        num_eval_envs: the same for evaluation. None is `num_envs`.
        save_minutes: the iteration under way is saved this often, and on a signal to stop. None
            saves it only then.
        initial_weights: the folder of a run whose latest weights a new run starts from.
        callbacks: each is called with the figures of every iteration, once that is saved.
    """

    def __init__(
        self,
        base_dir: str | os.PathLike[str],
        evaluate: bool = True,
        check_memory: bool = True,
        seed: int = 0,
        deterministic_ops: bool = False,
        device: str | None = None,
        exact_steps: bool = False,
        evaluation_episodes: int | None = None,
        num_envs: int = 1,
        num_eval_envs: int | None = None,
        save_minutes: float | None = 15.0,
        initial_weights: str | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        check_flag("ResumableRunner.deterministic_ops", deterministic_ops)
        if save_minutes is not None:
            check_number("ResumableRunner.save_minutes", save_minutes)
        self._callbacks = checked("ResumableRunner.callbacks", callbacks)
        self._save_seconds = 60 * (save_minutes or math.inf)
        episodes = evaluation_episodes if evaluate else None
        self._plan = Plan(seed, exact_steps, episodes, num_envs, num_eval_envs)
        self.seed = seed
        self.folder = RunFolder(base_dir)
        if locks.is_flocked(self.folder.lock, locks.WAIT):
            # Before the memory check, which the other process's replay could make fail.
            raise locks.busy(self.folder.path)
        if deterministic_ops:
            devices.ask_for_determinism()
        self.settings = RunnerBindings.from_gin()
        if not evaluate:
            self.settings.evaluation_steps = 0
        self._plan.check_budget(self.settings.training_steps)
        self.environment = factory.create_environment(self.settings, seed)
        try:
            self._assemble(check_memory, device, initial_weights)
        except BaseException:
            self.close()
            raise

    def _assemble(
        self, check_memory: bool, device: str | None, initial_weights: str | None
    ) -> None:
        seed = self.seed
        if stored := record.stored_config(self.folder):
            factory.keep_channel_order(stored, self.environment)
        with devices.memory_errors():
            self.agent = factory.create_agent(
                self.environment, seed, check_memory, device, num_envs=self._plan.num_envs
            )
        self._info, self._device_chosen = self.agent.info, device is not None
        self._watches = watches_for(self.agent, self.environment, self.settings)
        # The names under which Dopamine's notebooks reach into a runner.
        self._environment, self._agent = self.environment, self.agent
        self.usage = usage.current()
        self.config = self.usage.config
        self._budget = [self.settings.training_steps, self.settings.evaluation_steps]
        self._ledger = Ledger(
            *(self.folder, self.usage, self.settings, self.environment, self.agent),
            *(seed, self._plan.protocol),
        )
        if initial_weights is not None:
            self._ledger.inherit(initial_weights)

    @property
    def history(self) -> History:
        return self._ledger.history

    def run_experiment(self, callbacks: Sequence[Callback] = (), as_guest: bool = False) -> None:
        """`as_guest` is for a program of the user's, which a signal must not end by our hand."""
        called = self._callbacks + checked("callbacks", callbacks)
        whole = "Any checkpoint there is whole. "
        with (
            contextlib.closing(self),
            devices.memory_errors(),
            files.disk_errors(self.folder.path, whole),
            (GuestSignals if as_guest else StopSignals)(self.folder.path) as self._signals,
        ):
            task = self.rehearse(self._signals.check)
            self.folder.path.mkdir(parents=True, exist_ok=True)
            with locks.only_writer(self.folder.lock):
                self._ledger.resume(task)
                if len(self.history) < self.settings.num_iterations:
                    with contextlib.closing(self.stage()) as stage:
                        self._train(stage, called)
                else:
                    self._leave_finished()
        if not self._ledger.has_learned:
            console.warn(
                f"Nothing has been learned: all {self.history.steps:,} steps were in the warm-up. "
                f"Train longer, or lower min_replay_history ({self._info.warm_up:,})."
            )

    def rehearse(self, after_step: Callable[[], None] = lambda: None) -> TaskRecord:
        """Tries the task, and refuses it for a new run if that would come out wrong."""
        task = rehearsal.rehearse(self.environment, after_step)
        if not self.folder.has_checkpoint():
            self.environment.check_trainable()
        return task

    def close(self) -> None:
        """Closes the task, as `run_experiment` does when it ends."""
        self.environment.close()

    def stage(self) -> Stage:
        return Stage(self._plan, self.settings, self.environment, self.agent, self._ledger.repeats)

    def save(self) -> None:
        """Checkpoints the iteration last added to the history."""
        self._ledger.save()

    def _train(self, stage: Stage, callbacks: Sequence[Callback]) -> None:
        def next_iteration() -> Iteration:
            return stage.iteration(len(self.history), self.history.steps, self._budget)

        first, last = len(self.history), self.settings.num_iterations
        self.agent.prepare()
        stopped = next_iteration()
        taken_up = stopped if self._ledger.take_up(stopped, self._signals.check) else None
        self._announce_start(taken_up)
        progress = Progress(first, last, self.settings.training_steps, self._info.warm_up)
        writer = tf.summary.create_file_writer(str(self.folder.path))
        self.agent.summary_writer = writer
        with contextlib.closing(progress), contextlib.closing(writer):
            for index in range(first, last):
                self._signals.check()
                self._play(taken_up if taken_up and index == first else next_iteration(), progress)
                with self._signals.saving():
                    self.save()
                summaries.write_latest(writer, self.history)
                progress.end_iteration(self.history.scores[-1])
                for callback in callbacks:
                    callback({**self.history.scores[-1], **self.agent.figures})
        self.agent.summary_writer = None
        self._announce_end()

    def _play(self, iteration: Iteration, progress: Progress) -> None:
        """Plays it to its end, and adds it to the history."""
        weights = 1 if self._info.preference is None else self._info.preference
        saved_at = time.monotonic()

        def after_round(phase: Phase, outcomes: Outcomes) -> None:
            nonlocal saved_at
            for watch in self._watches:
                watch(phase, outcomes)
            for episode in phase.ended.values():
                progress.end_episode(float(np.dot(episode.score, weights)))
            progress.step(len(phase.stepped))
            if self._signals.is_requested or time.monotonic() - saved_at > self._save_seconds:
                with self._signals.saving():
                    self._ledger.save_under_way(iteration)
                self._signals.check()
                saved_at = time.monotonic()

        while not iteration.is_over:
            progress.start_phase(len(self.history), iteration.phase.name, iteration.phase.steps)
            iteration.play_phase(after_round)
            self.agent.check_finite()
        self._ledger.add(iteration)

    def _announce_start(self, taken_up: Iteration | None) -> None:
        first, info = len(self.history), self._info
        arithmetic = {"tf32": info.tf32, "onednn": devices.uses_onednn()}
        self._ledger.write_record(record.start(first, info.device, **arithmetic))
        if not self._device_chosen:
            factory.warn_of_unused_gpu(info)
        factory.warn_of_slow_cpu(info)
        for note in self.environment.notes:
            console.warn(note)
        if not self._ledger.repeats:
            console.warn(
                f"{self.environment.game} does not repeat itself from the same seed and actions. "
                "So this run cannot be repeated, and if it is stopped, it will go on as another "
                "run would. To make it repeat, have reset(seed=...) set all of its state, and draw "
                "only from self.np_random. run.json records this."
            )
        if taken_up and taken_up.budget != self._budget:
            console.warn(
                f"The iteration under way keeps its {record.describe(taken_up.budget)}. To start "
                f"it again, stop the run and delete {self.folder.under_way}."
            )
        elif first and self._ledger.ran[-1] != self._budget:
            console.warn(
                f"Going on with {record.describe(self._budget)}, after an iteration with "
                f"{record.describe(self._ledger.ran[-1])}."
            )
        console.say(
            f"{'Resuming' if first or taken_up else 'Training'} {factory.method_name(self.agent)} "
            f"on {self.environment.game}, seed {self.seed}, device {info.device}: iterations "
            f"{first + 1} to {self.settings.num_iterations}, of {self._budget[0]:,} steps each."
        )

    def _announce_end(self) -> None:
        best = self.history.scores[self.history.best_iteration]
        phase = "train" if best["eval_return"] is None else "eval"
        score = best[f"{phase}_return"]
        verdict = (
            "No episode ended"
            if score is None
            else f"The best {phase} return was {number(score, 1)}"
            if self._ledger.criterion is None
            else f"The iteration with the best {phase} risk returned {number(score, 1)} on average"
        )
        console.say(
            f"Finished {self.history.steps:,} steps. {verdict}. Results are in {self.folder.path}."
        )

    def _leave_finished(self) -> None:
        self._ledger.leave_finished()
        console.say(
            f"{self.folder.path} is finished, with {len(self.history)} iterations. Raise "
            "Runner.num_iterations to extend it."
        )
        if (latest := self._ledger.ran[-1]) != self._budget:
            console.warn(
                f"Nothing was trained with {record.describe(self._budget)}: its last iteration "
                f"ran with {record.describe(latest)}. For a new run, use another base_dir."
            )
