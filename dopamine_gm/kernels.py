"""Kernels k(x, y) = k(x - y) for `metrics.MMD`. One class serves particles and mixtures.

GM is Antonetti, Donâncio and Forbes (2025); MQ is Killingberg and Langseth (2023).

>>> float(Multiquadric(h=1.0)(tf.constant(0.75)))
-1.25
"""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.errors import ConfigError, check_flag, check_number
from dopamine_gm.maths import numerics, overrides

# GM sums exp(-d² / 2i) and MQ sums exp(-d² / i), for i = 1..10.
GM_BANDWIDTHS = tuple(math.sqrt(i) for i in range(1, 11))
MQ_BANDWIDTHS = tuple(math.sqrt(i / 2) for i in range(1, 11))
gin.constant("dopamine_gm.kernels.GM_BANDWIDTHS", GM_BANDWIDTHS)
gin.constant("dopamine_gm.kernels.MQ_BANDWIDTHS", MQ_BANDWIDTHS)
_ENERGY_NODES = 16


class Kernel(abc.ABC):
    """An even function of a difference. A subclass needs only `__call__`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        shortcuts = ("slope", "expectation", "multivariate_expectation")
        overrides.reset_shortcuts(cls, Kernel, ["__call__"], shortcuts)

    @abc.abstractmethod
    def __call__(self, d: tf.Tensor) -> tf.Tensor:
        """k(d), elementwise."""

    def slope(self, d: tf.Tensor) -> tf.Tensor:
        """k'(d), elementwise, and 0 at d = 0."""
        with tf.GradientTape() as tape:
            tape.watch(d)
            values = self(d)
        return tf.where(tf.equal(d, 0), tf.zeros_like(d), tape.gradient(values, d))

    def expectation(self, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        """E k(Z) for Z ~ N(mean, variance), elementwise. The variance may be 0.

        This default is Gauss-Legendre quadrature on each side of Z = 0, with the nodes crowded
        there, where kernels have their peak or kink. The relative error is about 1e-6 for
        stddevs up to 100 times the kernel's width.
        """
        return self._unless_point_mass(self._integrate, mean, variance)

    def multivariate_expectation(self, mean: tf.Tensor, covariance: tf.Tensor) -> tf.Tensor:
        """E k(|Z|) for Z ~ N(mean, covariance), from [..., D] and [..., D, D] to [...]."""
        raise ConfigError(
            f"The {type(self).__name__} kernel has no form for multivariate mixtures. "
            "Set MMD.kernel to @Energy(), @RBF() or @RBFMixture()."
        )

    def _unless_point_mass(
        self,
        formula: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
        mean: tf.Tensor,
        variance: tf.Tensor,
    ) -> tf.Tensor:
        """formula(mean, stddev), or k(mean) where that would divide by a stddev of 0."""
        point = variance < numerics.TINY_VARIANCE
        stddev = tf.sqrt(tf.where(point, tf.ones_like(variance), variance))
        return tf.where(point, self(mean), formula(mean, stddev))

    def _integrate(self, mean: tf.Tensor, stddev: tf.Tensor) -> tf.Tensor:
        nodes, weights = np.polynomial.legendre.leggauss(64)
        nodes = (nodes + 1) / 2
        reach = 8.0  # in stddevs
        mean, stddev = mean[..., None], stddev[..., None]
        kink = tf.stop_gradient(tf.clip_by_value(-mean / stddev, -reach, reach))
        total = 0.0
        for end in (-reach, reach):
            z = kink + (end - kink) * nodes**3
            lengths = tf.abs(end - kink) * (1.5 * weights * nodes**2)
            total += tf.reduce_sum(lengths * numerics.normal_pdf(z) * self(mean + stddev * z), -1)
        return total


@gin.configurable
@dataclasses.dataclass(eq=False)
class Energy(Kernel):
    """-|d|. Its MMD² is twice the squared Cramér distance (GM, Theorems 14 and 16)."""

    def __call__(self, d: tf.Tensor) -> tf.Tensor:
        return -tf.abs(d)

    def slope(self, d: tf.Tensor) -> tf.Tensor:
        return -tf.sign(d)

    def expectation(self, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        def folded_mean(mean: tf.Tensor, stddev: tf.Tensor) -> tf.Tensor:
            z = numerics.standardize(mean, stddev)
            return -mean * tf.math.erf(z / math.sqrt(2)) - 2 * stddev * numerics.normal_pdf(z)

        return self._unless_point_mass(folded_mean, mean, variance)

    def multivariate_expectation(self, mean: tf.Tensor, covariance: tf.Tensor) -> tf.Tensor:
        """By Gauss-Legendre quadrature, to a relative error of about 1e-4.

        For any s > 0, |z| = s / √π ∫ (1 - exp(-t |z|²)) / sin² θ dθ from 0 to π / 2, with
        t = tan² θ / s². Each exponential's mean is a Gaussian integral, and s² is taken as E |Z|².
        """
        nodes, weights = np.polynomial.legendre.leggauss(_ENERGY_NODES)
        angles = (nodes + 1) * math.pi / 4
        weights = weights * math.sqrt(math.pi) / 4 / np.sin(angles) ** 2
        square = tf.reduce_sum(tf.square(mean), -1) + tf.linalg.trace(covariance)
        square = tf.stop_gradient(tf.maximum(square, numerics.TINY_VARIANCE))
        rates = np.tan(angles) ** 2 / square[..., None]
        widened = 2 * rates[..., None, None] * covariance[..., None, :, :] + np.eye(mean.shape[-1])
        distances, log_roots = numerics.mahalanobis(mean[..., None, :], widened)
        return tf.sqrt(square) * tf.reduce_sum(
            weights * tf.math.expm1(-rates * distances - log_roots), -1
        )


@gin.configurable
@dataclasses.dataclass(eq=False)
class Unrectified(Kernel):
    """-|d|^beta (MQ, Section 2.2.4). At beta = 2 it compares means only."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        check_number("Unrectified.beta", self.beta, 0, 2, "(]")

    def __call__(self, d: tf.Tensor) -> tf.Tensor:
        # For beta < 1 the slope at 0 is infinite, so keep 0 away from the power.
        zero = tf.equal(d, 0)
        powers = tf.where(zero, tf.ones_like(d), tf.abs(d)) ** self.beta
        return -tf.where(zero, tf.zeros_like(d), powers)


class _GaussianSum(Kernel):
    """Σ_b exp(-d² / 2b²), with the closed form of GM's Theorem 14."""

    bandwidths: Sequence[float]

    def __call__(self, d: tf.Tensor) -> tf.Tensor:
        return sum(tf.exp(tf.square(d) * (-0.5 / b**2)) for b in self.bandwidths)

    def slope(self, d: tf.Tensor) -> tf.Tensor:
        return d * sum(tf.exp(tf.square(d) * (-0.5 / b**2)) * -(b**-2) for b in self.bandwidths)

    def expectation(self, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        bandwidths = tf.constant(self.bandwidths, mean.dtype)
        inverse = tf.math.rsqrt(variance[..., None] + tf.square(bandwidths))
        terms = bandwidths * inverse * tf.exp(-0.5 * tf.square(mean[..., None] * inverse))
        return tf.reduce_sum(terms, -1)

    def multivariate_expectation(self, mean: tf.Tensor, covariance: tf.Tensor) -> tf.Tensor:
        dimension = mean.shape[-1]
        squares = np.square(self.bandwidths, dtype=float)
        widened = covariance[..., None, :, :] + squares[:, None, None] * np.eye(dimension)
        densities = numerics.multivariate_normal_pdf(mean[..., None, :], widened)
        return tf.reduce_sum(densities * (2 * math.pi * squares) ** (dimension / 2), -1)


@gin.configurable
@dataclasses.dataclass(eq=False)
class RBF(_GaussianSum):
    """exp(-d² / (2 bandwidth²))."""

    bandwidth: float = 1.0

    def __post_init__(self) -> None:
        check_number("RBF.bandwidth", self.bandwidth)
        self.bandwidths = (self.bandwidth,)


@gin.configurable
@dataclasses.dataclass(eq=False)
class RBFMixture(_GaussianSum):
    """The sum of one RBF kernel for each bandwidth."""

    bandwidths: Sequence[float] = GM_BANDWIDTHS

    def __post_init__(self) -> None:
        if np.ndim(self.bandwidths) != 1 or len(self.bandwidths) == 0:
            raise ConfigError(
                f"RBFMixture.bandwidths must be a list such as [1, 2], not {self.bandwidths!r}."
            )
        for bandwidth in self.bandwidths:
            check_number("Each of RBFMixture.bandwidths", bandwidth)
        self.bandwidths = tuple(map(float, self.bandwidths))


@gin.configurable
@dataclasses.dataclass(eq=False)
class Laplacian(Kernel):
    """exp(-rate |d|)."""

    rate: float = 1.0

    def __post_init__(self) -> None:
        check_number("Laplacian.rate", self.rate)

    def __call__(self, d: tf.Tensor) -> tf.Tensor:
        return tf.exp(-self.rate * tf.abs(d))

    def expectation(self, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        def both_sides(mean: tf.Tensor, stddev: tf.Tensor) -> tf.Tensor:
            x, y = self.rate * mean, self.rate * stddev
            return self._one_side(x, y) + self._one_side(-x, y)

        return self._unless_point_mass(both_sides, mean, variance)

    @staticmethod
    def _one_side(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """exp(y²/2 - x) Φ(x/y - y) (GM, Theorem 14), through erfcx where that would overflow."""
        t = (y - x / y) / math.sqrt(2)
        tail = t >= 0
        zeros = tf.zeros_like(t)
        density = tf.exp(-0.5 * tf.square(numerics.standardize(x, y)))
        scaled = density * numerics.erfcx(tf.where(tail, t, zeros))
        direct = tf.exp(tf.where(tail, zeros, tf.square(y) / 2 - x)) * tf.math.erfc(t)
        return tf.where(tail, scaled, direct) / 2


@gin.configurable
@dataclasses.dataclass(eq=False)
class Multiquadric(Kernel):
    """-sqrt(1 + h² d²) (MQ, equation 15), divided by h if `scaled`."""

    h: float = 1.0
    scaled: bool = False

    def __post_init__(self) -> None:
        check_number("Multiquadric.h", self.h)
        check_flag("Multiquadric.scaled", self.scaled)
        self._factor = -1 / self.h if self.scaled else -1.0

    def __call__(self, d: tf.Tensor) -> tf.Tensor:
        return self._factor * tf.sqrt(1 + tf.square(self.h * d))

    def slope(self, d: tf.Tensor) -> tf.Tensor:
        return (self._factor * self.h**2) * d * tf.math.rsqrt(1 + tf.square(self.h * d))

    def expectation(self, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        """Writes the kernel as a blend of RBF kernels, each of which has a closed form.

        With b = 1 + 2 t h² σ²,

            E sqrt(1 + h² Z²) = 1 + ∫ exp(-t) t^(-3/2) [1 - exp(-t h² μ² / b) / √b] dt / (2 √π).

        The trapezoid rule in log t has fixed, positive weights, so the sum is itself a valid
        kernel. Its relative error is below 1e-7 while h |μ| and h σ are below 1e6.
        """
        step, lowest = 0.55, -40.0
        t = np.exp(np.arange(lowest, 3.6, step))
        weights = step * np.exp(-t) / np.sqrt(4 * math.pi * t)
        # Below the lowest node the bracket is t h² E Z², and the nodes left sum geometrically.
        tail = step * math.exp(lowest / 2) / math.expm1(step / 2) / math.sqrt(4 * math.pi)

        square, variance = tf.square(self.h * mean), self.h**2 * variance
        widening = variance[..., None] * (2 * t)
        exponent = square[..., None] * t / (1 + widening) + tf.math.log1p(widening) / 2
        integral = tail * (square + variance) - tf.reduce_sum(
            tf.math.expm1(-exponent) * weights, -1
        )
        return self._factor * (1 + integral)
