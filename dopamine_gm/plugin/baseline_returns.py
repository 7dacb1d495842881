"""How each bundled agent's network gives a return distribution."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import tensorflow as tf

from dopamine_gm.distributions import Categorical, Distribution, Particles


class Reading(abc.ABC):
    """JAX runs the network, and TensorFlow makes a distribution of its outputs."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._apply = agent.network_def.apply

    @abc.abstractmethod
    def outputs(self, parameters: Any, state: jax.Array, rng: jax.Array) -> jax.Array:
        """For one state, shape [actions, head size]."""

    @abc.abstractmethod
    def facts(self) -> dict[str, Any]:
        """The fields of `AgentInfo` that depend on the kind of agent."""

    def distribution(self, outputs: Any) -> Distribution:
        return Particles(outputs)


class Quantiles(Reading):
    def outputs(self, parameters: Any, state: jax.Array, rng: jax.Array) -> jax.Array:
        return self._apply(parameters, state).logits

    def facts(self) -> dict[str, Any]:
        return {"head_size": self._agent._num_atoms}


class ImplicitQuantiles(Reading):
    def outputs(self, parameters: Any, state: jax.Array, rng: jax.Array) -> jax.Array:
        count = self._agent.num_quantile_samples
        return self._apply(parameters, state, count, rng).quantile_values.T

    def facts(self) -> dict[str, Any]:
        return {"head_size": self._agent.num_quantile_samples, "samples_returns": True}


class Atoms(Reading):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self._support = float(agent._support[0]), float(agent._support[-1])

    def outputs(self, parameters: Any, state: jax.Array, rng: jax.Array) -> jax.Array:
        return self._apply(parameters, state, self._agent._support).probabilities

    def distribution(self, outputs: Any) -> Distribution:
        return Categorical.on_grid(tf.convert_to_tensor(outputs), *self._support)

    def facts(self) -> dict[str, Any]:
        return {
            "head_size": self._agent._num_atoms,
            "title": "C51" if self._agent._replay_scheme == "uniform" else None,
            "support": self._support,
            "support_settings": "JaxRainbowAgent.vmin and vmax",
        }


class Means(Reading):
    def outputs(self, parameters: Any, state: jax.Array, rng: jax.Array) -> jax.Array:
        return jnp.expand_dims(self._apply(parameters, state).q_values, -1)

    def distribution(self, outputs: Any) -> Distribution:
        return Categorical(tf.ones_like(outputs), outputs)

    def facts(self) -> dict[str, Any]:
        return {
            "head_size": 1,
            "caveat": "DQN learns only the mean of a return, so each distribution is one point.",
        }
