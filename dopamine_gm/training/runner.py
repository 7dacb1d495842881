"""The runner behind our gin files: seeded, exactly resumable, and careful of existing work."""

import contextlib
import os
import re
import time
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm import seeding
from dopamine_gm.agents import devices
from dopamine_gm.agents.state import WEIGHTS, Arrays
from dopamine_gm.config import usage
from dopamine_gm.errors import ConfigError, check_flag
from dopamine_gm.output import console, files
from dopamine_gm.runs import checkpoints, identity, locks, record, user_modules
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.history import Episode, History
from dopamine_gm.training import episodes, factory
from dopamine_gm.training.bindings import RunnerBindings, agent_name
from dopamine_gm.training.phases import PHASES, Phases
from dopamine_gm.training.progress import Progress
from dopamine_gm.training.stopping import StopSignals
from dopamine_gm.training.support import SupportWatch


@gin.configurable(
    module="dopamine_gm.plugin.runner",
    allowlist=["seed", "deterministic_ops", "device", "exact_steps", "evaluation_episodes"],
)
class ResumableRunner:
    """Runs Dopamine's train and evaluation phases, under the `Runner.*` bindings.

    Building it checks the configuration and writes nothing. No episode outlasts its phase, which
    takes all its randomness from (seed, iteration, phase), so a checkpoint needs neither the
    environment's state nor a generator's.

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
    ) -> None:
        check_flag("ResumableRunner.deterministic_ops", deterministic_ops)
        self._phases = Phases(seed, exact_steps, evaluation_episodes if evaluate else None)
        self.seed = seed
        self.folder = RunFolder(base_dir)
        if locks.is_flocked(self.folder.lock, locks.WAIT):
            # Before the memory check, which the other process's replay could make fail.
            raise locks.busy(self.folder.path)
        if deterministic_ops:
            os.environ["XLA_FLAGS"] = (
                f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
            )
            tf.config.experimental.enable_op_determinism()
        self.settings = RunnerBindings.from_gin()
        if not evaluate:
            self.settings.evaluation_steps = 0
        self.environment = factory.create_environment(self.settings)
        if stored := record.stored_config(self.folder):
            factory.keep_channel_order(stored, self.environment)
        with devices.memory_errors():
            self.agent = factory.create_agent(self.environment, seed, check_memory, device)
        self._info, self._device_chosen = self.agent.info, device is not None
        support = self._info.support
        self._player = SupportWatch(self.agent, support) if support else self.agent
        # The names under which Dopamine's notebooks reach into a runner.
        self._environment, self._agent = self.environment, self.agent
        self.usage = usage.current()
        self.config = self.usage.config
        self.history = History()
        self._budget = [self.settings.training_steps, self.settings.evaluation_steps]
        self._ran: list[record.Budget] = []
        self._modules = user_modules.fingerprints()
        self._best_weights: Arrays = {}

    def run_experiment(self) -> None:
        whole = "Any checkpoint there is whole. "
        with (
            devices.memory_errors(),
            files.disk_errors(self.folder.path, whole),
            StopSignals(self.folder.path) as self._signals,
        ):
            self.folder.path.mkdir(parents=True, exist_ok=True)
            with locks.only_writer(self.folder.lock):
                stored_config = self._resume()
                if len(self.history) < self.settings.num_iterations:
                    self._train()
                else:
                    self._leave_finished(stored_config)
        if not self.agent.has_learned:
            console.warn(
                f"Nothing has been learned: all {self.history.steps:,} steps were in the warm-up. "
                f"Train longer, or lower min_replay_history ({self._info.warm_up:,})."
            )

    def _resume(self) -> str:
        """Restores the newest whole checkpoint, if any, and returns its configuration."""
        folder = self.folder
        checkpoint = checkpoints.open_newest(folder.checkpoints, console.warn)
        if checkpoint is None:
            record.check_unused(folder)
            return ""
        with checkpoint:
            manifest = checkpoint.manifest
            identity.check_unchanged(manifest["config"], folder.path, self.usage)
            user_modules.warn_of_edits(manifest.get("modules", {}), self._modules, folder.path)
            self.agent.restore(checkpoint.read)
            self.history, self._ran = History(**manifest["history"]), record.budgets(manifest)
            self._best_weights = {
                name: checkpoint.read(name) for name in checkpoint.names(checkpoints.BEST)
            }
        # Release 0.1.0 counted one frame a step in ale-py's own tasks.
        for row in self.history.scores:
            row["frames"] = row["steps"] * self.environment.frames_per_step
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
        return manifest["config"]

    def _leave_finished(self, config: str) -> None:
        """The record stays that of the run, whatever lengths were asked for this time."""
        done = len(self.history)
        length = f"Runner.num_iterations = {done}"
        self._write_record(re.sub(r"(?m)^Runner\.num_iterations = .*", length, config))
        console.say(
            f"{self.folder.path} is finished, with {done} iterations. Raise "
            "Runner.num_iterations to extend it."
        )
        if self._ran[-1] != self._budget:
            console.warn(
                f"Nothing was trained with {record.describe(self._budget)}: its last iteration "
                f"ran with {record.describe(self._ran[-1])}. For a new run, use another base_dir."
            )

    def _write_record(self, config: str, start: dict[str, Any] | None = None) -> None:
        protocol = self.environment.protocol | self._phases.protocol
        if self._info.preference is not None:
            protocol["preference"] = self._info.preference.tolist()
        info = {
            "agent": agent_name(),
            "method": factory.method_name(self.agent),
            "head_size": self._info.head_size,
            "suite": self.environment.suite,
            "game": self.environment.game,
            "seed": self.seed,
            "num_iterations": max(self.settings.num_iterations, len(self.history)),
            "protocol": protocol,
            "settings_digest": identity.digest_of(self.usage),
            "digest_version": identity.DIGEST_VERSION,
            "learned": self.agent.has_learned,
        }
        record.write(self.folder, config, info, self._ran, start)

    def _train(self) -> None:
        first, last = len(self.history), self.settings.num_iterations
        self.agent.prepare()
        self._write_record(self.config, record.start(first, self._info.device))
        if not self._device_chosen:
            factory.warn_of_unused_gpu(self._info)
        if first and self._ran[-1] != self._budget:
            console.warn(
                f"Going on with {record.describe(self._budget)}, after an iteration with "
                f"{record.describe(self._ran[-1])}."
            )
        console.say(
            f"{'Resuming' if first else 'Training'} {factory.method_name(self.agent)} on "
            f"{self.environment.game}, seed {self.seed}, device {self._info.device}: iterations "
            f"{first + 1} to {last}, of {self.settings.training_steps:,} steps each."
        )
        self._progress = Progress(first, last, self.settings.training_steps, self._info.warm_up)
        writer = tf.summary.create_file_writer(str(self.folder.path))
        self.agent.summary_writer = writer
        with contextlib.closing(self._progress), contextlib.closing(writer):
            for iteration in range(first, last):
                row = self._run_iteration(iteration)
                with self._signals.saving():
                    self.save()
                    self._write_record(self.config)
                    self._publish()
                self._summarize(writer, row)
                self._progress.end_iteration(row)
        self.agent.summary_writer = None
        best = self.history.scores[self.history.best_iteration]
        phase = "train" if best["eval_return"] is None else "eval"
        score = best[f"{phase}_return"]
        verdict = (
            "No episode ended" if score is None else f"The best {phase} return was {score:,.1f}"
        )
        console.say(
            f"Finished {self.history.steps:,} steps. {verdict}. Results are in {self.folder.path}."
        )

    def _run_iteration(self, iteration: int) -> dict[str, Any]:
        started = time.perf_counter()
        trained, steps = self._run_phase(iteration, "train", self.settings.training_steps)
        self.agent.check_finite()
        train_seconds = time.perf_counter() - started
        evaluated, _ = self._run_phase(iteration, "eval", self.settings.evaluation_steps)
        self._ran.append(self._budget)
        return self.history.add(
            {"train": trained, "eval": evaluated},
            train_seconds,
            time.perf_counter() - started,
            self.environment.frames_per_step,
            self._info.preference,
            steps,
        )

    def _run_phase(self, iteration: int, phase: str, budget: int) -> tuple[list[Episode], int]:
        """Its whole episodes, and all its steps."""
        environment_seed, agent_seed = self._phases.seeds(iteration, phase)
        self.environment.seed(environment_seed)
        self.agent.reseed(agent_seed)
        self.agent.eval_mode = phase == "eval"
        self._progress.start_phase(iteration, phase)
        weights = 1 if self._info.preference is None else self._info.preference
        played: list[Episode] = []
        steps = 0
        with seeding.own_generators(agent_seed):
            while not self._phases.is_over(phase, budget, steps, len(played)):
                steps_before = steps if self.agent.eval_mode else self.history.steps + steps
                cut_after = self._phases.steps_left(phase, budget, steps)
                episode = episodes.play(
                    *(self._player, self.environment, self.settings),
                    *(self._after_step, steps_before, cut_after),
                )
                steps += episode.length
                if (
                    self.environment.game_over
                    or episode.length == self.settings.max_steps_per_episode
                ):
                    played.append(episode)
                    self._progress.end_episode(float(np.dot(episode.score, weights)))
        return played, steps

    def _after_step(self) -> None:
        self._signals.check()
        self._progress.step()

    def save(self) -> None:
        """Checkpoints the iteration last added to the history."""
        iteration = len(self.history) - 1
        arrays = self.agent.state()
        if self.history.best_iteration == iteration:
            self._best_weights = {
                checkpoints.BEST + name: array
                for name, array in arrays.items()
                if name.startswith(WEIGHTS)
            }
        manifest = {
            "config": self.config,
            "history": vars(self.history),
            "budgets": self._ran,
            "modules": self._modules,
            "learned": self.agent.has_learned,
        }
        checkpoints.save(self.folder.checkpoints, iteration, manifest, arrays | self._best_weights)

    def _publish(self) -> None:
        done = len(self.history)
        if (done - 1) % self.settings.log_every_n == 0 or done >= self.settings.num_iterations:
            self.history.write_log(self.folder, self.settings.logging_file_prefix)
        # Last, as other programs take a row here to mean that its iteration is complete.
        self.history.write_scores(self.folder)

    def _summarize(self, writer: tf.summary.SummaryWriter, row: dict[str, Any]) -> None:
        log = self.history.logs[f"iteration_{row['iteration']}"]
        with writer.as_default(row["iteration"]):
            tf.summary.scalar("Train/AverageStepsPerSecond", row["steps_per_second"])
            for phase in PHASES:
                if count := len(log[f"{phase}_episode_returns"]):
                    tf.summary.scalar(f"{phase.title()}/NumEpisodes", count)
                    for column in [name for name in row if name.startswith(f"{phase}_return")]:
                        objective = column.removeprefix(f"{phase}_return")
                        tf.summary.scalar(f"{phase.title()}/AverageReturns{objective}", row[column])
        writer.flush()
