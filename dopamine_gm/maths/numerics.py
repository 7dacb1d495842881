"""Special functions and gradient tools that the maths modules share."""

import contextlib
import contextvars
import math
from collections.abc import Iterator

import tensorflow as tf

# A variance below this is a point mass: dividing by it would overflow float32 gradients.
TINY_VARIANCE = 1e-24
# The normal tail by Abramowitz and Stegun's formula 26.2.17, from the highest power down.
_TAIL_RATE = 0.2316419
_TAIL_SERIES = [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530, 0.0]
_IS_PORTABLE = contextvars.ContextVar("is_portable", default=False)


def log_of_weights(weights: tf.Tensor) -> tf.Tensor:
    """It stays finite in float32, as does its gradient, where a weight has underflowed."""
    return tf.math.log(weights + 1e-30)


def normal_pdf(z: tf.Tensor) -> tf.Tensor:
    return tf.exp(-0.5 * tf.square(z)) / math.sqrt(2 * math.pi)


def normal_cdf(z: tf.Tensor) -> tf.Tensor:
    if not _IS_PORTABLE.get():
        return 0.5 * tf.math.erfc(-z / math.sqrt(2))
    t = 1 / (1 + _TAIL_RATE * tf.abs(z))
    tail = normal_pdf(z) * tf.math.polyval([tf.constant(x, z.dtype) for x in _TAIL_SERIES], t)
    return tf.where(z < 0, tail, 1 - tail)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Within it `normal_cdf` is exact to 1e-7 without Erfc, an op that ONNX and LiteRT lack."""
    token = _IS_PORTABLE.set(True)
    try:
        yield
    finally:
        _IS_PORTABLE.reset(token)


def standardize(offset: tf.Tensor, stddev: tf.Tensor) -> tf.Tensor:
    """offset / stddev, cut off where the normal density has underflowed anyway."""
    return tf.clip_by_value(offset / stddev, -40.0, 40.0)


def erfcx(x: tf.Tensor) -> tf.Tensor:
    """exp(x²) erfc(x) for x >= 0; from 15 on, by Abramowitz and Stegun's series 7.1.23."""
    wide = tf.cast(x, tf.float64)
    near, far = tf.minimum(wide, 15.0), tf.maximum(wide, 15.0)
    series = tf.ones_like(far)
    for n in range(8, 0, -1):
        series = 1 - series * (n - 0.5) / tf.square(far)
    direct = tf.exp(tf.square(near)) * tf.math.erfc(near)
    return tf.cast(tf.where(wide < 15.0, direct, series / (far * math.sqrt(math.pi))), x.dtype)


def safe_sqrt(x: tf.Tensor) -> tf.Tensor:
    """A square root whose value and gradient are 0 at and below 0."""
    vanishes = x <= 0
    return tf.where(vanishes, tf.zeros_like(x), tf.sqrt(tf.where(vanishes, tf.ones_like(x), x)))


def with_gradient_of(stand_in: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """`value`, differentiated as if it were `stand_in`."""
    return tf.stop_gradient(value) + (stand_in - tf.stop_gradient(stand_in))


def multivariate_normal_pdf(offset: tf.Tensor, covariance: tf.Tensor) -> tf.Tensor:
    """N(offset; 0, covariance), from shapes [..., D] and [..., D, D] to [...]."""
    factor = tf.linalg.cholesky(covariance)
    whitened = tf.linalg.triangular_solve(factor, offset[..., None])[..., 0]
    return tf.reduce_prod(normal_pdf(whitened), -1) * tf.exp(
        -tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor)), -1)
    )


def mahalanobis(offset: tf.Tensor, matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """offsetᵀ matrix⁻¹ offset and log √det matrix, from [..., D] and [..., D, D] to [...] each.

    It eliminates one coordinate at a time, which XLA fuses. Its Cholesky would be a slow loop.
    """
    distance = log_determinant = 0.0
    for _ in range(offset.shape[-1]):
        pivot, column = matrix[..., 0, 0], (matrix[..., 1:, 0] + matrix[..., 0, 1:]) / 2
        distance += tf.square(offset[..., 0]) / pivot
        log_determinant += tf.math.log(pivot)
        shares = column / pivot[..., None]
        offset = offset[..., 1:] - shares * offset[..., :1]
        matrix = matrix[..., 1:, 1:] - shares[..., :, None] * column[..., None, :]
    return distance, log_determinant / 2


def nan_where_nan(values: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    """`result` [...], but NaN where `values` [..., N] has one, which a comparison passes over."""
    spoiled = tf.reduce_any(tf.math.is_nan(values), -1)
    return tf.where(spoiled, tf.constant(math.nan, result.dtype), result)
