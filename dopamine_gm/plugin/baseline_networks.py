"""Networks for the bundled agents on our `Torso`, for the tasks where Dopamine has none."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from dopamine.discrete_domains import atari_lib
from flax import linen as nn


class _OnTorso(nn.Module):
    num_actions: int
    convolutions: tuple[tuple[int, int, int], ...]
    hidden_units: tuple[int, ...]
    input_scale: float
    channels_first: bool | None = dataclasses.field(default=None, kw_only=True)
    padding: str = dataclasses.field(default="same", kw_only=True)
    layer_norm: bool = dataclasses.field(default=False, kw_only=True)
    dueling: bool = dataclasses.field(default=False, kw_only=True)

    def initializer(self) -> nn.initializers.Initializer:
        """As in Dopamine's own network for the agent."""
        return nn.initializers.variance_scaling(1 / math.sqrt(3), "fan_in", "uniform")

    def features(self, state: jax.Array) -> jax.Array:
        x = state.astype(jnp.float32) / self.input_scale
        if self.channels_first:
            x = jnp.moveaxis(x, 0, 2)
        if self.convolutions:
            x = x.reshape(*x.shape[:2], -1)
        padding, drawn = self.padding.upper(), self.initializer()
        for filters, size, stride in self.convolutions:
            x = nn.relu(nn.Conv(filters, (size, size), stride, padding, kernel_init=drawn)(x))
        return x.reshape(-1)

    def dense(self, x: jax.Array, units: int) -> jax.Array:
        return nn.Dense(units, kernel_init=self.initializer())(x)

    def hidden(self, x: jax.Array, widths: tuple[int, ...]) -> jax.Array:
        for units in widths:
            x = self.dense(x, units)
            x = nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)
        return x

    def head(self, x: jax.Array, size: int) -> jax.Array:
        """From features [..., F] to outputs [..., actions, size]."""
        outputs = self.dense(x, self.num_actions * size).reshape(*x.shape[:-1], -1, size)
        if self.dueling:
            outputs += self.dense(x, size)[..., None, :] - outputs.mean(-2, keepdims=True)
        return outputs

    def outputs(self, state: jax.Array, size: int) -> jax.Array:
        return self.head(self.hidden(self.features(state), self.hidden_units), size)


class DQNNetwork(_OnTorso):
    def initializer(self) -> nn.initializers.Initializer:
        return nn.initializers.xavier_uniform()

    @nn.compact
    def __call__(self, x: jax.Array) -> atari_lib.DQNNetworkType:
        return atari_lib.DQNNetworkType(self.outputs(x, 1)[:, 0])


class CategoricalNetwork(_OnTorso):
    num_atoms: int

    @nn.compact
    def __call__(self, x: jax.Array, support: jax.Array) -> atari_lib.RainbowNetworkType:
        logits = self.outputs(x, self.num_atoms)
        probabilities = nn.softmax(logits)
        return atari_lib.RainbowNetworkType((support * probabilities).sum(1), logits, probabilities)


class QuantileNetwork(_OnTorso):
    num_atoms: int

    @nn.compact
    def __call__(self, x: jax.Array) -> atari_lib.RainbowNetworkType:
        quantiles = self.outputs(x, self.num_atoms)
        return atari_lib.RainbowNetworkType(quantiles.mean(1), quantiles, nn.softmax(quantiles))


class ImplicitQuantileNetwork(_OnTorso):
    """The levels' cosine embedding joins before the last hidden layer (Dabney et al. 2018)."""

    quantile_embedding_dim: int

    @nn.compact
    def __call__(
        self, x: jax.Array, num_quantiles: int, rng: jax.Array
    ) -> atari_lib.ImplicitQuantileNetworkType:
        x = self.hidden(self.features(x), self.hidden_units[:-1])
        levels = jax.random.uniform(rng, (num_quantiles, 1))
        cosines = jnp.cos(jnp.pi * levels * jnp.arange(1, self.quantile_embedding_dim + 1))
        x = self.hidden(x * nn.relu(self.dense(cosines, len(x))), self.hidden_units[-1:])
        return atari_lib.ImplicitQuantileNetworkType(self.head(x, 1)[..., 0], levels)
