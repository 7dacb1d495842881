"""Distances between return distributions. Each gives the squared form, with shape [...].

Batch shapes broadcast. A distance is a small difference of large terms, so it is worked out in
float64 and returned in the inputs' dtype.

>>> from dopamine_gm.distributions import GaussianMixture
>>> p = GaussianMixture([1.0], [0.0], [1.0])
>>> q = GaussianMixture([1.0], [1.0], [2.0])
>>> float(MixtureWasserstein()(p, q))
2.0
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from dopamine_gm import kernels
from dopamine_gm.distributions import (
    Categorical,
    Distribution,
    Mixture,
    MultivariateGaussianMixture,
    Particles,
)
from dopamine_gm.errors import ConfigError, check_choice, check_flag, check_instance, check_number
from dopamine_gm.ground_costs import WassersteinCost
from dopamine_gm.maths import numerics, overrides, transport


class Metric(abc.ABC):
    """A subclass needs only `distance`."""

    # The representations that the metric has a meaning for.
    representations: tuple[type[Distribution], ...] = (Distribution,)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        overrides.reset_shortcuts(cls, Metric, ["__call__", "distance"], ["surrogate"])

    @property
    def compilable(self) -> bool:
        """Whether XLA can compile it: false for a metric that calls back into Python."""
        return True

    @abc.abstractmethod
    def distance(self, p: Any, q: Any) -> tf.Tensor:
        """The squared distance between checked float64 distributions."""

    def __call__(self, p: Distribution, q: Distribution) -> tf.Tensor:
        self.check(p, q)
        distance = self.distance(p.cast(tf.float64), q.cast(tf.float64))
        return tf.cast(distance, p.dtype if p.dtype == q.dtype else tf.float64)

    def surrogate(self, prediction: Distribution, target: Distribution) -> tf.Tensor:
        """What training differentiates: the same gradient in `prediction`, at less cost.

        Its value need not be the distance, and `target` is taken as constant.
        """
        return self(prediction, target)

    def check(self, p: Distribution, q: Distribution) -> None:
        for given in (p, q):
            if not isinstance(given, self.representations):
                takes = " or ".join(kind.__name__ for kind in self.representations)
                raise ConfigError(
                    f"The metric {type(self).__name__} has no meaning for {type(given).__name__}. "
                    f"It takes a {takes} distribution; MMD and Cramer take any."
                )
        sizes = [getattr(given, "dimension", "scalar") for given in (p, q)]
        if sizes[0] != sizes[1]:
            raise ConfigError(f"The distributions differ in dimension: {sizes[0]} and {sizes[1]}.")
        try:
            tf.broadcast_static_shape(p.batch_shape, q.batch_shape)
        except ValueError:
            raise ConfigError(
                f"The batch shapes {p.batch_shape} and {q.batch_shape} do not match."
            ) from None


class _InnerProductMetric(Metric):
    """<p, p> + <q, q> - 2 <p, q>."""

    @abc.abstractmethod
    def _component_products(self, p: Any, q: Any) -> tf.Tensor:
        """The inner product of every pair of components, shape [..., K, L]."""

    def _product(self, p: Any, q: Any) -> tf.Tensor:
        weights = p.weights[..., :, None] * q.weights[..., None, :]
        return tf.reduce_sum(weights * self._component_products(p, q), [-2, -1])

    def distance(self, p: Any, q: Any) -> tf.Tensor:
        return _not_negative(self._product(p, p) + self._product(q, q) - 2 * self._product(p, q))

    def surrogate(self, prediction: Distribution, target: Distribution) -> tf.Tensor:
        self.check(prediction, target)
        return self._product(prediction, prediction) - 2 * self._product(prediction, target)


@gin.configurable
@dataclasses.dataclass(eq=False)
class MMD(_InnerProductMetric):
    """MMD² = E k(X, X') + E k(Y, Y') - 2 E k(X, Y) (GM, Definition 10; MQ, equation 12).

    It compares mixtures, particles and atoms, in any pairing. `unbiased`, for particles only,
    leaves out each particle's pairing with itself (Gretton et al. 2012, Lemma 6); that estimate
    can be negative. Against atoms with weights, only the particles are treated so.
    """

    kernel: kernels.Kernel = dataclasses.field(default_factory=kernels.Energy)
    unbiased: bool = False

    def __post_init__(self) -> None:
        check_instance("MMD.kernel", self.kernel, kernels.Kernel, "Multiquadric")
        check_flag("MMD.unbiased", self.unbiased)

    def check(self, p: Distribution, q: Distribution) -> None:
        super().check(p, q)
        sides = [p] if isinstance(q, Categorical) else [p, q]
        if self.unbiased and not all(
            isinstance(x, Particles) and x.values.shape[-1] > 1 for x in sides
        ):
            raise ConfigError(
                "MMD.unbiased needs at least 2 particles on each side. On mixtures MMD is exact; "
                "set MMD.unbiased = False."
            )

    def distance(self, p: Any, q: Any) -> tf.Tensor:
        if not self.unbiased:
            return super().distance(p, q)
        of_q = self._distinct_pairs(q) if isinstance(q, Particles) else self._product(q, q)
        return self._distinct_pairs(p) + of_q - 2 * self._product(p, q)

    def surrogate(self, prediction: Distribution, target: Distribution) -> tf.Tensor:
        if not (isinstance(prediction, Particles) and isinstance(target, Particles | Categorical)):
            return super().surrogate(prediction, target)
        self.check(prediction, target)
        # ∂/∂x_i = 2 Σ_j k'(x_i - x_j) / N² - 2 Σ_j k'(x_i - y_j) / NM needs no kernel values.
        x, y = tf.stop_gradient(prediction.values), tf.stop_gradient(target.values)
        n, m = x.shape[-1], y.shape[-1]
        own, cross = (self.kernel.slope(x[..., None, :] - other[..., :, None]) for other in (x, y))
        is_weighted = isinstance(target, Categorical)
        chances = (
            tf.stop_gradient(target.parameters["weights"])[..., None] if is_weighted else 1 / m
        )
        own, cross = own * (1 / (n - self.unbiased)), cross * chances
        gradient = 2 / n * (_sum_rows(own - cross) if n == m else _sum_rows(own) - _sum_rows(cross))
        return tf.reduce_sum(gradient * prediction.values, -1)

    def _product(self, p: Any, q: Any) -> tf.Tensor:
        if isinstance(p, Particles) and isinstance(q, Particles):
            return tf.reduce_mean(self.kernel(_gaps(p.values, q.values)), [-2, -1])
        if all(isinstance(x, Particles | Categorical) for x in (p, q)):
            return super()._product(
                *(x.as_atoms() if isinstance(x, Particles) else x for x in (p, q))
            )
        if isinstance(p, MultivariateGaussianMixture):
            return super()._product(p, q)
        return super()._product(p.as_mixture(), q.as_mixture())

    def _component_products(self, p: Any, q: Any) -> tf.Tensor:
        if isinstance(p, MultivariateGaussianMixture):
            gaps, first, second = _multivariate_pairs(p, q)
            return self.kernel.multivariate_expectation(gaps, first + second)
        if isinstance(p, Categorical):
            return self.kernel(_gaps(p.values, q.values))
        variances = tf.square(p.stddevs)[..., :, None] + tf.square(q.stddevs)[..., None, :]
        return self.kernel.expectation(_gaps(p.means, q.means), variances)

    def _distinct_pairs(self, x: Particles) -> tf.Tensor:
        n = x.values.shape[-1]
        return (n * self._product(x, x) - self.kernel(tf.zeros((), x.dtype))) / (n - 1)


@gin.configurable
@dataclasses.dataclass(eq=False)
class Cramer(Metric):
    """∫ (F_p - F_q)², which is half the energy MMD² (GM, Theorem 16)."""

    def __post_init__(self) -> None:
        self._energy = MMD(kernels.Energy(), unbiased=False)

    def distance(self, p: Distribution, q: Distribution) -> tf.Tensor:
        return self._energy.distance(p, q) / 2

    def surrogate(self, prediction: Distribution, target: Distribution) -> tf.Tensor:
        return self._energy.surrogate(prediction, target) / 2


@gin.configurable
@dataclasses.dataclass(eq=False)
class JensenTsallis(_InnerProductMetric):
    """∫ |z|^weight_power (p(z) - q(z))² dz, for a power of 0 or 2 (GM, Definition 2).

    A point mass, such as a terminal target, has no density, so stddevs count as at least
    `min_stddev`.
    """

    weight_power: int = 0
    min_stddev: float = 1e-4

    representations = (Mixture,)

    def __post_init__(self) -> None:
        if self.weight_power not in (0, 2):
            raise ConfigError(
                f"JensenTsallis.weight_power must be 0 or 2, not {self.weight_power!r}."
            )
        check_number("JensenTsallis.min_stddev", self.min_stddev)

    def _component_products(self, p: Any, q: Any) -> tf.Tensor:
        """N(μ₁; μ₂, σ₁² + σ₂²) E w(G), where G's density is the normalised product of both."""
        if isinstance(p, MultivariateGaussianMixture):
            return self._multivariate_products(self._floored(p), self._floored(q))
        first = tf.square(tf.maximum(p.stddevs, self.min_stddev))[..., :, None]
        second = tf.square(tf.maximum(q.stddevs, self.min_stddev))[..., None, :]
        gaps, stddevs = _gaps(p.means, q.means), tf.sqrt(first + second)
        overlaps = numerics.normal_pdf(numerics.standardize(gaps, stddevs)) / stddevs
        if self.weight_power == 0:
            return overlaps
        gain = first / (first + second)
        return overlaps * (tf.square(p.means[..., :, None] - gain * gaps) + gain * second)

    def _multivariate_products(
        self, p: MultivariateGaussianMixture, q: MultivariateGaussianMixture
    ) -> tf.Tensor:
        gaps, first, second = _multivariate_pairs(p, q)
        overlaps = numerics.multivariate_normal_pdf(gaps, first + second)
        if self.weight_power == 0:
            return overlaps
        gain = tf.linalg.cholesky_solve(tf.linalg.cholesky(first + second), first)
        centres = p.means[..., :, None, :] - tf.linalg.matvec(gain, gaps, transpose_a=True)
        spreads = tf.reduce_sum(gain * second, [-2, -1])
        return overlaps * (tf.reduce_sum(tf.square(centres), -1) + spreads)

    def _floored(self, p: MultivariateGaussianMixture) -> MultivariateGaussianMixture:
        variances = tf.maximum(tf.linalg.diag_part(p.covariances), self.min_stddev**2)
        covariances = tf.linalg.set_diag(p.covariances, variances)
        return p._of([p.weights, p.means, covariances])


