"""What our agents share: it assembles a predictor, an actor, an experience and the learner."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self, cast

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm import metrics
from dopamine_gm import risk as risks
from dopamine_gm.acting.actor import Actor
from dopamine_gm.acting.network_predictor import NetworkPredictor
from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.units import Scaling
from dopamine_gm.agents import naming
from dopamine_gm.agents.arguments import REPLAYS, Arguments
from dopamine_gm.agents.dopamine_calls import DopamineCalls
from dopamine_gm.agents.interface import Agent, AgentInfo
from dopamine_gm.agents.registry import Request
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.distributions import Distribution
from dopamine_gm.experience.replaying import Replaying
from dopamine_gm.experience.steps import Spec
from dopamine_gm.learning import targets, terms, update_rules
from dopamine_gm.learning.learner import Learner, Objective
from dopamine_gm.learning.optimizer import Optimizer
from dopamine_gm.learning.schedule import Schedule
from dopamine_gm.machine import memory
from dopamine_gm.networks import devices
from dopamine_gm.networks.base import Network
from dopamine_gm.networks.default import TorsoNetwork
from dopamine_gm.networks.heads import Head
from dopamine_gm.networks.keras_network import KerasNetwork, allow_gin_classes
from dopamine_gm.networks.last_layers import Design

_NOT_THE_RETURN = (
    "Munchausen's distributions include its log-policy terms, so they are not those of the return. "
    "For those, train with the agent's forecast = @Forecast()."
)


@dataclasses.dataclass(eq=False, repr=False)
class DistributionalDQN(Arguments, Agent, DopamineCalls):
    """A distributional DQN. A subclass chooses its head."""

    # Arguments only of the agents whose heads are mixtures.
    update_rule = cast(Any, update_rules.TemporalDifference())
    likelihood_weight = 0.0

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
        arguments |= {"seed": bound.get("seed", request.seed), "num_envs": request.num_envs}
        agent = cls(request.num_actions, for_acting=request.for_acting, **arguments)
        if request.check_memory:
            memory.check_replay(agent.replay_capacity, agent.info.replay_bytes)
        return agent

    def __post_init__(self) -> None:
        self._check()
        # Dopamine's train command turns TF2 off.
        tf.compat.v1.enable_v2_behavior()
        device, shape = devices.select(self.tf_device), tuple(self.observation_shape)
        with tf.device(device):
            self._predictor = predictor = NetworkPredictor(
                functools.partial(self._create_network, device),
                self.representation or self.head(),
                Scaling(self.units, shape, self.reward_shape),
                self._ranking(self.risk),
                self.gamma,
                device,
            )
            objective = self._objective()
            self.spec = Spec(
                *(self.batch_size, self.stack_size, shape, self.observation_dtype),
                self.reward_shape,
                times=tuple(sorted({0, *(term.horizon for term in objective.terms)})),
                extras=("step",) * predictor.has_clock + ("stock",) * bool(predictor.stock),
                weighted=self.replay_scheme == "prioritized",
                num_envs=self.num_envs,
            )
            if not self.for_acting:
                self.learner = self._create_learner(objective)
        self.schedule = Schedule(
            self.update_period, self.target_update_period, self.summary_writing_frequency
        )
        if isinstance(self.summary_writer, str):
            self.summary_writer = tf.summary.create_file_writer(self.summary_writer)
        self._actor = Actor(
            shape, self.observation_dtype, self.stack_size, self.num_actions, predictor.stock
        )
        self._actions = np.zeros(1, int)
        self.reseed(self.seed)

    @abc.abstractmethod
    def head(self) -> Head: ...

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def info(self) -> AgentInfo:
        predictor, replay = self._predictor, REPLAYS[self.replay_scheme]
        parts = naming.of_parts(
            *(self.metric, self.risk, self.update_rule, self.representation),
            *(self.target, self.forecast, self.network, self.create_replay),
        )
        parts += ("Likelihood",) * bool(self.likelihood_weight)
        is_shaped = isinstance(self.target, targets.Munchausen) and not self.forecast
        nbytes = getattr(self.create_replay, "nbytes", replay.nbytes)
        return AgentInfo(
            head_size=predictor.head.size,
            gamma=self.gamma,
            stack_size=self.stack_size,
            epsilon_eval=self.epsilon_eval,
            warm_up=self.min_replay_history,
            has_learned=self.for_acting or bool(self.learner.optimizer.steps.numpy()),
            figures=self.schedule.figures,
            replay_bytes=0 if self.for_acting else nbytes(self.spec, self.replay_capacity),
            parts=parts + self.torso.option_names() + ("Prioritized",) * self.spec.weighted,
            device=devices.describe(predictor.device),
            device_setting=self.tf_device and f"tf_device is {self.tf_device!r}",
            library="TensorFlow",
            caveat=_NOT_THE_RETURN if is_shaped else None,
            support=predictor.scaling.support(predictor.head.support),
            return_scale=predictor.scaling.scale,
            support_settings="CategoricalHead.vmin and vmax" if predictor.head.support else "",
            tf32=devices.allows_tf32(
                predictor.device, tf.config.experimental.tensor_float_32_execution_enabled()
            ),
        )

    @functools.cached_property
    def experience(self) -> Replaying:
        """Made at its first use, so that its memory can be checked before it is taken."""
        replay = (self.create_replay or REPLAYS[self.replay_scheme])(
            self.spec, self.replay_capacity
        )
        return Replaying(replay, self.spec, self.min_replay_history, self.update_period)

    def predictor(self, measure: risks.RiskMeasure | None = None) -> NetworkPredictor:
        return self._predictor.under(self._ranking(measure)) if measure else self._predictor

    def returns(self, states: Any) -> Distribution:
        predictor, shape = self._predictor, (*self.observation_shape, self.stack_size)
        with tf.device(predictor.device):
            return predictor.assess(State.of_array(states, shape, bool(predictor.stock))).returns

    def reseed(self, seed: int) -> None:
        """Exploration and the experience share one generator."""
        self._actor.reseed(seed)

    def act(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        actor, epsilon = self._actor, self.epsilon_eval
        if not self.eval_mode:
            period, warm_up = self.epsilon_decay_period, self.min_replay_history
            epsilon = self.epsilon_fn(period, self.schedule.steps, warm_up, self.epsilon_train)
        actor.see(observations, starts)
        self._actions = actor.choose(lambda _: self._predictor.best_actions(actor.now), epsilon)
        return self._actions

    def observe(self, outcomes: Outcomes) -> None:
        actor, before = self._actor, self._actor.now
        actor.earn(outcomes.rewards)
        if not self.eval_mode:
            self._predictor.note(actor.observations, outcomes)
            self.experience.add(before, self._actions, outcomes, actor.now)

    def learn(self) -> None:
        self.schedule.step(self.learner, self.experience, self._actor.rng, self.summary_writer)

    def learning_in_background(self) -> contextlib.AbstractContextManager[None]:
        # A GPU works in the background anyway.
        on_cpu = "CPU" in self._predictor.device
        return self.learner.in_background() if on_cpu else contextlib.nullcontext()

    def state(self) -> Arrays:
        if self.for_acting:
            return self._predictor.state()
        self.schedule.check_finite(self.learner)
        steps = {"training_steps": np.array(self.schedule.steps)}
        return self._predictor.state() | self.learner.state() | self.experience.state() | steps

    def restore(self, read: Reader, weights_only: bool = False) -> None:
        self._predictor.restore(read, weights_only)
        if not weights_only:
            self.learner.restore(read)
            self.experience.restore(read)
            self.schedule.steps = int(read("training_steps"))
        elif not self.for_acting:
            self.learner.sync_target()

    def state_in_phase(self) -> Arrays:
        return self._actor.state()

    def restore_in_phase(self, read: Reader) -> None:
        self._actor.restore(read)

    def _ranking(self, measure: risks.RiskMeasure) -> risks.RiskMeasure:
        """That measure, as it applies to this agent's returns."""
        return measure

    def _objective(self) -> Objective:
        predictor, weight = self._predictor, self.likelihood_weight
        # The Cramér distance is for scalar returns.
        distance = self.metric if self.reward_shape else metrics.Cramer()
        shared = [terms.likelihood(weight)] if weight else []
        losses = [terms.distance(self.metric), *shared]
        losses += [terms.shortfall(predictor)] if predictor.stock else []
        given, rules = (predictor, self.gamma), (self.target, self.update_rule)
        found: list[terms.Term] = (
            [terms.Restocked(*given, 1, losses, *rules)] if predictor.stock else []
        )
        if not found or self.update_horizon > 1:
            found.append(terms.Bellman(*given, self.update_horizon, losses, *rules))
        # A forecast is also learned without its clock, for callers that know no step.
        for with_clock in sorted({False, predictor.has_clock}) if self.forecast else ():
            losses = [terms.distance(distance), *shared]
            found.append(terms.Forecasting(*given, self.forecast.horizon, losses, with_clock))  # type: ignore[union-attr]
        return Objective(found, self.metric, distance)

    def _create_learner(self, objective: Objective) -> Learner:
        network, device = self._predictor.network, self._predictor.device
        jit_compile = self.jit_compile
        if jit_compile is None:
            jit_compile = self.metric.compilable and network.prefers_one_program(device)
        optimizer = Optimizer(
            self.optimizer, network.trainable, self.gradient_clip, network.last.forecast_weights
        )
        return Learner(self._predictor, objective, optimizer, self.spec, jit_compile)

    def _create_network(self, device: str, extras: int) -> Network:
        bias = np.tile((self.representation or self.head()).initial_bias(), (self.num_actions, 1))
        shape = (*self.observation_shape, self.stack_size)
        design = Design(self.torso, shape, extras, bias, self.seed, self.forecast)
        if self.network:
            return KerasNetwork(design, self.network)
        return TorsoNetwork(design, self.precision, self.jit_hidden, unfold="CPU" in device)
