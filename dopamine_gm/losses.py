"""The losses of QR-DQN, C51 and PQN as metrics for our learner, and a log loss.

None is a distance. The first three are controls: with them, a comparison changes the
representation and nothing else.

>>> from dopamine_gm.distributions import Particles
>>> float(QuantileHuber(kappa=1.0)(Particles([0.0]), Particles([3.0])))
1.25
"""

import dataclasses
import math
import statistics

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import (
    Categorical,
    Distribution,
    GaussianMixture,
    Particles,
    Univariate,
)
from dopamine_gm.errors import ConfigError, check_number
from dopamine_gm.maths import numerics
from dopamine_gm.metrics import Metric

# Keeps the logarithm of a weight that has underflowed, and its gradient, finite in float32.
_LEAST_WEIGHT = 1e-30
_FAR = 10.0  # in stddevs
_ON_WEIGHTS = 2.0  # how hard the log loss pulls on weights, beside means and stddevs
_LIGHT = 1e-3  # Below this, a weight's pull grows no further.
_APART = 1.0  # Merged components push as hard as an outcome a stddev away pulls.


@gin.configurable
@dataclasses.dataclass(eq=False)
class QuantileHuber(Metric):
    """Dabney et al. (2018), equations 9 and 10. Particle i of N is the (i + 1/2) / N quantile."""

    kappa: float = 1.0

    representations = (Particles,)

    def __post_init__(self) -> None:
        check_number("QuantileHuber.kappa", self.kappa)

    def check(self, p: Distribution, q: Distribution) -> None:
        """The target may also be atoms with weights, as a λ target is."""
        super().check(p, Particles(q.values) if isinstance(q, Categorical) else q)

    def distance(self, p: Particles, q: Particles | Categorical) -> tf.Tensor:
        """From predictions [..., N] and targets [..., M] to losses [...]."""
        errors = q.values[..., None, :] - p.values[..., :, None]
        count = p.values.shape[-1]
        levels = (tf.range(count, dtype=p.dtype)[:, None] + 0.5) / count
        clipped = tf.clip_by_value(errors, -self.kappa, self.kappa)
        huber = clipped * (errors - clipped / 2)
        losses = tf.where(errors < 0, 1 - levels, levels) * huber
        if isinstance(q, Categorical):
            return tf.reduce_sum(losses * q.weights[..., None, :], [-2, -1])
        return tf.reduce_sum(tf.reduce_mean(losses, -1), -1)

    def surrogate(self, prediction: Distribution, target: Distribution) -> tf.Tensor:
        """The loss itself: it is a sum of positive terms, and so needs no float64."""
        self.check(prediction, target)
        return self.distance(prediction, target)  # type: ignore[arg-type]


@gin.configurable
@dataclasses.dataclass(eq=False)
class KullbackLeibler(Metric):
    """KL(q ‖ p) of a target q from a prediction p, or infinity if their atoms differ.

    Its gradient is that of C51's cross-entropy (Bellemare et al. 2017, Algorithm 1).
    """

    representations = (Categorical,)

    def check(self, p: Distribution, q: Distribution) -> None:
        super().check(p, q)
        if len({each.parameters["values"].shape[-1] for each in (p, q)}) > 1:
            raise ConfigError("KullbackLeibler needs the same atoms on each side. Project first.")

    def distance(self, p: Categorical, q: Categorical) -> tf.Tensor:
        log_p, log_q = (tf.math.log(each.weights + _LEAST_WEIGHT) for each in (p, q))
        divergence = tf.reduce_sum(q.weights * (log_q - log_p), -1)
        shared = tf.reduce_all(tf.equal(p.values, q.values), -1)
        return tf.where(shared, divergence, tf.constant(math.inf, p.dtype))


@gin.configurable
@dataclasses.dataclass(eq=False)
class SquaredError(Metric):
    """Half the squared gap between the means, which is Q-learning's loss. It ignores the rest."""

    representations = (Univariate,)

    def distance(self, p: Univariate, q: Univariate) -> tf.Tensor:
        return tf.square(p.mean() - q.mean()) / 2

    def surrogate(self, prediction: Distribution, target: Distribution) -> tf.Tensor:
        self.check(prediction, target)
        return self.distance(prediction, target)  # type: ignore[arg-type]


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
    log_weights, log_stddevs = tf.math.log(p.weights + _LEAST_WEIGHT), tf.math.log(p.stddevs)
    z = tf.stop_gradient((points[:, None] - p.means[..., None]) / p.stddevs[..., None])
    joint = tf.stop_gradient(log_weights - log_stddevs)[..., None] - z**2 / 2
    value = math.log(2 * math.pi) / 2 - tf.reduce_sum(chances * tf.reduce_logsumexp(joint, 1), -1)

    # The gradient is by hand, with two changes that keep a few states from drowning the rest. No
    # point pulls harder than a far one, and the pull on a mean is scaled by the root of its stddev.
    shares, z = chances[:, None] * tf.nn.softmax(joint, 1), tf.clip_by_value(z, -_FAR, _FAR)
    on_weights, on_means, on_stddevs = (tf.reduce_sum(shares * x, -1) for x in (1, z, z**2 - 1))
    on_means /= tf.stop_gradient(tf.sqrt(p.stddevs))
    # A stray weight of 1% can ruin a CVaR, and would fade only in proportion to its size. So each
    # weight's error is taken in units of its sampling noise, which leaves the optimum where it is.
    weights = tf.stop_gradient(p.weights)
    on_weights = _ON_WEIGHTS * (on_weights - weights) * tf.math.rsqrt(weights + _LIGHT)
    pulls = on_weights * log_weights + on_means * p.means + on_stddevs * log_stddevs
    return numerics.with_gradient_of(-tf.reduce_sum(pulls, -1), value)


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
    """Each column has evenly spaced quantiles of |N(0, 1)|, shuffled, with a mean square of 1."""
    normal = statistics.NormalDist()
    sizes = np.array([normal.inv_cdf(0.5 + (row + 0.5) / rows / 2) for row in range(rows)])
    table = np.tile(sizes[:, None] / np.sqrt(np.mean(sizes**2)), columns)
    return np.random.default_rng(0).permuted(table, axis=0).astype(np.float32)
