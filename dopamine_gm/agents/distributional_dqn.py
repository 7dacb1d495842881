"""What our agents share: an actor, a replay and the learner, on DQN's schedule."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm import metrics
from dopamine_gm import risk as risks
from dopamine_gm.agents import compiled, devices, interface, naming, targets, update_rules
from dopamine_gm.agents.actor import Actor
from dopamine_gm.agents.arguments import REPLAYS, Arguments
from dopamine_gm.agents.batch import Layout
from dopamine_gm.agents.heads import Head
from dopamine_gm.agents.interface import AgentInfo, Assessment, Outcomes, Predictor
from dopamine_gm.agents.keras_network import KerasNetwork, allow_gin_classes
from dopamine_gm.agents.learner import Learner
from dopamine_gm.agents.networks import BaseNetwork, Network
from dopamine_gm.agents.objective import Objective
from dopamine_gm.agents.optimizer import Optimizer
from dopamine_gm.agents.prioritized_replay import PrioritizedReplay
from dopamine_gm.agents.registry import Request
from dopamine_gm.agents.replay import Replay
from dopamine_gm.agents.schedule import STEPS_BETWEEN_CHECKS, diverged, linearly_decaying_epsilon  # noqa: F401
from dopamine_gm.agents.state import Arrays, Reader, wanted
from dopamine_gm.agents.stock import CANDIDATES, StockActor
from dopamine_gm.agents.translator import Translator
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import ConfigError
from dopamine_gm.machine import memory

_NOT_THE_RETURN = (
    "Munchausen's distributions include its log-policy terms, so they are not those of the return. "
    "For those, train with the agent's forecast = @Forecast()."
)


@dataclasses.dataclass(eq=False, repr=False)
class DistributionalDQN(Arguments, interface.Agent):
    """A distributional DQN. A subclass chooses its head."""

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
        arguments |= {"seed": seed, "defer_tracing": True, "num_envs": request.num_envs}
        agent = cls(request.num_actions, **arguments)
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
            num_envs=self.num_envs,
            stocked=isinstance(self.risk, risks.EpisodeCVaR),
            timed=bool(self.forecast and self.forecast.clock),
        )
        # Among many environments, a tiny warm-up might end before any has a whole transition.
        reach = max(self.update_horizon, self._layout.forecast_horizon)
        self._warm_up = max(self.min_replay_history, self.num_envs * (reach + 1))
        with tf.device(self._device):
            self.translator = Translator(self.units, self._layout, self.gamma)
            self.learner = self._build_learner()
        if isinstance(self.summary_writer, str):
            self.summary_writer = tf.summary.create_file_writer(self.summary_writer)
        self.training_steps = 0
        self._first_stock = compiled.Function(self.first_stock, self._device)
        self._actor = self.new_actor(
            self.observation_shape, self.observation_dtype, self.num_actions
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
        parts += ("Likelihood",) * bool(objective.likelihood_weight)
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
            support=self.translator.scaling.support(objective.head.support),
            return_scale=self.translator.scaling.scale,
            needs_rewards=self._layout.stocked,
            has_clock=self._layout.timed,
            support_settings="CategoricalHead.vmin and vmax" if objective.head.support else "",
            tf32=devices.allows_tf32(
                self._device, tf.config.experimental.tensor_float_32_execution_enabled()
            ),
        )

    @functools.cached_property
    def replay(self) -> Replay:
        create = self.create_replay or REPLAYS[self.replay_scheme]
        return create(self._layout, self.replay_capacity, self.update_horizon, self.gamma)

    @property
    def replay_bytes(self) -> int:
        nbytes = getattr(self.create_replay, "nbytes", REPLAYS[self.replay_scheme].nbytes)
        return nbytes(self._layout, self.replay_capacity)

    @property
    def has_learned(self) -> bool:
        return bool(self.learner.optimizer.steps.numpy())

    def prepare(self) -> None:
        self.learner.trace()
        self._greedy.program(
            (self.num_envs, *self.translator.input_shape), self._actor.states.dtype
        )

    def reseed(self, seed: int) -> None:
        """Exploration and replay sampling share one generator."""
        self._actor.reseed(seed)

    def returns(self, states: Any) -> Distribution:
        with tf.device(self._device):
            return self.translator.scaling.up(
                self.learner.objective.forecast(self._outputs(states))
            )

    def new_actor(self, shape: Sequence[int], dtype: Any, num_actions: int) -> Actor:
        if self._layout.stocked:
            return StockActor(shape[0], num_actions, self.gamma, self._first_stock)
        return Actor(shape, dtype, self.stack_size, num_actions)

    def first_stock(self, state: tf.Tensor) -> tf.Tensor:
        assert self.translator.stocks and isinstance(self.risk, risks.EpisodeCVaR)
        stocks = self.translator.stocks.candidates()
        states = tf.concat([tf.repeat(state[None], CANDIDATES, 0), stocks[:, None, None]], 1)
        returns: Any = self.returns(states)
        return tf.gather(stocks, tf.argmax(self.risk.bound(stocks, returns)))

    def action_ranking(self, measure: risks.RiskMeasure | None = None) -> risks.RiskMeasure:
        return measure or self.risk

    def predictor(self, measure: risks.RiskMeasure | None = None) -> Predictor:
        return compiled.predictor(self.assessment(measure)[0], self._device)

    def assessment(
        self, measure: risks.RiskMeasure | None = None
    ) -> tuple[Assessment, list[tf.Variable]]:
        return functools.partial(self._assess, measure=measure), self.as_tensorflow()[1]

    def as_tensorflow(self) -> tuple[Callable[[tf.Tensor], Distribution], list[tf.Variable]]:
        return self.returns, [*self.learner.online.weights.values(), *self.translator.variables]

    def act(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        self._actor.see(observations, starts)
        self._actions = self._actor.choose(lambda x: self._greedy(x).numpy(), self._epsilon())
        return self._actions

    def earn(self, lanes: Sequence[int], rewards: Sequence[Any]) -> None:
        self._actor.earn(lanes, rewards)

    def observe(self, outcomes: Outcomes) -> None:
        if self.eval_mode:
            return
        if (count := len(outcomes.rewards)) != self.num_envs:
            raise ConfigError(f"This agent was built with num_envs = {self.num_envs}, not {count}.")
        self.translator.note(self._actor.observations, outcomes)
        steps = zip(self._actor.observations, self._actions.tolist(), *outcomes, strict=True)
        for index, (observation, action, reward, following, ends, terminal) in enumerate(steps):
            lane = (index,) if count > 1 else ()  # A user's replay for one need not take it.
            if terminal or not ends:
                self.replay.add(observation, action, reward, terminal, *lane)
            elif following is None:
                self.replay.cut_off(observation, *lane)
            else:
                self.replay.add(observation, action, reward, False, *lane)
                self.replay.cut_off(np.reshape(following, self.observation_shape), *lane)

    def learn(self) -> None:
        step = self.training_steps
        self.training_steps += 1
        if self.replay.add_count <= self._warm_up:
            return
        if step % self.update_period == 0:
            batch = self.translator.complete(self.replay.sample(self._actor.rng), self._actor.rng)
            self.learner.update(batch)
            if isinstance(self.replay, PrioritizedReplay) and self.replay.wants_priorities:
                self.check_finite()
                self.replay.set_priorities(self.learner.distances())
            # Each is true for one update in its period, whether or not the two periods divide.
            if step % STEPS_BETWEEN_CHECKS < self.update_period:
                self.check_finite()
            if step % self.summary_writing_frequency < self.update_period:
                self._write_summaries(batch, step)
        if step % self.target_update_period == 0:
            self.learner.sync_target()

    def learning_in_background(self) -> contextlib.AbstractContextManager[None]:
        # A GPU works in the background anyway.
        return self.learner.in_background() if "CPU" in self._device else contextlib.nullcontext()

    def check_finite(self) -> None:
        """Raises RunError if an update so far had a non-finite loss or gradient."""
        if update := self.learner.diverged_at():
            last_step = (self.training_steps - 1) // self.update_period * self.update_period
            updates_since = int(self.learner.optimizer.steps.numpy()) - update
            raise diverged(last_step - updates_since * self.update_period)

    def state(self) -> Arrays:
        self.check_finite()
        arrays = {name: variable.numpy() for name, variable in self.learner.variables.items()}
        arrays |= self.learner.online.fingerprint() | self.translator.state()
        return arrays | self.replay.state() | {"training_steps": np.array(self.training_steps)}

    def restore(self, read: Reader, weights_only: bool = False) -> None:
        for name, variable in wanted(self.learner.variables, weights_only):
            variable.assign(read(name, out=np.empty(variable.shape, variable.dtype.as_numpy_dtype)))
        self.learner.online.check_fingerprint(read)
        self.translator.restore(read, weights_only)
        if not weights_only:
            self.replay.restore(read)
            self.training_steps = int(read("training_steps"))

    def start_from(self, read: Reader) -> None:
        super().start_from(read)
        self.learner.sync_target()

    def state_in_phase(self) -> Arrays:
        return self._actor.state()

    def restore_in_phase(self, read: Reader) -> None:
        self._actor.restore(read)

    def _epsilon(self) -> float:
        if self.eval_mode:
            return self.epsilon_eval
        return self.epsilon_fn(
            self.epsilon_decay_period,
            self.training_steps,
            self.min_replay_history,
            self.epsilon_train,
        )

    def _assess(
        self,
        states: tf.Tensor,
        times: tf.Tensor | None = None,
        measure: risks.RiskMeasure | None = None,
    ) -> tuple[Distribution, tf.Tensor]:
        objective, up = self.learner.objective, self.translator.scaling.up
        outputs, ranking = self._outputs(states), self.action_ranking(measure)
        if isinstance(ranking, risks.EpisodeCVaR):
            ranking = ranking.at(states[:, -1, 0])
        returns = up(objective.forecast(outputs, times))
        return returns, ranking(returns if measure else up(objective.control(outputs)))

    def _outputs(self, states: tf.Tensor) -> tf.Tensor:
        return self.learner.online(self.translator.inputs(states))

    def _best_actions(self, states: tf.Tensor) -> tf.Tensor:
        _, values = self._assess(states)
        # After a divergence that has not been noticed yet, the argmax of NaNs may be anything.
        return tf.clip_by_value(tf.argmax(values, -1), 0, self.num_actions - 1)

    def _write_summaries(self, batch: np.ndarray, step: int) -> None:
        if self.summary_writer is not None:
            self.figures = self.learner.measure(batch)
            with self.summary_writer.as_default(step):
                for name, value in self.figures.items():
                    tf.summary.scalar(f"Agent/{name}", value)

    def _update_rule(self) -> update_rules.UpdateRule:
        return update_rules.TemporalDifference()

    def _likelihood_weight(self) -> float:
        return 0.0

    def _build_learner(self) -> Learner:
        objective = Objective(
            self.representation or self.head(),
            self.metric,
            self.translator.measure(self.action_ranking()),
            self._update_rule(),
            self.target,
            # The Cramér distance is for scalar returns.
            yardstick=self.metric if self.reward_shape else metrics.Cramer(),
            likelihood_weight=self._likelihood_weight(),
        )
        bias = np.tile(objective.head.initial_bias(), (self.num_actions, 1))
        online, frozen = self._build_network(bias), self._build_network(bias)
        objective.clocks = online.last.clock, frozen.last.clock
        objective.check(self._layout, self.num_actions)
        jit_compile = self.jit_compile
        if jit_compile is None:
            jit_compile = self.metric.compilable and online.prefers_one_program(self._device)
        optimizer = Optimizer(
            self.optimizer, online.trainable, self.gradient_clip, online.last.forecast_weights
        )
        return Learner(
            *(online, frozen, objective, optimizer),
            *(self._layout, self.translator, self._device, jit_compile),
        )

    def _build_network(self, bias: np.ndarray) -> BaseNetwork:
        shape, rng = self.translator.input_shape, np.random.default_rng(self.seed)
        if self.network:
            return KerasNetwork(self.network, self.torso, shape, bias, rng, self.forecast)
        # It rounds differently, and one environment must repeat the runs of earlier releases.
        unfold = self.num_envs > 1 and "CPU" in self._device
        return Network(
            self.torso, shape, bias, rng, self.precision, self.jit_hidden, self.forecast, unfold
        )
