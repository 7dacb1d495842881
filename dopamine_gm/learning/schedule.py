"""When an agent explores and learns, and the checks on that which hold for every agent."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.errors import ConfigError, RunError, check_integer, check_number
from dopamine_gm.experience.steps import Experience, Spec
from dopamine_gm.learning.learner import Learner

# The host waits for the device to ask whether learning has diverged, so it asks this seldom.
STEPS_BETWEEN_CHECKS = 500
MAX_BATCH_SIZE = 1_000_000
# Numbers in a batch's states: 9,000 Atari transitions.
MAX_BATCH_NUMBERS = 2**28


@dataclasses.dataclass
class Schedule:
    """Counts the steps of training, and has the learner do what is due at each."""

    update_period: int  # the steps from one update to the next
    target_update_period: int
    summary_period: int
    steps: int = 0
    figures: dict[str, float] = dataclasses.field(default_factory=dict)  # TensorBoard's latest

    def step(
        self, learner: Learner, experience: Experience, rng: np.random.Generator, writer: Any
    ) -> None:
        step, self.steps = self.steps, self.steps + 1
        if step == 0:
            learner.trace()  # A part that cannot be compiled then fails before the warm-up.
        for stretches in experience.due(step, rng):
            learner.update(packed := learner.pack(stretches, rng))
            if experience.wants_feedback:
                self.check_finite(learner)
                experience.feedback(learner.distances())
            # Each is true for one update in its period, whether or not the two periods divide.
            if step % STEPS_BETWEEN_CHECKS < self.update_period:
                self.check_finite(learner)
            if step % self.summary_period < self.update_period and writer is not None:
                self.figures = learner.measure(packed)
                with writer.as_default(step):
                    for name, value in self.figures.items():
                        tf.summary.scalar(f"Agent/{name}", value)
        if step % self.target_update_period == 0:
            learner.sync_target()

    def check_finite(self, learner: Learner) -> None:
        """Raises RunError if an update so far had a loss or a gradient that was not finite."""
        if descent := learner.diverged_at():
            last_step = (self.steps - 1) // self.update_period * self.update_period
            updates_since = (int(learner.optimizer.steps.numpy()) - descent) // learner.descents
            raise diverged(last_step - updates_since * self.update_period)


def linearly_decaying_epsilon(
    decay_period: int, step: int, warmup_steps: int, epsilon: float
) -> float:
    """1 during the warm-up, then falling in a line to `epsilon`, as in Dopamine."""
    share_left = (decay_period + warmup_steps - step) / decay_period
    return epsilon + (1 - epsilon) * min(max(share_left, 0.0), 1.0)


def check_schedule(name: str, settings: Any, observation_shape: Sequence[int] = ()) -> None:
    """Checks the attributes of `settings` that bear the names of Dopamine's arguments."""
    check_integer(f"{name}.stack_size", settings.stack_size, 1, 255)
    sizes = "num_actions", "update_horizon", "batch_size", "replay_capacity", "min_replay_history"
    periods = "update_period", "target_update_period", "epsilon_decay_period"
    for setting in (*sizes, *periods, "summary_writing_frequency"):
        check_integer(f"{name}.{setting}", getattr(settings, setting))
    for setting in ("gamma", "epsilon_train", "epsilon_eval"):
        check_number(f"{name}.{setting}", getattr(settings, setting), 0, 1, "[]")

    state_size = max(1, settings.stack_size * math.prod(observation_shape))
    largest = min(MAX_BATCH_SIZE, max(32, MAX_BATCH_NUMBERS // state_size))
    check_integer(f"{name}.batch_size", settings.batch_size, 1, largest)


def check_size(spec: Spec) -> None:
    """Refuses batches that would not fit in memory, as their stretches have many states."""
    frames, outputs, count = (
        math.prod(spec.state_shape),
        math.prod(spec.output_shape),
        len(spec.times + spec.cut_times),
    )
    each = frames + count * outputs if spec.output_shape else frames * count // 2
    if spec.batch_size > (largest := max(32, MAX_BATCH_NUMBERS // each)):
        setting = "Rollouts.steps" if spec.output_shape else "batch_size"
        raise ConfigError(
            f"{setting} is {spec.batch_size:,}, and with states of this size at {count} times, the "
            f"limit is {largest:,}. Lower it, or shorten the traces."
        )


def check_replay(settings: Any, horizon: int) -> None:
    """Checks that the replay and its warm-up suit stretches of that many steps."""
    # A whole transition, with one slot to spare for a time-out's last observation.
    transition = settings.stack_size + horizon + 1
    for setting, least in (("replay_capacity", transition), ("min_replay_history", transition - 1)):
        if getattr(settings, setting) < least:
            raise ConfigError(
                f"{setting} is {getattr(settings, setting)}, too small for a stack of "
                f"{settings.stack_size} and {horizon}-step returns. "
                f"Raise it to {least} or more."
            )
    if settings.replay_capacity < (least := transition * getattr(settings, "num_envs", 1)):
        raise ConfigError(
            f"replay_capacity is {settings.replay_capacity}, too small to share between "
            f"{settings.num_envs} environments. Raise it to {least} or more."
        )
    if settings.replay_capacity < settings.min_replay_history:
        raise ConfigError(
            f"replay_capacity ({settings.replay_capacity:,}) is too small for the warm-up, "
            f"min_replay_history ({settings.min_replay_history:,}). Raise the first or lower "
            "the second."
        )


def diverged(step: int, when: str = "at") -> RunError:
    return RunError(
        f"The loss or its gradient was not finite {when} training step {step:,}. Nothing since "
        "the last checkpoint was saved. Try a lower learning_rate or a gradient_clip, in a new "
        "base_dir."
    )
