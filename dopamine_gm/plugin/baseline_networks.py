"""Networks for the bundled agents on our `Torso`, for the tasks where Dopamine has none."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from dopamine.discrete_domains import atari_lib
from flax import linen as nn

# As in Dopamine's own QR-DQN and IQN networks.
_INITIALIZER = nn.initializers.variance_scaling(1 / math.sqrt(3), "fan_in", "uniform")


class _OnTorso(nn.Module):
    num_actions: int
    convolutions: tuple[tuple[int, int, int], ...]
    hidden_units: tuple[int, ...]
    input_scale: float
    channels_first: bool | None = dataclasses.field(default=None, kw_only=True)

    def features(self, state: jax.Array) -> jax.Array:
        x = state.astype(jnp.float32) / self.input_scale
        if self.channels_first:
            x = jnp.moveaxis(x, 0, 2)
        if self.convolutions:
            x = x.reshape(*x.shape[:2], -1)
        for filters, size, stride in self.convolutions:
            x = nn.relu(nn.Conv(filters, (size, size), stride, kernel_init=_INITIALIZER)(x))
        return x.reshape(-1)

    def dense(self, x: jax.Array, widths: tuple[int, ...]) -> jax.Array:
        for units in widths:
            x = nn.relu(nn.Dense(units, kernel_init=_INITIALIZER)(x))
        return x


class QuantileNetwork(_OnTorso):
    num_atoms: int

    @nn.compact
    def __call__(self, x: jax.Array) -> atari_lib.RainbowNetworkType:
        x = self.dense(self.features(x), self.hidden_units)
        x = nn.Dense(self.num_actions * self.num_atoms, kernel_init=_INITIALIZER)(x)
        quantiles = x.reshape(self.num_actions, self.num_atoms)
        return atari_lib.RainbowNetworkType(quantiles.mean(1), quantiles, nn.softmax(quantiles))


class ImplicitQuantileNetwork(_OnTorso):
    """The levels' cosine embedding joins before the last hidden layer (Dabney et al. 2018)."""

    quantile_embedding_dim: int

    @nn.compact
    def __call__(
        self, x: jax.Array, num_quantiles: int, rng: jax.Array
    ) -> atari_lib.ImplicitQuantileNetworkType:
        x = self.dense(self.features(x), self.hidden_units[:-1])
        levels = jax.random.uniform(rng, (num_quantiles, 1))
        cosines = jnp.cos(jnp.pi * levels * jnp.arange(1, self.quantile_embedding_dim + 1))
        x = self.dense(x * self.dense(cosines, x.shape), self.hidden_units[-1:])
        values = nn.Dense(self.num_actions, kernel_init=_INITIALIZER)(x)
        return atari_lib.ImplicitQuantileNetworkType(values, levels)
