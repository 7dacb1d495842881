"""What our agents share: an actor, a replay and the learner, on DQN's schedule."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import gin
import keras
import numpy as np
import tensorflow as tf

from dopamine_gm import losses, metrics  # noqa: F401 (for gin)
from dopamine_gm import risk as risks
from dopamine_gm.agents import compiled, devices, interface, naming, targets, update_rules
from dopamine_gm.agents.actor import Actor
from dopamine_gm.agents.batch import Layout
from dopamine_gm.agents.forecast import Forecast
from dopamine_gm.agents.heads import Head
from dopamine_gm.agents.impala import Impala  # noqa: F401 (for gin)
from dopamine_gm.agents.interface import AgentInfo, Assessment, Outcomes, Predictor
from dopamine_gm.agents.keras_network import KerasNetwork, allow_gin_classes
from dopamine_gm.agents.learner import Learner
from dopamine_gm.agents.networks import BaseNetwork, Network
from dopamine_gm.agents.objective import Objective
from dopamine_gm.agents.optimizer import Adam, Optimizer
from dopamine_gm.agents.prioritized_replay import PrioritizedReplay
from dopamine_gm.agents.registry import Request
from dopamine_gm.agents.replay import Replay
from dopamine_gm.agents.schedule import check_schedule, diverged, linearly_decaying_epsilon
from dopamine_gm.agents.state import WEIGHTS, Arrays, Reader
from dopamine_gm.agents.torso import Torso
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import (
    ConfigError,
    check_choice,
    check_instance,
    check_integer,
    check_number,
)
from dopamine_gm.machine import memory

# The host waits for the device to ask whether learning has diverged, so it asks this seldom.
_STEPS_BETWEEN_CHECKS = 500
_REPLAYS = {"uniform": Replay, "prioritized": PrioritizedReplay}
_NOT_THE_RETURN = (
    "Munchausen's distributions include its log-policy terms, so they are not those of the return. "
    "For those, train with the agent's forecast = @Forecast()."
)


@dataclasses.dataclass(eq=False, repr=False)
class DistributionalDQN(interface.Agent):
    """A distributional DQN. Arguments without a note are Dopamine's; defaults are GM's Table 2.

    Attributes:
        metric: the distance from prediction to target that training minimises.
        risk: ranks actions, both when acting and in the Bellman target.
        target: what a prediction is trained towards; see `targets`.
        forecast: adds a second head, which `returns` then gives.
        representation: a head in place of the agent's own, such as `CategoricalHead`.
        network: gives a new Keras model, from states to features. None builds `torso`.
        replay_scheme: 'uniform' or 'prioritized'.
        create_replay: called with the arguments of `Replay`, it gives an object like one.
        gradient_clip: the largest global norm of the gradient, or None.
        precision: 'bfloat16' runs the torso in that type; weights and losses stay float32.
        tf_device: such as '/gpu:0'. None takes a GPU if there is one.
        jit_compile: whether the update is one XLA program. None chooses the faster way.
        jit_hidden: False leaves a large network's hidden layers to oneDNN, which is faster on a
            processor without AVX-512.
        defer_tracing: leaves the slow part of building to `prepare`, or to the first use.
    """

    num_actions: int
    _: dataclasses.KW_ONLY
    observation_shape: tuple[int, ...] = (84, 84)
    observation_dtype: Any = np.uint8
    stack_size: int = 4
    torso: Torso = dataclasses.field(default_factory=Torso)
    metric: metrics.Metric = dataclasses.field(default_factory=metrics.MMD)
    risk: risks.RiskMeasure = dataclasses.field(default_factory=risks.Mean)
    target: targets.Target = dataclasses.field(default_factory=targets.Greedy)
    forecast: Forecast | None = None
    representation: Head | None = None
    network: Callable[[], keras.Layer] | None = None
    replay_scheme: str = "uniform"
    create_replay: Callable[[Layout, int, int, float], Replay] | None = None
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
    defer_tracing: bool = False

    @classmethod
    def build(cls, request: Request, **arguments: Any) -> Self:
        """For `register_agent`. The class's own bindings of `seed` and `tf_device` win."""
        allow_gin_classes()  # A binding such as @Impala() makes one before it can be refused.
        task, bound = request.task, gin.get_bindings(cls)
        if task.observation_shape is not None:
            arguments["observation_shape"] = task.observation_shape
            arguments["observation_dtype"] = task.observation_dtype
        if request.on_cpu and not bound.get("tf_device"):
            arguments["tf_device"] = "/cpu:0"
        seed = bound.get("seed", request.seed)
        agent = cls(request.num_actions, seed=seed, defer_tracing=True, **arguments)
        if request.check_memory:
            memory.check_replay(agent.replay_capacity, agent.replay_bytes)
        return agent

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
            weighted=self.replay_scheme == "prioritized",
            forecast_horizon=self.forecast.horizon if self.forecast else 0,
        )
        with tf.device(self._device):
            self.learner = self._build_learner()
        if isinstance(self.summary_writer, str):
            self.summary_writer = tf.summary.create_file_writer(self.summary_writer)
        self.training_steps = 0
        self._actor = Actor(
            self.observation_shape, self.observation_dtype, self.stack_size, self.num_actions
        )
        self._actions = np.zeros(1, int)
        self._greedy = compiled.Function(self._best_actions, self._device)
        self.reseed(self.seed)
        if not self.defer_tracing:
            self.prepare()

    @abc.abstractmethod
    def head(self) -> Head: ...

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def head_size(self) -> int:
        """The network's outputs for each action."""
        return self.learner.objective.head.size

    @property
    def device(self) -> str:
        return devices.describe(self._device)

    @property
    def action(self) -> int:
        """The latest, as on Dopamine's agents."""
        return int(self._actions[0])

    @property
    def info(self) -> AgentInfo:
        objective = self.learner.objective
        parts = naming.of_parts(
            *(self.metric, self.risk, objective.update_rule, self.representation),
            *(self.target, self.forecast, self.network, self.create_replay),
        )
        is_shaped = isinstance(self.target, targets.Munchausen) and not self.forecast
        return AgentInfo(
            head_size=self.head_size,
            gamma=self.gamma,
            stack_size=self.stack_size,
            epsilon_eval=self.epsilon_eval,
            warm_up=self.min_replay_history,
            replay_bytes=self.replay_bytes,
            parts=parts + self.torso.option_names() + ("Prioritized",) * self._layout.weighted,
            device=self.device,
            device_setting=self.tf_device and f"tf_device is {self.tf_device!r}",
            library="TensorFlow",
            caveat=_NOT_THE_RETURN if is_shaped else None,
            support=objective.head.support,
            support_settings="CategoricalHead.vmin and vmax",
        )

    @functools.cached_property
    def replay(self) -> Replay:
        create = self.create_replay or _REPLAYS[self.replay_scheme]
        return create(self._layout, self.replay_capacity, self.update_horizon, self.gamma)

    @property
    def replay_bytes(self) -> int:
        nbytes = getattr(self.create_replay, "nbytes", _REPLAYS[self.replay_scheme].nbytes)
        return nbytes(self._layout, self.replay_capacity)

    @property
    def has_learned(self) -> bool:
        return bool(self.learner.optimizer.steps.numpy())

    def prepare(self) -> None:
        self.learner.trace()
        self._greedy.traced(self._actor.states.shape, self.observation_dtype)

    def reseed(self, seed: int) -> None:
        """Exploration and replay sampling share one generator."""
        self._actor.reseed(seed)

    def returns(self, states: Any) -> Distribution:
        with tf.device(self._device):
            return self.learner.objective.forecast(self.learner.online(states))

    def action_ranking(self, measure: risks.RiskMeasure | None = None) -> risks.RiskMeasure:
        return measure or self.risk

    def predictor(self, measure: risks.RiskMeasure | None = None) -> Predictor:
        return compiled.predictor(self.assessment(measure)[0], self._device)

    def assessment(
        self, measure: risks.RiskMeasure | None = None
    ) -> tuple[Assessment, list[tf.Variable]]:
        assess, variables = super().assessment(measure)
        return assess if measure else self._assess, variables

    def as_tensorflow(self) -> tuple[Callable[[tf.Tensor], Distribution], list[tf.Variable]]:
        return self.returns, list(self.learner.online.weights.values())

    def act(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        self._actor.see(observations, starts)
        self._actions = self._actor.choose(lambda x: self._greedy(x).numpy(), self._epsilon())
        return self._actions

    def observe(self, outcomes: Outcomes) -> None:
        if self.eval_mode:
            return
        interface.require_one_environment(len(outcomes.rewards))
        (reward,), (following,), (ends,), (terminal,) = outcomes
        (observation,), (action,) = self._actor.observations, self._actions
        if terminal or not ends:
            self.replay.add(observation, action, reward, terminal)
        elif following is None:
            self.replay.cut_off(observation)
        else:
            self.replay.add(observation, action, reward, terminal=False)
            self.replay.cut_off(np.reshape(following, self.observation_shape))

    def learn(self) -> None:
        step = self.training_steps
        self.training_steps += 1
        if self.replay.add_count <= self.min_replay_history:
            return
        if step % self.update_period == 0:
            batch = self.replay.sample(self._actor.rng)
            self.learner.update(batch)
            if isinstance(self.replay, PrioritizedReplay) and self.replay.wants_priorities:
                self.check_finite()
                self.replay.set_priorities(self.learner.distances())
            # Each is true for one update in its period, whether or not the two periods divide.
            if step % _STEPS_BETWEEN_CHECKS < self.update_period:
                self.check_finite()
            if step % self.summary_writing_frequency < self.update_period:
                self._write_summaries(batch, step)
        if step % self.target_update_period == 0:
            self.learner.sync_target()

    def check_finite(self) -> None:
        """Raises RunError if an update so far had a non-finite loss or gradient."""
        if update := self.learner.diverged_at():
            last_step = (self.training_steps - 1) // self.update_period * self.update_period
            updates_since = int(self.learner.optimizer.steps.numpy()) - update
            raise diverged(last_step - updates_since * self.update_period)

    def state(self) -> Arrays:
        self.check_finite()
        arrays = {name: variable.numpy() for name, variable in self.learner.variables.items()}
        arrays |= self.learner.online.fingerprint()
        return arrays | self.replay.state() | {"training_steps": np.array(self.training_steps)}

    def restore(self, read: Reader, weights_only: bool = False) -> None:
        for name, variable in self.learner.variables.items():
            if name.startswith(WEIGHTS) or not weights_only:
                variable.assign(
                    read(name, out=np.empty(variable.shape, variable.dtype.as_numpy_dtype))
                )
        self.learner.online.check_fingerprint(read)
        if not weights_only:
            self.replay.restore(read)
            self.training_steps = int(read("training_steps"))

    def _epsilon(self) -> float:
        if self.eval_mode:
            return self.epsilon_eval
        return self.epsilon_fn(
            self.epsilon_decay_period,
            self.training_steps,
            self.min_replay_history,
            self.epsilon_train,
        )

    def _assess(self, states: tf.Tensor) -> tuple[Distribution, tf.Tensor]:
        objective, outputs = self.learner.objective, self.learner.online(states)
        return objective.forecast(outputs), objective.risk(objective.control(outputs))

    def _best_actions(self, states: tf.Tensor) -> tf.Tensor:
        _, values = self._assess(states)
        # After a divergence that has not been noticed yet, the argmax of NaNs may be anything.
        return tf.clip_by_value(tf.argmax(values, -1), 0, self.num_actions - 1)

    def _write_summaries(self, batch: np.ndarray, step: int) -> None:
        if self.summary_writer is not None:
            with self.summary_writer.as_default(step):
                for name, value in self.learner.measure(batch).items():
                    tf.summary.scalar(f"Agent/{name}", value)

    def _update_rule(self) -> update_rules.UpdateRule:
        return update_rules.TemporalDifference()

    def _build_learner(self) -> Learner:
        objective = Objective(
            self.representation or self.head(),
            self.metric,
            self.action_ranking(),
            self._update_rule(),
            self.target,
            # The Cramér distance is for scalar returns.
            yardstick=self.metric if self.reward_shape else metrics.Cramer(),
        )
        bias = np.tile(objective.head.initial_bias(), (self.num_actions, 1))
        online, frozen = self._build_network(bias), self._build_network(bias)
        objective.check(self._layout, self.num_actions)
        jit_compile = self.jit_compile
        if jit_compile is None:
            jit_compile = self.metric.compilable and online.prefers_one_program(self._device)
        optimizer = Optimizer(
            self.optimizer, online.trainable, self.gradient_clip, online.last.forecast_weights
        )
        return Learner(
            online, frozen, objective, optimizer, self._layout, self._device, jit_compile
        )

    def _build_network(self, bias: np.ndarray) -> BaseNetwork:
        shape, rng = (*self.observation_shape, self.stack_size), np.random.default_rng(self.seed)
        forecast = self.forecast is not None
        if self.network:
            return KerasNetwork(self.network, self.torso, shape, bias, rng, forecast)
        return Network(self.torso, shape, bias, rng, self.precision, self.jit_hidden, forecast)

    def _check_network(self, name: str) -> None:
        if isinstance(self.network, keras.Layer) or not callable(self.network):
            raise ConfigError(
                f"{name}.network must make a Keras model, as two are needed. Give a class or a "
                "function, such as @Impala, without parentheses."
            )
        for setting, is_set in {
            f"{name}.precision": self.precision != "float32",
            "Torso.padding": self.torso.padding != "same",
            "Torso.layer_norm": self.torso.layer_norm,
        }.items():
            if is_set:
                raise ConfigError(f"{setting} applies only to the default network. Unset it.")

    def _check(self) -> None:
        name = type(self).__name__
        if self.forecast is not None:
            check_instance(f"{name}.forecast", self.forecast, Forecast, "Forecast")
        if self.representation is not None:
            check_instance(f"{name}.representation", self.representation, Head, "CategoricalHead")
        check_schedule(name, self, self.observation_shape, getattr(self.forecast, "horizon", 0))
        check_choice(f"{name}.replay_scheme", self.replay_scheme, _REPLAYS)
        if self.create_replay and self.replay_scheme != "uniform":
            raise ConfigError(f"{name}.create_replay and replay_scheme are both set. Unset one.")
        check_instance(f"{name}.metric", self.metric, metrics.Metric, "MMD")
        risks.check(f"{name}.risk", self.risk)
        check_instance(f"{name}.target", self.target, Callable, "Greedy")  # type: ignore[arg-type]
        check_instance(f"{name}.torso", self.torso, Torso, "Torso")
        check_instance(f"{name}.optimizer", self.optimizer, Adam, "Adam")
        check_choice(f"{name}.precision", self.precision, ("float32", "bfloat16"))
        if self.network is not None:
            self._check_network(name)
        check_integer(f"{name}.seed", self.seed, 0)
        if self.gradient_clip is not None:
            check_number(f"{name}.gradient_clip", self.gradient_clip)
        if self.jit_compile and not self.metric.compilable:
            raise ConfigError(
                f"XLA cannot compile {self.metric}, which runs on the host. "
                f"Leave {name}.jit_compile unset."
            )
