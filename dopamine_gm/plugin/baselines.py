"""Dopamine's own agents, made seedable and resumable from outside. Their losses are unchanged."""

import functools
import math
import sys
import types
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from dopamine.jax.agents.dqn.dqn_agent import JaxDQNAgent
from dopamine.jax.agents.implicit_quantile.implicit_quantile_agent import JaxImplicitQuantileAgent
from dopamine.jax.agents.quantile.quantile_agent import JaxQuantileAgent
from dopamine.jax.agents.rainbow.rainbow_agent import JaxRainbowAgent
from dopamine.replay_memory.circular_replay_buffer import OutOfGraphReplayBuffer
from dopamine.replay_memory.prioritized_replay_buffer import OutOfGraphPrioritizedReplayBuffer

from dopamine_gm import risk
from dopamine_gm.acting.predictor import InTensorFlow, Predictor
from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.units import Scaling, Units
from dopamine_gm.agents.interface import Agent, AgentInfo
from dopamine_gm.agents.registry import Request, register_agent
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader
from dopamine_gm.config import gin_tables, usage
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import ConfigError
from dopamine_gm.learning import schedule
from dopamine_gm.machine import memory
from dopamine_gm.networks import devices
from dopamine_gm.networks.torso import Torso
from dopamine_gm.plugin import baseline_extras, baseline_settings, time_outs
from dopamine_gm.plugin import baseline_networks as networks
from dopamine_gm.plugin import baseline_returns as readings

_UNIFORM, _PRIORITIZED = OutOfGraphReplayBuffer, OutOfGraphPrioritizedReplayBuffer
# For each name: Dopamine's agent, the replay that it builds, its network on our torso, and how
# that network's outputs are read.
BUNDLED: dict[str, tuple[Any, Any, Any, type[readings.Reading]]] = {
    "jax_dqn": (JaxDQNAgent, _UNIFORM, networks.DQNNetwork, readings.Means),
    "jax_rainbow": (JaxRainbowAgent, _PRIORITIZED, networks.CategoricalNetwork, readings.Atoms),
    "jax_quantile": (JaxQuantileAgent, _PRIORITIZED, networks.QuantileNetwork, readings.Reading),
    "jax_implicit_quantile": (
        *(JaxImplicitQuantileAgent, _UNIFORM),
        *(networks.ImplicitQuantileNetwork, readings.ImplicitQuantiles),
    ),
}
_TREES = {WEIGHTS: "online_params", "target/": "target_network_params", "adam/": "optimizer_state"}


class _StatePredictor(Predictor):
    """Its functions take whole states."""

    def _input(self, state: State) -> State:
        return state


