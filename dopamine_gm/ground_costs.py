"""Costs between the components of two mixtures, for `metrics.MixtureWasserstein`.

A ground cost is any differentiable `cost(p, q)` that gives shape [..., K, L] for mixtures of K
and L components: the D² of GM's MW_{D,L} (Section 5).
"""

import dataclasses

import gin
import tensorflow as tf

from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture
from dopamine_gm.maths import numerics

AnyMixture = GaussianMixture | MultivariateGaussianMixture


@gin.configurable
@dataclasses.dataclass(eq=False)
class WassersteinCost:
    """W₂² between Gaussians: (μ₁ - μ₂)² + (σ₁ - σ₂)² (GM, equation 3), or Section 7's form."""

    def __call__(self, p: AnyMixture, q: AnyMixture) -> tf.Tensor:
        if isinstance(p, GaussianMixture) and isinstance(q, GaussianMixture):
            return _squared_gaps(p.means, q.means, 0) + _squared_gaps(p.stddevs, q.stddevs, 0)
        first, second = _covariances(p)[..., :, None, :, :], _covariances(q)[..., None, :, :, :]
        traces = tf.linalg.trace(first) + tf.linalg.trace(second)
        return _squared_gaps(p.means, q.means, 1) + traces - 2 * _fidelity(first, second)


@gin.configurable
@dataclasses.dataclass(eq=False)
class FrobeniusCost:
    """GM's F² = |μ₁ - μ₂|² + Tr (Σ₁ - Σ₂)² (Section 7). In one dimension Σ is σ²."""

    def __call__(self, p: AnyMixture, q: AnyMixture) -> tf.Tensor:
        mean_rank = p.EVENT_RANKS["means"] - 1
        return _squared_gaps(p.means, q.means, mean_rank) + _squared_gaps(
            _covariances(p), _covariances(q), 2
        )


def _covariances(p: AnyMixture) -> tf.Tensor:
    if isinstance(p, GaussianMixture):
        return tf.square(p.stddevs)[..., None, None]
    return p.covariances


def _squared_gaps(a: tf.Tensor, b: tf.Tensor, rank: int) -> tf.Tensor:
    """Squared distances [..., K, L] between components' parameters of `rank` trailing axes."""
    gaps = tf.expand_dims(a, -1 - rank) - tf.expand_dims(b, -2 - rank)
    return tf.reduce_sum(tf.square(gaps), list(range(-rank, 0)))


def _fidelity(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Tr (A^½ B A^½)^½ = min over T of (Tr TA + Tr T⁻¹B) / 2.

    The gradient is taken at the minimising T, held fixed. Going through the eigenvectors
    instead gives NaN wherever two eigenvalues are equal.
    """
    of_a = tf.linalg.eigh(tf.stop_gradient(a))
    root, inverse_root = _power(of_a, 0.5), _power(of_a, -0.5)
    of_product = tf.linalg.eigh(root @ tf.stop_gradient(b) @ root)
    forward = inverse_root @ _power(of_product, 0.5) @ inverse_root
    backward = root @ _power(of_product, -0.5) @ root
    stand_in = tf.reduce_sum(forward * a + backward * b, [-2, -1]) / 2
    value = tf.reduce_sum(numerics.safe_sqrt(of_product[0]), -1)
    return numerics.with_gradient_of(stand_in, value)


def _power(decomposition: tuple[tf.Tensor, tf.Tensor], exponent: float) -> tf.Tensor:
    """A symmetric matrix's power, with eigenvalues lost in rounding raised to a floor."""
    eigenvalues, axes = decomposition
    floor = 1e-16 * tf.reduce_max(eigenvalues, -1, keepdims=True) + numerics.TINY_VARIANCE
    powers = tf.maximum(eigenvalues, floor) ** exponent
    return tf.matmul(axes * powers[..., None, :], axes, transpose_b=True)
