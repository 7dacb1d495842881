"""Heads: how a network's raw outputs for one action, shape [..., size], become a distribution."""

import abc
import dataclasses

import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import (
    Distribution,
    GaussianMixture,
    MultivariateGaussianMixture,
    Particles,
)


class Head(abc.ABC):
    @abc.abstractmethod
    def initial_bias(self) -> np.ndarray:
        """The last layer's first bias, shape [size]."""

    @abc.abstractmethod
    def __call__(self, outputs: tf.Tensor) -> Distribution: ...

    @property
    def size(self) -> int:
        return len(self.initial_bias())


@dataclasses.dataclass
class ParticleHead(Head):
    num_particles: int

    def initial_bias(self) -> np.ndarray:
        return np.zeros(self.num_particles)

    def __call__(self, outputs: tf.Tensor) -> Particles:
        return Particles(outputs)


@dataclasses.dataclass
class MixtureHead(Head):
    """K logits, K means and K stddevs, which pass through softplus and sit above a floor."""

    num_components: int
    min_stddev: float

    def initial_bias(self) -> np.ndarray:
        zeros = np.zeros(self.num_components)
        return np.concatenate([zeros, _spread(self.num_components), zeros])

    def __call__(self, outputs: tf.Tensor) -> GaussianMixture:
        logits, means, scales = tf.split(outputs, 3, -1)
        return GaussianMixture(
            tf.nn.softmax(logits), means, tf.nn.softplus(scales) + self.min_stddev
        )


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
        covariances = tf.matmul(factors, factors, transpose_b=True) + self.min_stddev**2 * tf.eye(d)
        return MultivariateGaussianMixture(tf.nn.softmax(logits), means, covariances)


def _spread(count: int) -> np.ndarray:
    """Means that start apart, around 0: equal components get equal gradients and stay equal."""
    return (2 * np.arange(count) + 1) / count - 1
