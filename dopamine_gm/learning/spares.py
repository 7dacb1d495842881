"""The components that a mixture does not use, and how they are kept ready for the log loss."""

import math

import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.learning.likelihood import blurred
from dopamine_gm.maths import numerics
from dopamine_gm.networks.heads import NEARLY_LINEAR

_UNUSED = 1e-4  # a weight
_HIDDEN = 0.02  # a share of the density
_ENOUGH_ROWS = 8  # of one action, to tell which of its components are spares
_LEVELS = -2.1, 1.9  # Spares wait at quantiles from 2% to 97%. These are their normal scores.
_PULL = 0.1  # beside that of the log loss


def in_use(p: GaussianMixture) -> tf.Tensor:
    """Whether each component [B, K] has some weight, and is not hidden under the others.

    A light one for a rare outcome gives most of the density there. A hidden one gives hardly any,
    even two stddevs to either side of its mean.
    """
    p = blurred(p)
    sides = tf.transpose(p.means) + np.array([[[-2]], [[2]]], np.float32) * tf.transpose(p.stddevs)
    density = tf.transpose(tf.reduce_min(p.pdf(sides), 0))
    own = p.weights * numerics.normal_pdf(tf.constant(2.0)) / p.stddevs
    return (p.weights >= _UNUSED) & (own >= _HIDDEN * density)


def spare_components(is_used: tf.Tensor, is_taken: tf.Tensor) -> tf.Tensor:
    """1 for each component that no row with the same action uses, and otherwise 0: shape [B, K].

    `is_used` is [B, K], and `is_taken` [B, actions] is one-hot. A component that only some states
    use is no spare, as it must keep its place in the others too.
    """
    uses = tf.matmul(is_taken, tf.cast(is_used, tf.float32), transpose_a=True)
    is_spare = tf.equal(uses, 0) & (tf.reduce_sum(is_taken, 0)[:, None] >= _ENOUGH_ROWS)
    return tf.matmul(is_taken, tf.cast(is_spare, tf.float32))


def waiting(p: GaussianMixture, q: GaussianMixture) -> tf.Tensor:
    """Zeros [B, K], with a gradient that readies each of p's components to be used again.

    A component that has lost its weight feels no outcome. If all but one have, the mixture stays a
    single Gaussian, whatever the outcomes are. This moves each to a quantile of q, by quantile
    regression, and makes it narrow. If the fit is poor there, the log loss then gives it weight.
    """
    fixed, q = p.map(tf.stop_gradient), q.map(tf.stop_gradient)
    levels = numerics.normal_cdf(tf.linspace(*_LEVELS, p.means.shape[-1]))
    below = tf.transpose(q.cdf(tf.transpose(fixed.means)))
    on_means = (levels - below) * tf.math.rsqrt(levels * (1 - levels))
    on_means /= 1 + tf.abs(fixed.means) / NEARLY_LINEAR  # A wide head's slope grows in this way.
    width = fixed.stddev()[:, None] / 4 + 0.1
    on_stddevs = tf.clip_by_value(tf.math.log(width / fixed.stddevs), -1, 1)
    # The weight stays a little below that of a used one, or it would take too long to grow.
    log_weights = numerics.log_of_weights(p.weights)
    on_weights = 0.1 * tf.clip_by_value(math.log(_UNUSED / 3) - tf.stop_gradient(log_weights), 0, 1)
    pulls = on_weights * log_weights + on_means * p.means + on_stddevs * tf.math.log(p.stddevs)
    return numerics.with_gradient_of(-_PULL * pulls, tf.zeros_like(pulls))
