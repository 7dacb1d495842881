"""How each bundled agent's network is called, and how its outputs make a distribution."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import tensorflow as tf

from dopamine_gm.distributions import Categorical, Distribution, Particles


class Reading:
    """This one is QR-DQN's, whose quantiles come as particles."""

    sizes: tuple[str, ...] = ("num_atoms",)  # the agent's arguments that its network takes too

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    @property
    def facts(self) -> dict[str, Any]:
        """The fields of `AgentInfo` that depend on the kind of agent."""
        return {"head_size": self._settings["num_atoms"]}

    def arguments(self, rng: jax.Array) -> tuple[Any, ...]:
        """What its network takes after a state."""
        return ()

    def outputs(self, result: Any) -> jax.Array:
        """From what its network gives for one state, to shape [actions, head size]."""
        return result.logits

    def distribution(self, outputs: Any) -> Distribution:
        return Particles(outputs)

    def compiled(self, network: Any, preprocess: Callable) -> Callable:
        """From weights, a batch of states and a key, to outputs [B, actions, head size]."""

        def of_one(weights: Any, state: jax.Array, rng: jax.Array) -> jax.Array:
            return self.outputs(network.apply(weights, preprocess(state), *self.arguments(rng)))

        return jax.jit(jax.vmap(of_one, (None, 0, None)))


class ImplicitQuantiles(Reading):
    sizes = ("quantile_embedding_dim",)

    @property
    def facts(self) -> dict[str, Any]:
        return {"head_size": self._settings["num_quantile_samples"], "samples_returns": True}

    def arguments(self, rng: jax.Array) -> tuple[Any, ...]:
        return self._settings["num_quantile_samples"], rng

    def outputs(self, result: Any) -> jax.Array:
        return result.quantile_values.T


class Atoms(Reading):
    @property
    def ends(self) -> tuple[float, float]:
        """Dopamine alone would take a `vmin` of 0 for None, and so for -vmax."""
        low, high = self._settings["vmin"], float(self._settings["vmax"])
        return -high if low is None else float(low), high

    @property
    def support(self) -> jax.Array:
        return jnp.linspace(*self.ends, self._settings["num_atoms"])

    @property
    def facts(self) -> dict[str, Any]:
        return super().facts | {
            "title": "C51" if self._settings["replay_scheme"] == "uniform" else None,
            "support": self.ends,
            "support_settings": "JaxRainbowAgent.vmin and vmax",
        }

    def arguments(self, rng: jax.Array) -> tuple[Any, ...]:
        return (self.support,)

    def outputs(self, result: Any) -> jax.Array:
        return result.probabilities

    def distribution(self, outputs: Any) -> Distribution:
        return Categorical.on_grid(tf.convert_to_tensor(outputs), *self.ends)


class Means(Reading):
    sizes = ()

    @property
    def facts(self) -> dict[str, Any]:
        caveat = "DQN learns only the mean of a return, so each distribution is one point."
        return {"head_size": 1, "caveat": caveat}

    def outputs(self, result: Any) -> jax.Array:
        return jnp.expand_dims(result.q_values, -1)

    def distribution(self, outputs: Any) -> Distribution:
        return Categorical(tf.ones_like(outputs), outputs)
