"""The log loss of a Gaussian mixture, and two aids that keep it from settling on a poor fit."""

import math
import statistics

import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.maths import numerics

_FAR = 10.0  # in stddevs
_BROAD = 2.0  # a stddev beyond which the pull on a mean weakens no further
_ON_WEIGHTS = 2.0  # how hard the log loss pulls on weights, beside means and stddevs
_LIGHT = 1e-3  # Below this, a weight's pull grows no further.
_APART = 1.0  # Merged components push as hard as an outcome a stddev away pulls.
_BLUR = 0.3  # a stddev, where a typical episode's return is 8


def log_loss(p: GaussianMixture, q: GaussianMixture) -> tf.Tensor:
    """-E log p(Y) for Y drawn from q, both of batch [B]. No gradient reaches q.

    Under a kernel's loss, a component moves in proportion to its weight, so a light one never gets
    to a rare outcome. Here it moves in proportion to its share of the density at that outcome.

    Each of q's components is taken at two points, on either side of its mean. Their distance
    differs from row to row as that of normal draws would, so a batch's mean is the expectation.
    """
    q, spreads = q.map(tf.stop_gradient), _normal_sizes(*q.means.shape)
    points = tf.concat([q.means - spreads * q.stddevs, q.means + spreads * q.stddevs], -1)
    chances = tf.concat([q.weights, q.weights], -1) / 2

    # Axes from here on: batch, p's component, point.
    log_weights, log_stddevs = numerics.log_of_weights(p.weights), tf.math.log(p.stddevs)
    z = tf.stop_gradient((points[:, None] - p.means[..., None]) / p.stddevs[..., None])
    joint = tf.stop_gradient(log_weights - log_stddevs)[..., None] - z**2 / 2
    value = math.log(2 * math.pi) / 2 - tf.reduce_sum(chances * tf.reduce_logsumexp(joint, 1), -1)

    # The gradient is by hand, with two changes that keep a few states from drowning the rest. No
    # point pulls harder than a far one, and the pull on a mean is divided by the root of its stddev
    # in place of the stddev. That divisor has a limit, or a component would only widen to cover a
    # far outcome, and never move there.
    shares, z = chances[:, None] * tf.nn.softmax(joint, 1), tf.clip_by_value(z, -_FAR, _FAR)
    on_weights, on_means, on_stddevs = (tf.reduce_sum(shares * x, -1) for x in (1, z, z**2 - 1))
    on_means /= tf.stop_gradient(tf.sqrt(tf.minimum(p.stddevs, _BROAD)))
    # A stray weight of 1% can ruin a CVaR, and would fade only in proportion to its size. So each
    # weight's error is taken in units of its sampling noise, which leaves the optimum where it is.
    weights = tf.stop_gradient(p.weights)
    on_weights = _ON_WEIGHTS * (on_weights - weights) * tf.math.rsqrt(weights + _LIGHT)
    pulls = on_weights * log_weights + on_means * p.means + on_stddevs * log_stddevs
    return numerics.with_gradient_of(-tf.reduce_sum(pulls, -1), value)


def blurred(p: GaussianMixture, where: np.ndarray | int = 1) -> GaussianMixture:
    """A batch [B], with independent normal noise added to the rows `where` [B, 1] is 1."""
    return GaussianMixture(p.weights, p.means, tf.sqrt(p.stddevs**2 + (_BLUR * where) ** 2))


def half_blurred(p: GaussianMixture) -> GaussianMixture:
    """A batch [B], with every second row blurred.

    In the log loss, a narrow component feels only the outcomes within a few of its stddevs. It can
    stay beside a mode for good, while a wide one covers that mode and adds a false tail. Blurring
    both sides lets it feel further. The optimum stays, as different mixtures blur differently.
    """
    return blurred(p, np.arange(p.means.shape[0])[:, None] % 2)


def crowding(p: GaussianMixture) -> tf.Tensor:
    """Zeros [B], with a gradient that parts the means of components that are nearly alike.

    Components that have merged get equal gradients from any loss. They can stay one Gaussian
    for a whole run, even where the outcomes have two modes. The pushes cancel, so they move no
    mixture's mean, and each ends once the two means are a stddev apart.
    """
    weights, means, stddevs = map(tf.stop_gradient, (p.weights, p.means, p.stddevs))
    # Axes from here on: batch, the component that is pushed, the one that pushes it.
    narrower = tf.minimum(stddevs[:, :, None], stddevs[:, None])
    wider = tf.maximum(stddevs[:, :, None], stddevs[:, None])
    gaps = (means[:, :, None] - means[:, None]) / narrower
    overlaps = tf.nn.relu(1 - tf.abs(gaps)) * tf.square(narrower / wider)
    pushes = weights[:, :, None] * weights[:, None] * tf.sign(gaps) * overlaps / tf.sqrt(wider)
    pulls = _APART * tf.reduce_sum(tf.reduce_sum(pushes, -1) * p.means, -1)
    return numerics.with_gradient_of(-pulls, tf.zeros_like(pulls))


def _normal_sizes(rows: int, columns: int) -> np.ndarray:
    """Each column has evenly spaced quantiles of |N(0, 1)|, shuffled.

    The even rows and the odd rows each have a mean square of 1. Otherwise the rows that
    `half_blurred` leaves alone would widen or narrow a component at every update.
    """
    normal, rng = statistics.NormalDist(), np.random.default_rng(0)
    sizes = [normal.inv_cdf(0.5 + (row + 0.5) / rows / 2) for row in range(rows)]
    table = np.tile(np.array(sizes, np.float32)[:, None], columns)
    for half in (table[::2], table[1::2])[:rows]:
        half[:] = rng.permuted(half / np.sqrt(np.mean(half**2)), axis=0)
    return table