@gin.configurable
@dataclasses.dataclass(eq=False)
class MixtureWasserstein(Metric):
    """MW₂²: the cheapest transport of one mixture's components onto the other's (GM, Def. 5).

    `cost` is the ground cost (see `ground_costs`). `solver` is 'simplex', which stays in the
    graph, or 'pot', the paper's route. Both are exact.
    """

    cost: Callable[[Any, Any], tf.Tensor] = dataclasses.field(default_factory=WassersteinCost)
    solver: str = "simplex"

    representations = (Mixture,)

    def __post_init__(self) -> None:
        check_instance("MixtureWasserstein.cost", self.cost, Callable, "FrobeniusCost")  # type: ignore[arg-type]
        check_choice("MixtureWasserstein.solver", self.solver, transport.SOLVERS)

    @property
    def compilable(self) -> bool:
        return self.solver != "pot"

    def plan(self, p: Mixture, q: Mixture) -> tf.Tensor:
        """The weight moved from each component of p to each of q, shape [..., K, L]."""
        self.check(p, q)
        solution = self._solve(*self._problem(p.cast(tf.float64), q.cast(tf.float64)))
        return tf.cast(solution.plan, p.dtype)

    def distance(self, p: Mixture, q: Mixture) -> tf.Tensor:
        supply, demand, cost = self._problem(p, q)
        plan, u, v = self._solve(supply, demand, cost)
        value = tf.reduce_sum(plan * cost, [-2, -1])
        # By duality, the derivative in a weight is its potential. The plan alone would give none.
        dual = tf.reduce_sum(u * supply, -1) + tf.reduce_sum(v * demand, -1)
        return _not_negative(value + numerics.with_gradient_of(dual, tf.zeros_like(dual)))

    def _problem(self, p: Mixture, q: Mixture) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        cost = self.cost(p, q)
        sizes = [p.weights.shape[-1], q.weights.shape[-1]]
        if cost.shape[-2:] != sizes:
            raise ConfigError(
                f"MixtureWasserstein.cost must give shape [..., {sizes[0]}, {sizes[1]}], one cost "
                f"for each pair of components, not {cost.shape}."
            )
        # Float32 weights do not sum alike, which would leave the problem without a solution.
        supply, demand = (x.weights / tf.reduce_sum(x.weights, -1, keepdims=True) for x in (p, q))
        return supply + tf.zeros_like(cost[..., 0]), demand + tf.zeros_like(cost[..., 0, :]), cost

    def _solve(self, supply: tf.Tensor, demand: tf.Tensor, cost: tf.Tensor) -> transport.Solution:
        rows, columns = cost.shape[-2:]
        solution = transport.SOLVERS[self.solver](
            tf.stop_gradient(tf.reshape(supply, [-1, rows])),
            tf.stop_gradient(tf.reshape(demand, [-1, columns])),
            tf.stop_gradient(tf.reshape(cost, [-1, rows, columns])),
        )
        return transport.Solution._make(
            tf.stop_gradient(tf.reshape(part, tf.shape(like)))
            for part, like in zip(solution, (cost, supply, demand), strict=True)
        )


def _gaps(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return a[..., :, None] - b[..., None, :]


def _sum_rows(matrices: tf.Tensor) -> tf.Tensor:
    """Sums over axis -2 as a matrix product, which XLA runs twice as fast as a reduction."""
    return tf.matmul(tf.ones_like(matrices[..., None, :, 0]), matrices)[..., 0, :]


def _multivariate_pairs(
    p: MultivariateGaussianMixture, q: MultivariateGaussianMixture
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Gaps between means [..., K, L, D], and each side's covariances, ready to broadcast."""
    gaps = p.means[..., :, None, :] - q.means[..., None, :, :]
    return gaps, p.covariances[..., :, None, :, :], q.covariances[..., None, :, :, :]


def _not_negative(distance: tf.Tensor) -> tf.Tensor:
    """Removes rounding below 0, so that a square root is safe, and keeps the gradient."""
    return distance - tf.stop_gradient(tf.minimum(distance, 0))
