"""What our agents share: it assembles a predictor, an actor, an experience and the learner."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm import risk as risks
from dopamine_gm.acting.actor import Actor
from dopamine_gm.acting.network_predictor import NetworkPredictor
from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.units import Scaling
from dopamine_gm.agents import naming, objective
from dopamine_gm.agents.arguments import REPLAYS, Arguments
from dopamine_gm.agents.dopamine_calls import DopamineCalls
from dopamine_gm.agents.interface import Agent, AgentInfo
from dopamine_gm.agents.registry import Request
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.distributions import Distribution
from dopamine_gm.experience.replaying import Replaying
from dopamine_gm.experience.rollouts import RolloutBuffer
from dopamine_gm.experience.steps import Experience, Spec
from dopamine_gm.learning import targets
from dopamine_gm.learning.learner import Learner
from dopamine_gm.learning.optimizer import Optimizer, RisingClip
from dopamine_gm.learning.replay_learner import ReplayLearner
from dopamine_gm.learning.rollout_learner import RolloutLearner
from dopamine_gm.learning.schedule import Schedule, check_size
from dopamine_gm.machine import cpu, memory
from dopamine_gm.networks import devices
from dopamine_gm.networks.base import Network
from dopamine_gm.networks.default import TorsoNetwork
from dopamine_gm.networks.heads import Head
from dopamine_gm.networks.keras_network import KerasNetwork, allow_gin_classes
from dopamine_gm.networks.last_layers import Design

_MOST_LATE_EPSILON = 0.5  # Under `epsilon_spread`, one environment then still never explores.
_NOT_THE_RETURN = (
    "Munchausen's distributions include its log-policy terms, so they are not those of the return. "
    "For those, train with the agent's forecast = @Forecast()."
)


@dataclasses.dataclass(eq=False, repr=False)
class DistributionalDQN(Arguments, Agent, DopamineCalls):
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
        arguments |= {"seed": bound.get("seed", request.seed), "num_envs": request.num_envs}
        arguments |= {"sees_step": task.sees_step, "has_mask": task.has_mask}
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
                Scaling(
                    self.units,
                    shape,
                    self.reward_shape,
                    self.observation_dtype,
                    self.gamma,
                    self.sees_step,
                ),
                self._ranking(self.risk),
                self.gamma,
                device,
            )
            if not self.for_acting:
                self.learner = self._create_learner()
        period = self.experience.steps if self.experience else self.update_period
        self.schedule = Schedule(period, self.target_update_period, self.summary_writing_frequency)
        if isinstance(self.summary_writer, str):
            self.summary_writer = tf.summary.create_file_writer(self.summary_writer)
        self._actor = Actor(
            shape,
            self.observation_dtype,
            self.stack_size,
            self.num_actions,
            predictor.stock,
            self.epsilon_persistence,
        )
        self._actions = np.zeros(1, int)
        self._chosen_by: dict[str, np.ndarray] = {}  # for rollouts, more of the latest `State`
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
            *(self.target, self.forecast, self.network, self.create_replay, self.experience),
        )
        parts += (f"lambda={self.trace_decay:g}",) * bool(self.trace_decay)
        parts += ("Likelihood",) * bool(self.likelihood_weight)
        is_shaped = isinstance(self.target, targets.Munchausen) and not self.forecast
        has_replay = not (self.for_acting or self.experience)
        parts += self.torso.option_names() + ("Prioritized",) * (self.replay_scheme != "uniform")
        nbytes = getattr(self.create_replay, "nbytes", replay.nbytes)
        tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
        return AgentInfo(
            head_size=predictor.head.size,
            gamma=self.gamma,
            stack_size=self.stack_size,
            epsilon_eval=self.epsilon_eval,
            warm_up=self.experience.steps if self.experience else self.min_replay_history,
            warm_up_setting="Rollouts.steps" if self.experience else "min_replay_history",
            update_period=self.schedule.update_period,
            has_learned=self.for_acting or bool(self.learner.optimizer.steps.numpy()),
            figures=self.schedule.figures,
            replay_bytes=nbytes(self.learner.spec, self.replay_capacity) if has_replay else 0,
            has_rollouts=bool(self.experience),
            parts=parts,
            device=devices.describe(predictor.device),
            device_setting=self.tf_device and f"tf_device is {self.tf_device!r}",
            library="TensorFlow",
            caveat=_NOT_THE_RETURN if is_shaped else None,
            support=predictor.scaling.support(predictor.head.support),
            return_scale=predictor.scaling.scale,
            support_settings="CategoricalHead.vmin and vmax" if predictor.head.support else "",
            tf32=devices.allows_tf32(predictor.device, tf32 and predictor.network.wants_tf32),
        )

    @functools.cached_property
    def buffer(self) -> Experience:
        """Made at its first use, so that its memory can be checked before it is taken."""
        spec = self.learner.spec
        if self.experience:
            # An agent that minds the tail would learn to fear its own exploration.
            return RolloutBuffer(
                spec, self.experience.uncut_steps * isinstance(self.risk, risks.Mean)
            )
        replay = (self.create_replay or REPLAYS[self.replay_scheme])(spec, self.replay_capacity)
        return Replaying(replay, spec, self.min_replay_history, self.update_period)

    def predictor(self, measure: risks.RiskMeasure | None = None) -> NetworkPredictor:
        return self._predictor.under(self._ranking(measure)) if measure else self._predictor

    def returns(self, states: Any) -> Distribution:
        predictor, shape = self._predictor, (*self.observation_shape, self.stack_size)
        return predictor.returns(State.of_array(states, shape, bool(predictor.stock)))

    def reseed(self, seed: int) -> None:
        """Exploration and the experience share one generator."""
        self._actor.reseed(seed)

    def act(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        actor, predictor, epsilon = self._actor, self._predictor, self._epsilon()
        actor.see(observations, starts, self.legal)
        spread, period = self.epsilon_spread and not self.eval_mode, self.epsilon_repeat_period
        repeats = period is None or self.schedule.steps < period
        choose = functools.partial(actor.choose, spread=spread, repeats=repeats)
        if self.experience and not self.eval_mode:
            actor.vary_first_stocks(starts, epsilon)
            best, outputs = self._best_and_outputs(actor.now)
            self._chosen_by = {"best": best, "outputs": outputs}
            self._actions = choose(lambda _: best, epsilon)
        else:
            self._actions = choose(lambda _: predictor.best_actions(actor.now), epsilon)
        return self._actions

    def observe(self, outcomes: Outcomes) -> None:
        actor, before = self._actor, self._actor.now._replace(**self._chosen_by)
        actor.earn(outcomes.rewards)
        if self.eval_mode:
            return
        self._predictor.note(actor.observations, before.step, outcomes)
        actor.legal = self.legal
        after = actor.now
        if self.experience and outcomes.timed_out:
            # It never acts at a time-out's last state, and yet that state ends a target.
            _, outputs = self._best_and_outputs(actor.ahead(outcomes.observations))
            after = after._replace(outputs=outputs)
        self.buffer.add(before, self._actions, outcomes, after)

    def learn(self) -> None:
        self.schedule.step(self.learner, self.buffer, self._actor.rng, self.summary_writer)

    def learning_in_background(self) -> contextlib.AbstractContextManager[None]:
        # A GPU works in the background anyway, and on one core the threads only take turns.
        helps = "CPU" in self._predictor.device and len(cpu.cores()) > 1
        return self.learner.in_background() if helps else contextlib.nullcontext()

    def state(self) -> Arrays:
        if self.for_acting:
            return self._predictor.state()
        self.schedule.check_finite(self.learner)
        steps = {"training_steps": np.array(self.schedule.steps)}
        return self._predictor.state() | self.learner.state() | self.buffer.state() | steps

    def restore(self, read: Reader, weights_only: bool = False) -> None:
        self._predictor.restore(read, weights_only)
        if not weights_only:
            self.learner.restore(read)
            self.buffer.restore(read)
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

    def _best_and_outputs(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        assert self.experience
        averaged = self.experience.has_averaged_targets(self.schedule.steps)
        best, outputs = self._predictor.best_actions_and_outputs(state, averaged)
        return best, outputs[np.arange(len(best)), best, None] if self._keeps_only_best else outputs

    @functools.cached_property
    def _keeps_only_best(self) -> bool:
        """Whether no target reads another action's outputs, so a rollout can leave them out."""
        is_greedy = type(self.target) is targets.Greedy
        return bool(self.experience) and is_greedy and not self._predictor.has_clock

    def _epsilon(self) -> float:
        if self.eval_mode:
            return self.epsilon_eval
        period, step = self.epsilon_decay_period, self.schedule.steps
        warm_up = 0 if self.experience else self.min_replay_history
        epsilon = self.epsilon_fn(period, step, warm_up, self.epsilon_train)
        length = self._predictor.scaling.settled_episode_length
        if not length or self._predictor.stock or step < self.epsilon_rises_after:
            return epsilon
        return max(epsilon, min(self.epsilon_per_episode / length, _MOST_LATE_EPSILON))

    def _create_learner(self) -> Learner:
        predictor, rollouts = self._predictor, self.experience
        if rollouts and rollouts.average_after is not None:
            predictor.averages()
        network = predictor.learned
        loss = objective.of(self, predictor, bool(self.reward_shape))
        extras = {"step": predictor.uses_step, "stock": predictor.stock}
        extras["legal"] = self.has_mask and not self._keeps_only_best
        actions, size = network.last.output_shape
        # With a stock, that emphasis would bias the predicted mean of the policy's own play.
        balances = bool(rollouts and rollouts.balances_exploration and not predictor.stock)
        spec = Spec(
            rollouts.steps if rollouts else self.batch_size,
            *(self.stack_size, tuple(self.observation_shape), self.observation_dtype),
            self.reward_shape,
            times=(0, *(loss.times(cuts=[False]) if rollouts else loss.times())),
            cut_times=loss.times(cuts=[True]) if rollouts else (),
            extras=tuple(name for name, is_used in extras.items() if is_used),
            num_actions=self.num_actions,
            weighted=balances or self.replay_scheme == "prioritized",
            num_envs=self.num_envs,
            output_shape=(1 if self._keeps_only_best else actions, size) if rollouts else (),
        )
        check_size(spec)
        jit_compile = self.jit_compile
        if jit_compile is None:
            jit_compile = self.metric.compilable and network.prefers_one_program(predictor.device)
        pace = self.batch_size / rollouts.epochs if rollouts else self.update_period
        clip = self.gradient_clip
        clip = clip.paced(pace) if isinstance(clip, RisingClip) else clip
        optimizer = Optimizer(
            self.optimizer.paced(pace), network.trainable, clip, network.last.forecast_weights
        )
        given = predictor, loss, optimizer, spec, jit_compile
        if rollouts:
            return RolloutLearner(*given, self.batch_size, rollouts)
        return ReplayLearner(*given)

    def _create_network(self, device: str, extras: int) -> Network:
        bias = np.tile((self.representation or self.head()).initial_bias(), (self.num_actions, 1))
        shape = (*self.observation_shape, self.stack_size)
        design = Design(self.torso, shape, extras, bias, self.seed, self.forecast)
        if self.network:
            return KerasNetwork(design, self.network)
        jit_hidden = devices.xla_multiplies_fast() if self.jit_hidden is None else self.jit_hidden
        return TorsoNetwork(design, self.precision, jit_hidden, unfold="CPU" in device)
