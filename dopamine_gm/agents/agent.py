"""What our agents share: Dopamine's agent interface, around the learner and the replay."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm import metrics
from dopamine_gm import risk as risks
from dopamine_gm.agents import devices, update_rules
from dopamine_gm.agents.batch import Layout
from dopamine_gm.agents.frame_stack import FrameStack
from dopamine_gm.agents.heads import Head
from dopamine_gm.agents.learner import Learner, Objective
from dopamine_gm.agents.networks import Network, Torso
from dopamine_gm.agents.optimizer import Adam, Optimizer
from dopamine_gm.agents.replay import Replay
from dopamine_gm.agents.schedule import (
    check_schedule,
    diverged,
    linearly_decaying_epsilon,
)
from dopamine_gm.agents.state import WEIGHTS, Arrays, Reader, reader_of
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import (
    ConfigError,
    check_choice,
    check_instance,
    check_integer,
    check_number,
)

# On a CPU, a network with fewer weights than this runs faster as one XLA program.
_SMALL_NETWORK = 1_000_000


@dataclasses.dataclass(eq=False, repr=False)
class Agent(abc.ABC):
    """A distributional DQN. Arguments without a note are Dopamine's; defaults are GM's Table 2.

    Attributes:
        metric: the distance from prediction to target that training minimises.
        risk: ranks actions, both when acting and in the Bellman target.
        gradient_clip: the largest global norm of the gradient, or None.
        precision: 'bfloat16' runs the torso in that type; weights and losses stay float32.
        tf_device: such as '/gpu:0'. None takes a GPU if there is one.
        jit_compile: whether the update is one XLA program. None chooses the faster way.
        jit_hidden: if it is not, whether XLA still runs the hidden dense layers. False is faster
            on a processor without AVX-512.
    """

    num_actions: int
    _: dataclasses.KW_ONLY
    observation_shape: tuple[int, ...] = (84, 84)
    observation_dtype: Any = np.uint8
    stack_size: int = 4
    torso: Torso = dataclasses.field(default_factory=Torso)
    metric: metrics.Metric = dataclasses.field(default_factory=metrics.MMD)
    risk: risks.RiskMeasure = dataclasses.field(default_factory=risks.Mean)
    gamma: float = 0.99
    update_horizon: int = 1
    batch_size: int = 32
    replay_capacity: int = 100_000
    min_replay_history: int = 50_000
    update_period: int = 4
    target_update_period: int = 10_000
    epsilon_fn: Callable[[int, int, int, float], float] = linearly_decaying_epsilon
    epsilon_train: float = 0.01
    epsilon_eval: float = 0.001
    epsilon_decay_period: int = 250_000
    optimizer: Adam = dataclasses.field(default_factory=Adam)
    gradient_clip: float | None = None
    precision: str = "float32"
    tf_device: str | None = None
    jit_compile: bool | None = None
    jit_hidden: bool = True
    eval_mode: bool = False
    seed: int = 0
    summary_writer: Any = None
    summary_writing_frequency: int = 500

    def __post_init__(self) -> None:
        self._check()
        # Dopamine's train command turns TF2 off.
        tf.compat.v1.enable_v2_behavior()
        self._device = devices.select(self.tf_device)
        self._layout = Layout(
            self.batch_size,
            self.stack_size,
            tuple(self.observation_shape),
            self.observation_dtype,
            self.reward_shape,
        )
        with tf.device(self._device):
            self.learner = self._build_learner()
        if isinstance(self.summary_writer, str):
            self.summary_writer = tf.summary.create_file_writer(self.summary_writer)
        self.training_steps = 0
        self.action = 0
        self._stack = FrameStack(self.observation_shape, self.stack_size, self.observation_dtype)
        self.reseed(self.seed)

    @abc.abstractmethod
    def head(self) -> Head: ...

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def head_size(self) -> int:
        """The network's outputs for each action."""
        return self.head().size

    @property
    def device(self) -> str:
        return devices.describe(self._device)

    @functools.cached_property
    def replay(self) -> Replay:
        return Replay(self._layout, self.replay_capacity, self.update_horizon, self.gamma)

    @property
    def replay_bytes(self) -> int:
        return Replay.nbytes(self._layout, self.replay_capacity)

    @property
    def has_learned(self) -> bool:
        return bool(self.learner.optimizer.steps.numpy())

    def reseed(self, seed: int) -> None:
        """Restarts the generator behind exploration and replay sampling."""
        self._rng = np.random.default_rng(seed)

    def returns(self, states: tf.Tensor) -> Distribution:
        """For states [B, *observation, stack], the return of each action: batch [B, actions]."""
        with self.on_device():
            return self.learner.objective.head(self.learner.online(states))

    def on_device(self) -> AbstractContextManager[None]:
        """XLA must trace and call a function of the weights on their own device."""
        return tf.device(self._device)

    def action_ranking(self, measure: risks.RiskMeasure | None = None) -> risks.RiskMeasure:
        """What picks an action from `returns`, under the agent's risk measure or another."""
        return measure or self.risk

    def begin_episode(self, observation: np.ndarray) -> int:
        self._stack.clear()
        return self._advance(observation)

    def step(self, reward: float | np.ndarray, observation: np.ndarray) -> int:
        if not self.eval_mode:
            self.replay.add(self._stack.newest, self.action, reward, terminal=False)
        return self._advance(observation)

    def end_episode(
        self,
        reward: float | np.ndarray,
        terminal: bool = True,
        observation: np.ndarray | None = None,
    ) -> None:
        """A time-out is `terminal=False`; its last step is learned only given `observation`."""
        if self.eval_mode:
            return
        if terminal:
            self.replay.add(self._stack.newest, self.action, reward, terminal=True)
        elif observation is None:
            self.replay.cut_off(self._stack.newest)
        else:
            self.replay.add(self._stack.newest, self.action, reward, terminal=False)
            self.replay.cut_off(np.reshape(observation, self.observation_shape))

    def check_finite(self) -> None:
        """Raises RunError if an update so far had a non-finite loss or gradient."""
        if update := self.learner.diverged_at():
            last_step = (self.training_steps - 1) // self.update_period * self.update_period
            updates_since = int(self.learner.optimizer.steps.numpy()) - update
            raise diverged(last_step - updates_since * self.update_period)

    def state(self) -> Arrays:
        """All that training needs to go on from the end of an episode, but for the generator."""
        self.check_finite()
        arrays = {name: variable.numpy() for name, variable in self.learner.variables.items()}
        return arrays | self.replay.state() | {"training_steps": np.array(self.training_steps)}

    def restore(self, read: Reader, weights_only: bool = False) -> None:
        for name, variable in self.learner.variables.items():
            if name.startswith(WEIGHTS) or not weights_only:
                variable.assign(
                    read(name, out=np.empty(variable.shape, variable.dtype.as_numpy_dtype))
                )
        if not weights_only:
            self.replay.restore(read)
            self.training_steps = int(read("training_steps"))

    def bundle_and_checkpoint(self, checkpoint_dir: str, iteration_number: int) -> Arrays:
        """For Dopamine's stock Runner, which pickles what this returns."""
        return self.state()

    def unbundle(self, checkpoint_dir: str, iteration_number: int, bundle: Arrays | None) -> bool:
        if bundle is not None:
            self.restore(reader_of(bundle))
        return bundle is not None

    def _advance(self, observation: np.ndarray) -> int:
        self._stack.push(observation)
        if self.eval_mode:
            epsilon = self.epsilon_eval
        else:
            self._train_step()
            epsilon = self.epsilon_fn(
                self.epsilon_decay_period,
                self.training_steps,
                self.min_replay_history,
                self.epsilon_train,
            )
        if self._rng.random() < epsilon:
            self.action = int(self._rng.integers(self.num_actions))
        else:
            self.action = self.learner.act(self._stack.state)
            if self.action < 0:
                self.check_finite()
        return self.action

    def _train_step(self) -> None:
        step = self.training_steps
        self.training_steps += 1
        if self.replay.add_count <= self.min_replay_history:
            return
        if step % self.update_period == 0:
            batch = self.replay.sample(self._rng)
            self.learner.update(batch)
            # True for one update in each period, whether or not the two periods divide.
            if step % self.summary_writing_frequency < self.update_period:
                self.check_finite()
                self._write_summaries(batch, step)
        if step % self.target_update_period == 0:
            self.learner.sync_target()

    def _write_summaries(self, batch: np.ndarray, step: int) -> None:
        if self.summary_writer is not None:
            with self.summary_writer.as_default(step):
                for name, value in self.learner.measure(batch).items():
                    tf.summary.scalar(f"Agent/{name}", value)

    def _update_rule(self) -> update_rules.UpdateRule:
        return update_rules.TemporalDifference()

    def _build_learner(self) -> Learner:
        head = self.head()
        online, target = (
            Network(
                self.torso,
                (*self.observation_shape, self.stack_size),
                np.tile(head.initial_bias(), (self.num_actions, 1)),
                np.random.default_rng(self.seed),
            )
            for _ in range(2)
        )
        jit_compile = self.jit_compile
        if jit_compile is None:
            size = sum(weight.shape.num_elements() for weight in online.weights.values())
            faster = "GPU" in self._device or size < _SMALL_NETWORK
            jit_compile = faster and self.metric.compilable
        return Learner(
            online,
            target,
            Objective(head, self.metric, self.action_ranking(), self._update_rule()),
            Optimizer(self.optimizer, online.weights, self.gradient_clip),
            self._layout,
            self._device,
            self.precision,
            jit_compile,
            0 if self.jit_hidden else len(self.torso.hidden_units),
        )

    def _check(self) -> None:
        name = type(self).__name__
        check_schedule(name, self, self.observation_shape)
        check_instance(f"{name}.metric", self.metric, metrics.Metric, "MMD")
        risks.check(f"{name}.risk", self.risk)
        check_instance(f"{name}.torso", self.torso, Torso, "Torso")
        check_instance(f"{name}.optimizer", self.optimizer, Adam, "Adam")
        check_choice(f"{name}.precision", self.precision, ("float32", "bfloat16"))
        check_integer(f"{name}.seed", self.seed, 0)
        if self.gradient_clip is not None:
            check_number(f"{name}.gradient_clip", self.gradient_clip)
        if self.jit_compile and not self.metric.compilable:
            raise ConfigError(
                f"XLA cannot compile {self.metric}, which runs on the host. "
                f"Leave {name}.jit_compile unset."
            )
