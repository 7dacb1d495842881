"""The runner behind our gin files: seeded, exactly resumable, and careful of existing work."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.basics.arrays import Arrays
from dopamine_gm.config import usage
from dopamine_gm.errors import ConfigError, check_flag, check_integer, check_number
from dopamine_gm.networks import devices
from dopamine_gm.output import console, files
from dopamine_gm.output.text_table import number
from dopamine_gm.runs import locks, record
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.history import History
from dopamine_gm.runs.tasks import TaskRecord
from dopamine_gm.training import checking, factory, rehearsal, summaries
from dopamine_gm.training.iteration import Iteration, IterationFactory
from dopamine_gm.training.phases import Plan
from dopamine_gm.training.progress import Progress
from dopamine_gm.training.run_store import RunStore
from dopamine_gm.training.stopping import GuestSignals, StopSignals
from dopamine_gm.training.watches import LimitWatch, SupportWatch, scale_watch

Callback = Callable[[dict[str, Any]], object]


@gin.configurable(denylist=["base_dir", "evaluate", "check_memory"])
@dataclasses.dataclass(eq=False)
class ResumableRunner(Plan):
    """Runs Dopamine's train and evaluation phases, under the `Runner.*` bindings.

    Building it checks the configuration and writes nothing. A phase takes all its randomness from
    (seed, iteration, phase), so a checkpoint needs only actions, and no environment's state.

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
            'auto' is 16, with 4 for evaluation, or 1 for a task of which no copy can be made.
        num_eval_envs: the same for evaluation. None is `num_envs`.
        staggers: where training's environments end long episodes together, their next ones are
            cut short at different steps, so that a rollout holds all parts of an episode. None
            does that for an agent that learns from rollouts.
        save_minutes: the iteration under way is saved this often, and on a signal to stop. None
            saves it only then.
        initial_weights: the folder of a run whose latest weights a new run starts from.
        callbacks: each is called with the figures of every iteration, once that is saved.
        check_steps: training ends by playing about this many steps, to check the agent's forecast.
    """

    base_dir: str | os.PathLike[str]
    evaluate: bool = True
    check_memory: bool = True
    deterministic_ops: bool = False
    device: str | None = None
    save_minutes: float | None = 15.0
    initial_weights: str | None = None
    callbacks: Sequence[Callback] = ()
    check_steps: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("ResumableRunner.deterministic_ops", self.deterministic_ops)
        if self.save_minutes is not None:
            check_number("ResumableRunner.save_minutes", self.save_minutes)
        check_integer("ResumableRunner.check_steps", self.check_steps, 0)
        self.callbacks = _checked("ResumableRunner.callbacks", self.callbacks)
        if not self.evaluate:
            self.settings.evaluation_steps, self.evaluation_episodes = 0, None
        self._budget = [self.settings.training_steps, self.settings.evaluation_steps]
        self.folder = RunFolder(self.base_dir)
        if locks.is_flocked(self.folder.lock, locks.WAIT):
            # Before the memory check, which the other process's replay could make fail.
            raise locks.busy(self.folder.path)
        if self.deterministic_ops:
            devices.ask_for_determinism()
        self.environment = factory.create_environment(self.settings, self.seed)
        task = self.environment.task_info
        with contextlib.ExitStack() as on_failure, devices.memory_errors():
            on_failure.callback(self.close)
            if self._is_auto and (reason := factory.why_no_copy(self.environment, self.settings)):
                self.num_envs = self.num_eval_envs = 1
                console.warn(f"Training on one environment, which is slower, as {reason}")
            request: Any = {"check_memory": self.check_memory, "num_envs": self.num_envs}
            self.agent = factory.create_agent(task, self.seed, self.device, **request)
            # The names under which Dopamine's notebooks reach into a runner.
            self._environment, self._agent = self.environment, self.agent
            self._info, self.usage = self.agent.info, usage.current()
            if self.staggers is None:
                self.staggers = self._info.has_rollouts
            if self.environment.never_ends and self._info.gamma == 1:
                raise ConfigError(
                    "With never_ends = True and gamma = 1, returns would grow without limit. Lower "
                    "gamma, or set never_ends = False to learn each episode's total."
                )
            self._watches: list[Any] = [SupportWatch(self.agent), scale_watch(self.agent)]
            self._watches += [LimitWatch(self.environment, self.settings)]
            self._store = RunStore(self.folder, self.usage, self, self.environment, self.agent)
            if self.initial_weights is not None:
                self._store.inherit(self.initial_weights)
            on_failure.pop_all()

    @property
    def history(self) -> History:
        return self._store.history

    def run_experiment(self, callbacks: Sequence[Callback] = (), as_guest: bool = False) -> None:
        """`as_guest` is for a program of the user's, which a signal must not end by our hand."""
        called = [*self.callbacks, *_checked("callbacks", callbacks)]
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
                self._store.resume(task)
                self._finish(called)
        if not self._store.has_learned:
            console.warn(
                f"Nothing has been learned: all {self.history.steps:,} steps were in the warm-up. "
                f"Train longer, or lower {self._info.warm_up_setting} ({self._info.warm_up:,})."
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

    def iteration_factory(self) -> IterationFactory:
        return IterationFactory(self, self.environment, self.agent, self._store.repeats)

    def save(self, unfinished_episodes: Arrays | None = None) -> None:
        """Checkpoints the iteration last added to the history."""
        self._store.save(unfinished_episodes or {})

    def _finish(self, callbacks: Sequence[Callback]) -> None:
        """Does what is left, which is only the check for a run that was stopped during that."""
        if is_trained := len(self.history) >= self.settings.num_iterations:
            self._leave_finished()
        if is_trained and not self._lacks_check:
            return
        with contextlib.closing(self.iteration_factory()) as iterations:
            if not is_trained:
                self._train(iterations, callbacks)
            if self._lacks_check:
                self._check_forecast(iterations)

    def _train(self, iterations: IterationFactory, callbacks: Sequence[Callback]) -> None:
        def next_iteration() -> Iteration:
            return iterations.make(len(self.history), self.history.steps, self._budget)

        first, last = len(self.history), self.settings.num_iterations
        stopped = next_iteration()
        taken_up = stopped if self._store.take_up(stopped, self._signals.check) else None
        self._announce_start(taken_up)
        progress = Progress(first, last, self.settings.training_steps, self._info.warm_up)
        writer = tf.summary.create_file_writer(str(self.folder.path))
        self.agent.summary_writer = writer
        with contextlib.closing(progress), contextlib.closing(writer):
            for index in range(first, last):
                self._signals.check()
                self._play(taken_up if taken_up and index == first else next_iteration(), progress)
                with self._signals.saving():
                    self.save(iterations.state())
                summaries.write_latest(writer, self.history)
                progress.end_iteration(self.history.scores[-1])
                for callback in callbacks:
                    callback({**self.history.scores[-1], **self.agent.info.figures})
        self.agent.summary_writer = None
        self._announce_end()

    def _play(self, iteration: Iteration, progress: Progress) -> None:
        """Plays it to its end, and adds it to the history."""
        weights = 1 if self._info.preference is None else self._info.preference
        saved_at, period = time.monotonic(), 60 * (self.save_minutes or math.inf)
        while not iteration.is_over:
            phase = iteration.phase
            progress.start_phase(len(self.history), phase.name, phase.steps)
            with contextlib.closing(iteration.play_phase()) as rounds:
                for outcomes in rounds:
                    for watch in self._watches:
                        watch(phase, outcomes)
                    for episode in phase.ended.values():
                        progress.end_episode(float(np.dot(episode.score, weights)))
                    progress.step(len(phase.stepped))
                    if self._signals.is_requested or time.monotonic() - saved_at > period:
                        with self._signals.saving():
                            self._store.save_under_way(iteration)
                        self._signals.check()
                        saved_at = time.monotonic()
        self._store.add(iteration)

    def _check_forecast(self, iterations: IterationFactory) -> None:
        pool, stops = iterations.training_pool, self._signals.check
        found = checking.check(self.agent, pool, self, self.check_steps, stops)
        checking.store(found, self.folder, len(self.history))
        checking.announce(found)

    @property
    def _lacks_check(self) -> bool:
        checked = (self.folder.read_check() or {}).get("iterations")
        return bool(self.check_steps) and self._store.has_learned and checked != len(self.history)

    def _announce_start(self, taken_up: Iteration | None) -> None:
        first, info = len(self.history), self._info
        arithmetic = {"tf32": info.tf32, "onednn": devices.uses_onednn()}
        self._store.write_record(record.start(first, info.device, **arithmetic))
        if self.device is None:
            factory.warn_of_unused_gpu(info)
        factory.warn_of_slow_cpu(info)
        for note in self.environment.notes:
            console.warn(note)
        if not self._store.repeats:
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
        elif first and self._store.ran[-1] != self._budget:
            console.warn(
                f"Going on with {record.describe(self._budget)}, after an iteration with "
                f"{record.describe(self._store.ran[-1])}."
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
            if self._store.criterion is None
            else f"The iteration with the best {phase} risk returned {number(score, 1)} on average"
        )
        console.say(
            f"Finished {self.history.steps:,} steps. {verdict}. Results are in {self.folder.path}."
        )

    def _leave_finished(self) -> None:
        self._store.leave_finished()
        console.say(
            f"{self.folder.path} is finished, with {len(self.history)} iterations. Raise "
            "Runner.num_iterations to extend it."
        )
        if (latest := self._store.ran[-1]) != self._budget:
            console.warn(
                f"Nothing was trained with {record.describe(self._budget)}: its last iteration "
                f"ran with {record.describe(latest)}. For a new run, use another base_dir."
            )


def _checked(setting: str, callbacks: Any) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if not all(map(callable, listed)):
        raise ConfigError(
            f"{setting} must be a list of functions, such as [@my_callback], not {callbacks!r}."
        )
    return listed
