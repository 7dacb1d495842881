"""Batches of return distributions: Gaussian mixtures, particles, atoms and multivariate mixtures.

Each takes tensors or NumPy arrays with any leading batch shape, keeps their dtype, and can be
passed into and out of a `tf.function`.

>>> p = GaussianMixture(weights=[0.25, 0.75], means=[-2.0, 2.0], stddevs=[1.0, 1.0])
>>> float(p.mean()), float(p.stddev())
(1.0, 2.0)
"""

import abc
import math
import statistics
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from dopamine_gm.errors import ConfigError, check_number
from dopamine_gm.maths import numerics

TensorLike = Any
Seed = int | np.random.Generator | None


class Distribution(abc.ABC):
    """A batch of distributions, held as named parameter tensors."""

    # Each parameter's name, and how many of its trailing axes describe one distribution.
    EVENT_RANKS: ClassVar[dict[str, int]]

    @property
    def parameters(self) -> dict[str, tf.Tensor]:
        return {name: getattr(self, name) for name in self.EVENT_RANKS}

    @property
    def dtype(self) -> tf.DType:
        return next(iter(self.parameters.values())).dtype

    @property
    def batch_shape(self) -> tf.TensorShape:
        return next(iter(self.parameters.values())).shape[:-1]

    @abc.abstractmethod
    def mean(self) -> tf.Tensor: ...

    @abc.abstractmethod
    def stddev(self) -> tf.Tensor: ...

    @abc.abstractmethod
    def affine(self, shift: TensorLike, scale: TensorLike) -> Self:
        """The distribution of shift + scale * X. A scale of 0 gives a point mass."""

    def select(self, indices: TensorLike) -> Self:
        """Picks along the last batch axis: batch [..., A] and indices [...] give batch [...]."""
        # A mask, not a gather, whose gradient is a scatter: slow and unordered on a GPU.
        mask = tf.one_hot(indices, self.batch_shape[-1], on_value=True, off_value=False)

        def pick(tensor: tf.Tensor, rank: int) -> tf.Tensor:
            chosen = tf.where(mask[(..., *[None] * rank)], tensor, tf.zeros_like(tensor))
            return tf.reduce_sum(chosen, -1 - rank)

        return self._of(map(pick, self.parameters.values(), self.EVENT_RANKS.values(), strict=True))

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Self:
        """Applies a function, such as `tf.stop_gradient`, to every parameter."""
        return self._of(map(function, self.parameters.values()))

    def cast(self, dtype: tf.DType) -> Self:
        return self.map(lambda tensor: tf.cast(tensor, dtype))

    def __getitem__(self, index: int | slice) -> Self:
        """Indexes the first batch axis."""
        if not self.batch_shape.rank:
            raise IndexError("A single distribution has no batch axis to index.")
        if isinstance(index, int) and index >= (self.batch_shape[0] or math.inf):
            raise IndexError(f"No item {index} in a batch of shape {self.batch_shape}.")
        return self.map(lambda tensor: tensor[index])

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({fields})"

    def __tf_flatten__(self) -> tuple[None, tuple[tf.Tensor, ...]]:
        return None, tuple(self.parameters.values())

    @classmethod
    def __tf_unflatten__(cls, metadata: None, components: Iterable[Any]) -> Self:
        return cls._of(components)

    @classmethod
    def _of(cls, tensors: Iterable[Any]) -> Self:
        """Builds without checks, from parameters that are known to fit."""
        distribution = object.__new__(cls)
        vars(distribution).update(zip(cls.EVENT_RANKS, tensors, strict=True))
        return distribution

    def _like(self, value: TensorLike) -> tf.Tensor:
        return tf.cast(value if tf.is_tensor(value) else np.asarray(value, float), self.dtype)


class Univariate(Distribution):
    """What the risk measures need. Points `x` broadcast against the batch shape."""

    @abc.abstractmethod
    def variance(self) -> tf.Tensor: ...

    @abc.abstractmethod
    def cdf(self, x: TensorLike) -> tf.Tensor: ...

    @abc.abstractmethod
    def shortfall(self, x: TensorLike) -> tf.Tensor:
        """E max(x - X, 0), the integral of the cdf up to x."""

    @abc.abstractmethod
    def quantile(self, alpha: float) -> tf.Tensor:
        """The least x with cdf(x) >= alpha, shape [...]."""

    @abc.abstractmethod
    def as_mixture(self) -> GaussianMixture: ...

    def stddev(self) -> tf.Tensor:
        return numerics.safe_sqrt(self.variance())


