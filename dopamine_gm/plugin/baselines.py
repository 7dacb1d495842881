"""Dopamine's own agents, made seedable and resumable from outside. Their losses are unchanged."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gin
import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from dopamine.jax.agents.dqn.dqn_agent import JaxDQNAgent
from dopamine.jax.agents.implicit_quantile.implicit_quantile_agent import JaxImplicitQuantileAgent
from dopamine.jax.agents.quantile.quantile_agent import JaxQuantileAgent
from dopamine.jax.agents.rainbow.rainbow_agent import JaxRainbowAgent
from dopamine.replay_memory.circular_replay_buffer import OutOfGraphReplayBuffer
from dopamine.replay_memory.prioritized_replay_buffer import OutOfGraphPrioritizedReplayBuffer

from dopamine_gm import risk
from dopamine_gm.agents import compiled, devices, schedule
from dopamine_gm.agents.interface import Agent, AgentInfo, Outcomes, Predictor, ranked
from dopamine_gm.agents.registry import Request, Task, register_agent
from dopamine_gm.agents.state import WEIGHTS, Arrays, Reader
from dopamine_gm.agents.torso import Torso
from dopamine_gm.agents.units import Scaling, Units
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import ConfigError
from dopamine_gm.machine import memory
from dopamine_gm.plugin import baseline_networks, baseline_returns, baseline_settings, time_outs

# For each name: Dopamine's agent, the replay that it builds, and its network on our torso.
BUNDLED = {
    "jax_dqn": (JaxDQNAgent, OutOfGraphReplayBuffer, baseline_networks.DQNNetwork),
    "jax_rainbow": (
        JaxRainbowAgent,
        OutOfGraphPrioritizedReplayBuffer,
        baseline_networks.CategoricalNetwork,
    ),
    "jax_quantile": (
        JaxQuantileAgent,
        OutOfGraphPrioritizedReplayBuffer,
        baseline_networks.QuantileNetwork,
    ),
    "jax_implicit_quantile": (
        JaxImplicitQuantileAgent,
        OutOfGraphReplayBuffer,
        baseline_networks.ImplicitQuantileNetwork,
    ),
}
_READINGS: dict[str, Callable[[Any], baseline_returns.Reading]] = {
    "jax_dqn": baseline_returns.Means,
    "jax_rainbow": baseline_returns.Atoms,
    "jax_quantile": baseline_returns.Quantiles,
    "jax_implicit_quantile": baseline_returns.ImplicitQuantiles,
}
_TREES = {WEIGHTS: "online_params", "target/": "target_network_params", "adam/": "optimizer_state"}


class Baseline(Agent):
    """Gives a bundled agent our interface. Its other attributes show through."""

    def __init__(
        self,
        name: str,
        environment: Task,
        seed: int,
        check_memory: bool,
        on_cpu: bool = False,
        for_acting: bool = False,
    ) -> None:
        agent_class, replay_class, network = BUNDLED[name]
        settings = baseline_settings.checked(agent_class, replay_class, environment)
        shape = environment.observation_shape
        frame = math.prod(shape) * np.dtype(environment.observation_dtype).itemsize
        self.replay_bytes = settings["replay_capacity"] * frame
        if check_memory:
            memory.check_replay(settings["replay_capacity"], self.replay_bytes)

        if for_acting:
            least = settings["stack_size"] + settings["update_horizon"] + 1
            with gin.unlock_config():
                gin.bind_parameter(f"{replay_class.__name__}.replay_capacity", least)

        devices.share_gpu_with_jax()
        self._device = jax.devices("cpu" if on_cpu else None)[0]
        self._torso = Torso()
        network = baseline_settings.network(
            agent_class, network, self._torso, settings, environment
        )
        with jax.default_device(self._device):
            self.agent = agent_class(
                num_actions=settings["num_actions"],
                observation_shape=shape,
                observation_dtype=environment.observation_dtype,
                network=network,
                seed=seed if settings["seed"] is None else settings["seed"],
            )
            if settings.get("vmin") == 0:
                # Dopamine takes 0 for None, and so for -vmax.
                self.agent._support = jnp.linspace(0, settings["vmax"], settings["num_atoms"])
        # JAX runs a function where its committed arguments lie.
        for tree in _TREES.values():
            setattr(self.agent, tree, jax.device_put(getattr(self.agent, tree), self._device))
        time_outs.install(self.agent)
        self._reading = _READINGS[name](self.agent)
        self._outputs = jax.jit(jax.vmap(self._reading.outputs, (None, 0, None)))
        self._reward = 0.0
        with tf.device("/CPU:0"):
            self.scaling = Scaling(Units(), shape)
        if self.scaling.is_active:
            self._learn_in_other_units()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["agent"], name)

    @property
    def head_size(self) -> int:
        """The network's outputs for each action."""
        return self.info.head_size

    @property
    def device(self) -> str:
        return devices.describe_jax(self._device)

    @property
    def info(self) -> AgentInfo:
        facts = self._reading.facts()
        return AgentInfo(
            support=self.scaling.support(facts.pop("support", None)),
            return_scale=self.scaling.scale,
            gamma=self.agent.gamma,
            stack_size=self.agent.stack_size,
            epsilon_eval=self.agent.epsilon_eval,
            warm_up=self.agent.min_replay_history,
            replay_bytes=self.replay_bytes,
            parts=self._torso.option_names(),
            device=self.device,
            library="JAX",
            tf32=devices.allows_tf32(
                self.device, jax.config.jax_default_matmul_precision not in ("float32", "highest")
            ),
            **facts,
        )

    def reseed(self, seed: int) -> None:
        """Its replay draws from the global generators, which the runner seeds for each phase."""
        self.agent._rng = jax.device_put(jax.random.PRNGKey(seed), self._device)

    @property
    def has_learned(self) -> bool:
        return bool(self.agent._replay.add_count > self.agent.min_replay_history)

    def returns(self, states: Any) -> Distribution:
        """Quantiles come as particles. IQN draws new levels, as it does to act."""
        return self._distribution(self._fresh_outputs(states))

    def as_tensorflow(self) -> tuple[Callable[[tf.Tensor], Distribution], list[tf.Variable]]:
        """`returns` as a TensorFlow function, and its weights. IQN's levels are drawn once."""
        from jax.experimental import jax2tf

        leaves, structure = jax.tree.flatten(self.agent.online_params)
        weights = [tf.Variable(leaf) for leaf in leaves]
        converted = jax2tf.convert(
            lambda leaves, states: self._outputs(
                jax.tree.unflatten(structure, leaves), states, jax.random.PRNGKey(0)
            ),
            polymorphic_shapes=[None, "batch, ..."],
            native_serialization_platforms=["cpu", "cuda"],
            with_gradient=False,
        )

        def returns(states: tf.Tensor) -> Distribution:
            return self._distribution(converted(weights, self.scaling.states(states)))

        return returns, [*weights, *self.scaling.variables.values()]

    def predictor(self, measure: risk.RiskMeasure | None = None) -> Predictor:
        # TensorFlow only ranks what JAX has computed, and may not see JAX's GPU.
        assess = ranked(self._distribution, self.action_ranking(measure))
        rank = compiled.predictor(assess, "/CPU:0")
        return lambda states: rank(self._fresh_outputs(states))

    def act(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        _require_one_environment(len(observations))
        self.agent.eval_mode = self.eval_mode
        self.agent.summary_writer = self.summary_writer
        if starts[0]:
            action = self.agent.begin_episode(observations[0])
        else:
            action = self.agent.step(self._reward, observations[0])
        if not self.eval_mode:
            self._watch_for_divergence()
        return np.array([int(action)])

    def observe(self, outcomes: Outcomes) -> None:
        (self._reward,), (following,), (ends,), (terminal,) = outcomes
        if self.eval_mode:
            return
        self.scaling.note(self.agent._observation[None], outcomes.rewards)
        if ends and not terminal and following is not None:
            time_outs.store(self.agent, self._reward, following)
        elif ends:
            self.agent.end_episode(self._reward, terminal)

    def learn(self) -> None:
        """Dopamine's agents store and learn within the call that acts."""

    def check_finite(self) -> None:
        """The bundled agents keep their loss to themselves, but a bad one spoils the biases."""
        vectors = (leaf for leaf in jax.tree.leaves(self.agent.online_params) if leaf.ndim == 1)
        if not all(np.isfinite(vector).all() for vector in vectors):
            raise schedule.diverged(self.agent.training_steps - 1, "by")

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
        self.check_finite()
        replay = self.agent._replay
        arrays = {
            name: np.asarray(leaf)
            for prefix in _TREES
            for name, leaf in self._leaves(prefix).items()
        }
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

    def start_from(self, read: Reader) -> None:
        super().start_from(read)
        self.agent._sync_weights()

    def _learn_in_other_units(self) -> None:
        """Its replay keeps the task's own, and each state and reward is rescaled on its way out."""
        agent, scaling = self.agent, self.scaling
        preprocess, sample = agent.preprocess_fn, agent._sample_from_replay_buffer

        def sample_rescaled() -> None:
            scaling.settle()
            sample()
            agent.replay_elements["reward"] /= scaling.values["scale"]

        agent.preprocess_fn = lambda states: preprocess(scaling.states(states))
        agent._sample_from_replay_buffer = sample_rescaled

    def _distribution(self, outputs: Any) -> Distribution:
        return self.scaling.up(self._reading.distribution(outputs))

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
            self.check_finite()

    def _fresh_outputs(self, states: Any) -> np.ndarray:
        self.agent._rng, rng = jax.random.split(self.agent._rng)
        inputs = self.scaling.states(np.asarray(states))
        return np.asarray(self._outputs(self.agent.online_params, inputs, rng))


def forget_compiled() -> None:
    """Dopamine's compiled updates are cached by each run's optimizer, and so would pile up."""
    for agent_class, *_ in BUNDLED.values():
        sys.modules[agent_class.__module__].train.clear_cache()


def _require_one_environment(count: int) -> None:
    if count != 1:
        raise ConfigError(
            f"Dopamine's own agents learn from one environment, not {count}. Leave "
            "ResumableRunner.num_envs at 1; ResumableRunner.num_eval_envs speeds up evaluation."
        )


def _build(name: str, request: Request) -> Baseline:
    _require_one_environment(request.num_envs)
    return Baseline(
        name, request.task, request.seed, request.check_memory, request.on_cpu, request.for_acting
    )


register_agent("jax_dqn", "DQN", functools.partial(_build, "jax_dqn"))
register_agent("jax_rainbow", "Rainbow", functools.partial(_build, "jax_rainbow"))
register_agent("jax_quantile", "QR-DQN", functools.partial(_build, "jax_quantile"))
register_agent("jax_implicit_quantile", "IQN", functools.partial(_build, "jax_implicit_quantile"))