class Baseline(Agent):
    """Gives a bundled agent our interface.

    Attributes:
        agent: Dopamine's. One that is only for acting has a holder of its weights in that place.
    """

    def __init__(self, name: str, request: Request) -> None:
        if request.num_envs != 1:
            raise ConfigError(
                f"Dopamine's own agents learn from one environment, not {request.num_envs}. Leave "
                "ResumableRunner.num_envs at 1; ResumableRunner.num_eval_envs speeds up evaluation."
            )
        agent_class, replay_class, network, reading = BUNDLED[name]
        task, self._for_acting = request.task, request.for_acting
        self._settings = settings = baseline_settings.checked(agent_class, replay_class, task)
        self._rows = baseline_extras.Rows(task) if task.sees_step or task.has_mask else None
        self._shape = self._rows.shape if self._rows else task.observation_shape
        frame = math.prod(self._shape) * np.dtype(task.observation_dtype).itemsize
        self._replay_bytes = settings["replay_capacity"] * frame
        if request.check_memory:
            memory.check_replay(settings["replay_capacity"], self._replay_bytes)

        devices.share_gpu_with_jax()
        self._device = jax.devices("cpu" if request.on_cpu else None)[0]
        self._torso, self._reading, self._reward = Torso(), reading(settings), 0.0
        with tf.device("/CPU:0"):
            self.scaling = Scaling(
                Units(),
                task.observation_shape,
                (),
                task.observation_dtype,
                settings["gamma"],
                task.sees_step,
            )
        network = baseline_settings.network(agent_class, network, self._torso, settings, task)
        if self._rows:
            network = baseline_extras.wrapped(network, self._torso, task, settings["stack_size"])
        with jax.default_device(self._device):
            create = self._create_holder if self._for_acting else self._create_agent
            self.agent = create(agent_class, network, request)
        own = self.agent.preprocess_fn
        self._preprocess = (lambda x: x._replace(frames=own(x.frames))) if self._rows else own
        self._outputs = self._reading.compiled(self.agent.network_def, self._preprocess)
        if not self._for_acting:
            time_outs.install(self.agent)
            if agent_class is JaxImplicitQuantileAgent:
                self.agent.begin_episode = functools.partial(_begin_with_a_step, self.agent)
            if self.scaling.is_active or self._rows:
                self._learn_from_our_inputs()

    @property
    def info(self) -> AgentInfo:
        facts, settings = self._reading.facts, self._settings
        return AgentInfo(
            support=self.scaling.support(facts.pop("support", None)),
            return_scale=self.scaling.scale,
            gamma=settings["gamma"],
            stack_size=settings["stack_size"],
            epsilon_eval=settings["epsilon_eval"],
            warm_up=(warm_up := settings["min_replay_history"]),
            has_learned=self._for_acting or bool(self.agent._replay.add_count > warm_up),
            replay_bytes=self._replay_bytes,
            parts=self._torso.option_names(),
            device=(device := devices.describe_jax(self._device)),
            library="JAX",
            tf32=devices.allows_tf32(
                device, jax.config.jax_default_matmul_precision not in ("float32", "highest")
            ),
            **facts,
        )

    def reseed(self, seed: int) -> None:
        """Its replay draws from the global generators, which the runner seeds for each phase."""
        self.agent._rng = jax.device_put(jax.random.PRNGKey(seed), self._device)

    def returns(self, states: Any) -> Distribution:
        return self._returns(State(states))

    def predictor(self, measure: risk.RiskMeasure | None = None) -> Predictor:
        predictor = _StatePredictor(self._returns, measure or risk.Mean(), self.as_tensorflow)
        predictor.scaling = self.scaling
        return predictor

    def as_tensorflow(self) -> InTensorFlow:
        """IQN's levels are drawn once."""
        from jax.experimental import jax2tf

        weights, key = jax.tree.map(tf.Variable, self.agent.online_params), jax.random.PRNGKey(0)
        converted = jax2tf.convert(
            lambda weights, states: self._outputs(weights, states, key),
            polymorphic_shapes=[None, "batch, ..."],
            native_serialization_platforms=["cpu", "cuda"],
            with_gradient=False,
        )

        def returns(state: State) -> Distribution:
            outputs = converted(
                weights, self._inputs(self.scaling.with_step(state._replace(legal=None)))
            )
            return self.scaling.up(self._reading.distribution(outputs))

        return returns, [*jax.tree.leaves(weights), *self.scaling.variables.values()]

    def act(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        self.agent.eval_mode = self.eval_mode
        self.agent.summary_writer = self.summary_writer
        (seen,), (is_first,) = observations, starts
        seen = self._row(seen, is_first)
        action = self.agent.begin_episode(seen) if is_first else self.agent.step(self._reward, seen)
        if self.legal is not None and not self.legal[0, action]:
            # It was exploring, as an illegal action never has the best value.
            action = self.agent.action = np.random.choice(np.flatnonzero(self.legal[0]))
        if not self.eval_mode:
            self._watch_for_divergence()
        return np.array([int(action)])

    def observe(self, outcomes: Outcomes) -> None:
        (self._reward,), (following,), (ends,), (terminal,) = outcomes
        if self.eval_mode:
            return
        now = self._state_of(self.agent._observation[None, ..., None])
        self.scaling.note(now.frames[..., 0], now.step, outcomes)
        if ends and not terminal and following is not None:
            time_outs.store(self.agent, self._reward, self._row(following, is_first=False))
        elif ends:
            self.agent.end_episode(self._reward, terminal)

    def learn(self) -> None:
        """Dopamine's agents store and learn within the call that acts."""

    def state_in_phase(self) -> Arrays:
        agent = self.agent
        return {
            "phase/states": agent.state,
            "phase/key": np.asarray(agent._rng),
            "phase/action": np.array(int(getattr(agent, "action", 0))),
            "phase/reward": np.array(self._reward),
            "phase/at_start": np.array(agent._replay._next_experience_is_episode_start),
        }

    def restore_in_phase(self, read: Reader) -> None:
        agent = self.agent
        agent.state = read("phase/states")
        agent._observation = agent.state[..., -1].astype(agent.observation_dtype)
        agent._rng = jax.device_put(read("phase/key"), self._device)
        agent.action, self._reward = read("phase/action"), float(read("phase/reward"))
        agent._replay._next_experience_is_episode_start = bool(read("phase/at_start"))

    def state(self) -> Arrays:
        trees = [WEIGHTS] if self._for_acting else _TREES
        arrays = {name: np.asarray(x) for tree in trees for name, x in self._leaves(tree).items()}
        if self._for_acting:
            return arrays | self.scaling.state()
        self._check_finite()
        replay = self.agent._replay
        counters = {
            "training_steps": np.array(self.agent.training_steps),
            "replay/add_count": np.array(replay.add_count),
            "replay/invalid_range": replay.invalid_range,
            "replay/episode_ends": np.array(sorted(replay.episode_end_indices), np.int64),
        }
        if hasattr(replay, "sum_tree"):
            counters["replay/max_priority"] = np.array(replay.sum_tree.max_recorded_priority)
        return arrays | counters | self.scaling.state() | self._replay_storage()

    def restore(self, read: Reader, weights_only: bool = False) -> None:
        for prefix in [WEIGHTS] if weights_only else _TREES:
            structure = jax.tree.structure(getattr(self.agent, _TREES[prefix]))
            leaves = [
                jax.device_put(read(name, out=np.empty(leaf.shape, leaf.dtype)), self._device)
                for name, leaf in self._leaves(prefix).items()
            ]
            setattr(self.agent, _TREES[prefix], jax.tree.unflatten(structure, leaves))
        self.scaling.restore(read, weights_only)
        if weights_only:
            self.agent.target_network_params = self.agent.online_params
            return
        replay = self.agent._replay
        self.agent.training_steps = int(read("training_steps"))
        replay.add_count = read("replay/add_count")
        replay.invalid_range = read("replay/invalid_range")
        replay.episode_end_indices = set(read("replay/episode_ends").tolist())
        if hasattr(replay, "sum_tree"):
            replay.sum_tree.max_recorded_priority = read("replay/max_priority")[()]
        for name, array in self._replay_storage().items():
            read(name, out=array)

    def _create_agent(self, agent_class: type, network: Any, request: Request) -> Any:
        agent = agent_class(
            num_actions=request.num_actions,
            observation_shape=self._shape,
            observation_dtype=request.task.observation_dtype,
            network=network,
            seed=request.seed if self._settings["seed"] is None else self._settings["seed"],
        )
        if self._settings.get("vmin") == 0:
            agent._support = self._reading.support  # type: ignore[attr-defined]
        # JAX runs a function where its committed arguments lie.
        for tree in _TREES.values():
            setattr(agent, tree, jax.device_put(getattr(agent, tree), self._device))
        return agent

    def _create_holder(self, agent_class: type, network: Any, request: Request) -> Any:
        """It has the network as Dopamine's agent would make it, and only its weights' shapes."""
        gin_tables.count_as_called(agent_class)
        settings, key = usage.arguments(JaxDQNAgent) | self._settings, jax.random.PRNGKey(0)
        sizes = {name: settings[name] for name in ("num_actions", *self._reading.sizes)}
        preprocess = settings["preprocess_fn"] or (lambda state: state)
        made = network(
            **sizes, **{"inputs_preprocessed": True} if settings["preprocess_fn"] else {}
        )
        state = preprocess(np.zeros((*request.task.observation_shape, settings["stack_size"])))
        shapes = jax.eval_shape(lambda: made.init(key, state, *self._reading.arguments(key)))
        return types.SimpleNamespace(
            network_def=made, preprocess_fn=preprocess, online_params=shapes, _rng=key
        )

    def _returns(self, state: State) -> Distribution:
        """IQN draws new levels at each call, as it does to act."""
        self.agent._rng, rng = jax.random.split(self.agent._rng)
        inputs = self._inputs(self.scaling.with_step(state._replace(legal=None)).map(np.asarray))
        outputs = np.asarray(self._outputs(self.agent.online_params, inputs, rng))
        return self.scaling.up(self._reading.distribution(outputs))

    def _inputs(self, state: State) -> Any:
        """What the network takes, before any `preprocess_fn`."""
        frames, scaling = self.scaling.states(state.frames), self.scaling
        features = scaling.step_features(state.step) if scaling.timeline else None
        return baseline_extras.Inputs(frames, features, state.legal) if self._rows else frames

    def _row(self, observation: np.ndarray, is_first: bool) -> np.ndarray:
        """The episode's next observation, as the agent takes it."""
        if not self._rows:
            return observation
        step = 0 if is_first else self._rows.state(self.agent.state).step + 1
        return self._rows.of(observation, step, None if self.legal is None else self.legal[0])

    def _state_of(self, stacks: np.ndarray) -> State:
        return self._rows.state(stacks) if self._rows else State(stacks)

    def _learn_from_our_inputs(self) -> None:
        """Its replay keeps the task's units. Each state and reward is rescaled on its way out."""
        agent, scaling, sample = self.agent, self.scaling, self.agent._sample_from_replay_buffer

        def sample_rescaled() -> None:
            scaling.settle()
            sample()
            agent.replay_elements["reward"] /= scaling.values["scale"]

        agent.preprocess_fn = lambda stacks: self._preprocess(self._inputs(self._state_of(stacks)))
        agent._sample_from_replay_buffer = sample_rescaled

    def _replay_storage(self) -> Arrays:
        replay = self.agent._replay
        arrays = {
            f"replay/{name}": array[: replay.add_count] for name, array in replay._store.items()
        }
        levels = replay.sum_tree.nodes if hasattr(replay, "sum_tree") else []
        return arrays | {f"replay/sum_tree/{depth}": nodes for depth, nodes in enumerate(levels)}

    def _leaves(self, prefix: str) -> dict[str, jax.Array]:
        leaves = jax.tree.leaves_with_path(getattr(self.agent, _TREES[prefix]))
        return {
            prefix + jax.tree_util.keystr(path, simple=True, separator="/"): leaf
            for path, leaf in leaves
        }

    def _watch_for_divergence(self) -> None:
        # Priorities are on the host already, and one that is not finite breaks the next sample.
        tree = getattr(self.agent._replay, "sum_tree", None)
        if tree is not None and not math.isfinite(tree.nodes[0][0]):
            raise schedule.diverged(self.agent.training_steps - 1)
        if self.agent.training_steps % schedule.STEPS_BETWEEN_CHECKS == 0:
            self._check_finite()

    def _check_finite(self) -> None:
        """The bundled agents keep their loss to themselves, but a bad one spoils the biases."""
        vectors = (leaf for leaf in jax.tree.leaves(self.agent.online_params) if leaf.ndim == 1)
        if not all(np.isfinite(vector).all() for vector in vectors):
            raise schedule.diverged(self.agent.training_steps - 1, "by")


def _begin_with_a_step(agent: Any, observation: np.ndarray) -> np.ndarray:
    """IQN's own `begin_episode` forgets `preprocess_fn`, so take a step that stores nothing."""
    agent._reset_state()
    agent.action, agent._store_transition = None, lambda *_: None
    try:
        return agent.step(0.0, observation)
    finally:
        del agent._store_transition


def forget_compiled() -> None:
    """Dopamine's compiled updates are cached by each run's optimizer, and so would pile up."""
    for agent_class, *_ in BUNDLED.values():
        sys.modules[agent_class.__module__].train.clear_cache()


register_agent("jax_dqn", "DQN", functools.partial(Baseline, "jax_dqn"))
register_agent("jax_rainbow", "Rainbow", functools.partial(Baseline, "jax_rainbow"))
register_agent("jax_quantile", "QR-DQN", functools.partial(Baseline, "jax_quantile"))
register_agent("jax_implicit_quantile", "IQN", functools.partial(Baseline, "jax_implicit_quantile"))