class Mixture(Distribution):
    """What mixtures of any dimension share."""

    weights: tf.Tensor
    means: tf.Tensor

    def mix(self, other: Self, share: float) -> Self:
        """(1 - share) * self + share * other, with the components of both."""
        own = self.parameters | {"weights": (1 - share) * self.weights}
        others = other.parameters | {"weights": share * other.weights}
        return self._of(
            tf.concat([own[name], others[name]], -rank) for name, rank in self.EVENT_RANKS.items()
        )

    def _draw_components(self, count: int, rng: np.random.Generator) -> tf.Tensor:
        """One-hot draws of a component, shape [count, ..., K]."""
        uniform = self._like(rng.random((count, *self.batch_shape, 1)))
        passed = uniform >= tf.cumsum(self.weights, -1)[..., :-1]
        index = tf.reduce_sum(tf.cast(passed, tf.int32), -1)
        return tf.one_hot(index, self.weights.shape[-1], dtype=self.dtype)


class GaussianMixture(Univariate, Mixture):
    """Σ_k weights_k N(means_k, stddevs_k²), each parameter of shape [..., K].

    Weights sum to 1 and may be 0. A stddev of 0 is a point mass.
    """

    EVENT_RANKS: ClassVar = {"weights": 1, "means": 1, "stddevs": 1}

    def __init__(self, weights: TensorLike, means: TensorLike, stddevs: TensorLike) -> None:
        self.weights, self.means, self.stddevs = _as_tensors(weights, means, stddevs)
        shapes = [tensor.shape for tensor in self.parameters.values()]
        if not (_has_items(shapes[0]) and all(map(shapes[0].is_compatible_with, shapes))):
            raise ConfigError(
                "weights, means and stddevs must share one shape [..., K] with K >= 1, "
                f"but have shapes {', '.join(map(str, shapes))}."
            )
        _check_weights(weights)
        if np.any(_known(stddevs) < 0):
            raise ConfigError("stddevs must not be negative.")

    def mean(self) -> tf.Tensor:
        return self._average(self.means)

    def variance(self) -> tf.Tensor:
        return self.moment(2, central=True)

    def moment(self, order: int, central: bool = False) -> tf.Tensor:
        """E X^order, or E (X - E X)^order, by m_n = μ m_(n-1) + (n - 1) σ² m_(n-2)."""
        means = self.means - self.mean()[..., None] if central else self.means
        before, moment = tf.zeros_like(means), tf.ones_like(means)
        for n in range(order):
            before, moment = moment, means * moment + n * tf.square(self.stddevs) * before
        return self._average(moment)

    def pdf(self, x: TensorLike) -> tf.Tensor:
        _, stddevs, z = self._standardize(x)
        return self._average(numerics.normal_pdf(z) / stddevs)

    def cdf(self, x: TensorLike) -> tf.Tensor:
        offsets, _, z = self._standardize(x)
        on_atom = tf.equal(offsets, 0) & tf.equal(self.stddevs, 0)
        return self._average(tf.where(on_atom, tf.ones_like(z), numerics.normal_cdf(z)))

    def shortfall(self, x: TensorLike) -> tf.Tensor:
        offsets, _, z = self._standardize(x)
        return self._average(
            offsets * numerics.normal_cdf(z) + self.stddevs * numerics.normal_pdf(z)
        )

    def quantile(self, alpha: float) -> tf.Tensor:
        """By bisection, as Newton's method diverges between well separated components."""
        check_number("alpha", alpha, 0, 1)
        wide = self.cast(tf.float64)
        fixed = wide.map(tf.stop_gradient)

        def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            middle = (low + high) / 2
            below = fixed.cdf(middle) < alpha
            return tf.where(below, middle, low), tf.where(below, high, middle)

        # The mixture's quantile lies between the least and the greatest of its components'.
        each = fixed.means + fixed.stddevs * statistics.NormalDist().inv_cdf(alpha)
        _, root = tf.while_loop(
            lambda *_: True,
            halve,
            (tf.reduce_min(each, -1), tf.reduce_max(each, -1)),
            maximum_iterations=64 if self.dtype == tf.float64 else 40,
        )
        root = tf.stop_gradient(root)
        # Implicit differentiation of cdf(root) = alpha.
        stand_in = -wide.cdf(root) / tf.maximum(fixed.pdf(root), 1e-20)
        return tf.cast(numerics.with_gradient_of(stand_in, root), self.dtype)

    def sample(self, count: int, seed: Seed = None) -> tf.Tensor:
        """Draws of shape [count, ...]."""
        rng = np.random.default_rng(seed)
        chosen = self._draw_components(count, rng)
        noise = self._like(rng.standard_normal((count, *self.batch_shape, 1)))
        return tf.reduce_sum(chosen * (self.means + self.stddevs * noise), -1)

    def affine(self, shift: TensorLike, scale: TensorLike) -> Self:
        shift, scale = self._like(shift)[..., None], self._like(scale)[..., None]
        means = shift + scale * self.means
        zeros = tf.zeros_like(means)
        return self._of([self.weights + zeros, means, tf.abs(scale) * self.stddevs + zeros])

    def as_mixture(self) -> Self:
        return self

    def _average(self, per_component: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.weights * per_component, -1)

    def _standardize(self, x: TensorLike) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        offsets = self._like(x)[..., None] - self.means
        stddevs = tf.maximum(self.stddevs, math.sqrt(numerics.TINY_VARIANCE))
        return offsets, stddevs, numerics.standardize(offsets, stddevs)


