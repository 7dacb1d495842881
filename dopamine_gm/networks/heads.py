"""Heads: how a network's raw outputs for one action, shape [..., size], become a distribution."""

import abc
import dataclasses
import math
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import (
    Categorical,
    Distribution,
    GaussianMixture,
    MultivariateGaussianMixture,
    Particles,
)
from dopamine_gm.errors import check_integer, check_number

# The losses are quadratic in this.
MAX_ATOMS = 2048
NEARLY_LINEAR = 4.0  # A wide head is nearly linear in outputs up to this size.
_MOST_GROWTH = 16.0  # the logarithm of how much wider it can get


class Head(abc.ABC):
    @abc.abstractmethod
    def initial_bias(self) -> np.ndarray:
        """The last layer's first bias, shape [size]."""

    @abc.abstractmethod
    def __call__(self, outputs: tf.Tensor) -> Distribution: ...

    @property
    def size(self) -> int:
        return len(self.initial_bias())

    @property
    def support(self) -> tuple[float, float] | None:
        """The least and the greatest return that it can give, if there are any."""
        return None

    def project(self, target: Any) -> Distribution:
        """The form of a target that it is trained towards."""
        return target


@dataclasses.dataclass
class ParticleHead(Head):
    num_particles: int

    def initial_bias(self) -> np.ndarray:
        return np.zeros(self.num_particles)

    def __call__(self, outputs: tf.Tensor) -> Particles:
        return Particles(outputs)


@gin.configurable
@dataclasses.dataclass
class CategoricalHead(Head):
    """C51's: the logits of `num_atoms` fixed returns, evenly spaced from `vmin` to `vmax`."""

    num_atoms: int = 51
    vmin: float = -10.0
    vmax: float = 10.0

    def __post_init__(self) -> None:
        check_integer("CategoricalHead.num_atoms", self.num_atoms, 2, MAX_ATOMS)
        check_number("CategoricalHead.vmin", self.vmin, -math.inf)
        check_number("CategoricalHead.vmax", self.vmax, self.vmin)

    def initial_bias(self) -> np.ndarray:
        return np.zeros(self.num_atoms)

    def __call__(self, outputs: tf.Tensor) -> Categorical:
        return Categorical.on_grid(tf.nn.softmax(outputs), self.vmin, self.vmax)

    @property
    def support(self) -> tuple[float, float]:
        return self.vmin, self.vmax

    def project(self, target: Categorical) -> Categorical:
        return target.project(self.vmin, self.vmax, self.num_atoms)


@dataclasses.dataclass
class MixtureHead(Head):
    """K logits, K means and K stddevs, which pass through softplus and sit above a floor.

    If it is `wide`, means and stddevs also pass through a sinh. Both can then reach an outcome
    that is thousands of times the usual size.
    """

    num_components: int
    min_stddev: float
    wide: bool = False

    def initial_bias(self) -> np.ndarray:
        zeros = np.zeros(self.num_components)
        return np.concatenate([zeros, _spread(self.num_components), zeros])

    def __call__(self, outputs: tf.Tensor) -> GaussianMixture:
        logits, means, scales = tf.split(outputs, 3, -1)
        stddevs = tf.nn.softplus(scales)
        if self.wide:
            means, stddevs = _widened(means), _widened(stddevs)
        return GaussianMixture(tf.nn.softmax(logits), means, stddevs + self.min_stddev)


@dataclasses.dataclass
class MultivariateHead(Head):
    """K logits, K mean vectors and the lower triangles of K factors L; Σ = L Lᵀ + floor² I."""

    num_components: int
    num_objectives: int
    min_stddev: float

    def initial_bias(self) -> np.ndarray:
        k, d = self.num_components, self.num_objectives
        return np.concatenate(
            [np.zeros(k), np.repeat(_spread(k), d), np.zeros(k * d * (d + 1) // 2)]
        )

    def __call__(self, outputs: tf.Tensor) -> MultivariateGaussianMixture:
        k, d = self.num_components, self.num_objectives
        logits, means, triangles = tf.split(outputs, [k, k * d, -1], -1)
        by_component = [*tf.unstack(tf.shape(outputs))[:-1], k]
        means = tf.reshape(means, [*by_component, d])
        triangles = tf.reshape(triangles, [*by_component, d * (d + 1) // 2])

        rows, columns = np.tril_indices(d)
        placement = np.zeros((len(rows), d, d), np.float32)
        placement[np.arange(len(rows)), rows, columns] = 1
        entries = tf.where(rows == columns, tf.nn.softplus(triangles), triangles)
        factors = tf.reduce_sum(entries[..., None, None] * placement, -3)
        floor = self.min_stddev**2 * tf.eye(d, dtype=outputs.dtype)
        covariances = tf.matmul(factors, factors, transpose_b=True) + floor
        return MultivariateGaussianMixture(tf.nn.softmax(logits), means, covariances)


def _widened(x: tf.Tensor) -> tf.Tensor:
    """A sinh with a slope of 1 at 0, from the exponential, which every converter of exports has."""
    growth = tf.exp(tf.clip_by_value(x / NEARLY_LINEAR, -_MOST_GROWTH, _MOST_GROWTH))
    return NEARLY_LINEAR * (growth - 1 / growth) / 2


def _spread(count: int) -> np.ndarray:
    """Means that start apart, around 0: equal components get equal gradients and stay equal."""
    return (2 * np.arange(count) + 1) / count - 1