class Particles(Univariate):
    """N equally likely values, shape [..., N]."""

    EVENT_RANKS: ClassVar = {"values": 1}

    def __init__(self, values: TensorLike) -> None:
        (self.values,) = _as_tensors(values)
        if not _has_items(self.values.shape):
            raise ConfigError(
                f"values must have shape [..., N] with N >= 1, not {self.values.shape}."
            )

    def mean(self) -> tf.Tensor:
        return tf.reduce_mean(self.values, -1)

    def variance(self) -> tf.Tensor:
        return tf.math.reduce_variance(self.values, -1)

    def cdf(self, x: TensorLike) -> tf.Tensor:
        x = self._like(x)[..., None]
        share = tf.reduce_mean(tf.cast(self.values <= x, self.dtype), -1)
        return numerics.nan_where_nan(self.values, numerics.nan_where_nan(x, share))

    def shortfall(self, x: TensorLike) -> tf.Tensor:
        gaps = self._like(x)[..., None] - self.values
        return tf.reduce_mean(tf.where(gaps <= 0, tf.zeros_like(gaps), gaps), -1)

    def quantile(self, alpha: float) -> tf.Tensor:
        check_number("alpha", alpha, 0, 1)
        # Rounded first, so that 0.07 * 100 counts as 7.
        rank = max(1, math.ceil(round(alpha * self.values.shape[-1], 9)))
        return numerics.nan_where_nan(
            self.values, -tf.math.top_k(-self.values, rank).values[..., -1]
        )

    def affine(self, shift: TensorLike, scale: TensorLike) -> Self:
        return self._of([self._like(shift)[..., None] + self._like(scale)[..., None] * self.values])

    def as_atoms(self) -> Categorical:
        weights = tf.zeros_like(self.values) + 1 / self.values.shape[-1]
        return Categorical._of([weights, self.values])

    def as_mixture(self) -> GaussianMixture:
        zeros = tf.zeros_like(self.values)
        return GaussianMixture._of([zeros + 1 / self.values.shape[-1], self.values, zeros])


class Categorical(Univariate):
    """Atoms at `values` with probabilities `weights`, each of shape [..., N]."""

    EVENT_RANKS: ClassVar = {"weights": 1, "values": 1}

    def __init__(self, weights: TensorLike, values: TensorLike) -> None:
        self.weights, self.values = _as_tensors(weights, values)
        shapes = self.weights.shape, self.values.shape
        if not (_has_items(shapes[0]) and shapes[0].is_compatible_with(shapes[1])):
            raise ConfigError(
                "weights and values must share one shape [..., N] with N >= 1, "
                f"but have shapes {shapes[0]} and {shapes[1]}."
            )
        _check_weights(weights)

    def mean(self) -> tf.Tensor:
        return tf.reduce_sum(self.weights * self.values, -1)

    def variance(self) -> tf.Tensor:
        return self.as_mixture().variance()

    def cdf(self, x: TensorLike) -> tf.Tensor:
        return self.as_mixture().cdf(x)

    def shortfall(self, x: TensorLike) -> tf.Tensor:
        return tf.reduce_sum(self.weights * tf.nn.relu(self._like(x)[..., None] - self.values), -1)

    def quantile(self, alpha: float) -> tf.Tensor:
        check_number("alpha", alpha, 0, 1)
        is_below = self.values[..., None, :] <= self.values[..., :, None]
        levels = tf.reduce_sum(self.weights[..., None, :] * tf.cast(is_below, self.dtype), -1)
        highest = tf.reduce_max(self.values, -1, keepdims=True)
        least = tf.reduce_min(tf.where(levels >= alpha, self.values, highest), -1)
        return numerics.nan_where_nan(self.weights + self.values, least)

    def affine(self, shift: TensorLike, scale: TensorLike) -> Self:
        values = self._like(shift)[..., None] + self._like(scale)[..., None] * self.values
        return self._of([self.weights + tf.zeros_like(values), values])

    def spacing(self) -> tf.Tensor:
        """The mean gap between neighbouring atoms, or 0 for a single one."""
        span = tf.reduce_max(self.values, -1) - tf.reduce_min(self.values, -1)
        return span / max(self.values.shape[-1] - 1, 1)

    def project(self, low: float, high: float, count: int) -> Self:
        """Onto `count` evenly spaced atoms (Bellemare et al. 2017, equation 7).

        Each weight is shared between the two nearest, which keeps the mean inside the range.
        """
        places = (tf.clip_by_value(self.values, low, high) - low) * ((count - 1) / (high - low))
        gaps = places[..., None, :] - tf.range(count, dtype=self.dtype)[:, None]
        weights = tf.reduce_sum(self.weights[..., None, :] * tf.nn.relu(1 - tf.abs(gaps)), -1)
        return self.on_grid(weights, low, high)

    @classmethod
    def on_grid(cls, weights: tf.Tensor, low: float, high: float) -> Self:
        """With evenly spaced atoms from `low` to `high`."""
        values = tf.constant(np.linspace(low, high, weights.shape[-1]), weights.dtype)
        return cls._of([weights, values + tf.zeros_like(weights)])

    def as_mixture(self) -> GaussianMixture:
        return GaussianMixture._of([self.weights, self.values, tf.zeros_like(self.values)])


class MultivariateGaussianMixture(Mixture):
    """A mixture over D objectives (GM, Section 7).

    Shapes: weights [..., K], means [..., K, D], covariances [..., K, D, D].
    """

    EVENT_RANKS: ClassVar = {"weights": 1, "means": 2, "covariances": 3}

    def __init__(self, weights: TensorLike, means: TensorLike, covariances: TensorLike) -> None:
        self.weights, self.means, self.covariances = _as_tensors(weights, means, covariances)
        shape = self.means.shape
        if not (
            _has_items(self.weights.shape)
            and self.weights.shape.is_compatible_with(shape[:-1])
            and self.covariances.shape.is_compatible_with([*shape, shape[-1]])
        ):
            raise ConfigError(
                "weights, means and covariances must have shapes [..., K], [..., K, D] and "
                f"[..., K, D, D], not {self.weights.shape}, {shape} and {self.covariances.shape}."
            )
        _check_weights(weights)
        _check_covariances(covariances)

    @property
    def dimension(self) -> int:
        return self.means.shape[-1]

    def mean(self) -> tf.Tensor:
        """Shape [..., D]."""
        return tf.reduce_sum(self.weights[..., None] * self.means, -2)

    def covariance(self) -> tf.Tensor:
        """Shape [..., D, D]."""
        offsets = self.means - self.mean()[..., None, :]
        each = self.covariances + offsets[..., :, None] * offsets[..., None, :]
        return tf.reduce_sum(self.weights[..., None, None] * each, -3)

    def stddev(self) -> tf.Tensor:
        """Of each objective, shape [..., D]."""
        return numerics.safe_sqrt(tf.linalg.diag_part(self.covariance()))

    def pdf(self, x: TensorLike) -> tf.Tensor:
        """The density at points of shape [..., D]."""
        offsets = self._like(x)[..., None, :] - self.means
        densities = numerics.multivariate_normal_pdf(offsets, self.covariances)
        return tf.reduce_sum(self.weights * densities, -1)

    def sample(self, count: int, seed: Seed = None) -> tf.Tensor:
        """Draws of shape [count, ..., D]."""
        rng = np.random.default_rng(seed)
        chosen = self._draw_components(count, rng)
        noise = self._like(rng.standard_normal((count, *self.batch_shape, 1, self.dimension)))
        each = self.means + tf.linalg.matvec(self.scales(), noise)
        return tf.reduce_sum(chosen[..., None] * each, -2)

    def scales(self) -> tf.Tensor:
        """The covariances' symmetric square roots, singular ones too; shape [..., K, D, D]."""
        variances, axes = tf.linalg.eigh(self.covariances)
        return tf.matmul(axes * numerics.safe_sqrt(variances)[..., None, :], axes, transpose_b=True)

    def weighted_sum(self, preference: TensorLike) -> GaussianMixture:
        """The exact distribution of preference · X, for a preference of shape [D]."""
        preference = self._like(preference)
        if preference.shape != [self.dimension]:
            raise ConfigError(
                f"preference needs {self.dimension} weights, one for each objective, "
                f"but has shape {preference.shape}."
            )
        variances = tf.reduce_sum(self.covariances * preference * preference[:, None], [-2, -1])
        means = tf.reduce_sum(self.means * preference, -1)
        return GaussianMixture._of([self.weights, means, numerics.safe_sqrt(variances)])

    def affine(self, shift: TensorLike, scale: TensorLike) -> Self:
        """For a shift of shape [..., D] and a scale of shape [...]."""
        scale = self._like(scale)[..., None, None]
        means = self._like(shift)[..., None, :] + scale * self.means
        zeros = tf.zeros_like(means)
        covariances = tf.square(scale[..., None]) * self.covariances + zeros[..., None]
        return self._of([self.weights + zeros[..., 0], means, covariances])


def _as_tensors(*values: TensorLike) -> list[tf.Tensor]:
    """Tensors of one dtype: float32 if every float array given has it, or else float64."""
    dtypes = {tf.as_dtype(value.dtype) for value in values if hasattr(value, "dtype")}
    floats = {dtype for dtype in dtypes if dtype.is_floating}
    dtype = tf.float32 if floats and tf.float64 not in floats else tf.float64
    return [tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype) for value in values]


def _has_items(shape: tf.TensorShape) -> bool:
    return bool(shape.rank) and shape[-1] != 0


def _known(value: TensorLike) -> np.ndarray:
    """Its numbers, or none at all for a tensor in a graph, which has none yet."""
    if any(map(tf.is_tensor, tf.nest.flatten(value))) and not tf.executing_eagerly():
        return np.empty((0, 1, 1))
    return np.asarray(value, float)


def _check_weights(weights: TensorLike) -> None:
    array = _known(weights)
    if np.any(array < -1e-3) or np.any(np.abs(array.sum(-1) - 1) > 1e-2):
        raise ConfigError("weights must be non-negative and sum to 1 over the last axis.")


def _check_covariances(covariances: TensorLike) -> None:
    matrices = _known(covariances)
    matrices = matrices[np.isfinite(matrices).all((-2, -1))]
    # Wide enough for float32's rounding of a singular matrix.
    slack = 1e-4 * np.abs(matrices).max((-2, -1))
    skew = np.abs(matrices - matrices.mT).max((-2, -1))
    if np.any(skew > slack) or np.any(np.linalg.eigvalsh(matrices).min(-1) < -slack):
        raise ConfigError("covariances must be symmetric and positive semidefinite.")
