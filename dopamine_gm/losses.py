"""The losses of QR-DQN and C51 as metrics for our learner, and a log loss. None is a distance.

The first two are controls: with them, a comparison changes the representation and nothing else.

>>> from dopamine_gm.distributions import Particles
>>> float(QuantileHuber(kappa=1.0)(Particles([0.0]), Particles([3.0])))
1.25
"""

import dataclasses
import math

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import Categorical, Distribution, GaussianMixture, Particles
from dopamine_gm.errors import ConfigError, check_number
from dopamine_gm.metrics import Metric

# Keeps the logarithm of a weight that has underflowed, and its gradient, finite in float32.
_LEAST_WEIGHT = 1e-30


@gin.configurable
@dataclasses.dataclass(eq=False)
class QuantileHuber(Metric):
    """Dabney et al. (2018), equations 9 and 10. Particle i of N is the (i + 1/2) / N quantile."""

    kappa: float = 1.0

    representations = (Particles,)

    def __post_init__(self) -> None:
        check_number("QuantileHuber.kappa", self.kappa)

    def distance(self, p: Particles, q: Particles) -> tf.Tensor:
        """From predictions [..., N] and targets [..., M] to losses [...]."""
        errors = q.values[..., None, :] - p.values[..., :, None]
        count = p.values.shape[-1]
        levels = (tf.range(count, dtype=p.dtype)[:, None] + 0.5) / count
        clipped = tf.clip_by_value(errors, -self.kappa, self.kappa)
        huber = clipped * (errors - clipped / 2)
        losses = tf.where(errors < 0, 1 - levels, levels) * huber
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


def weights_log_loss(p: GaussianMixture, q: GaussianMixture) -> tf.Tensor:
    """-E log p(Y) for Y drawn from q, shape [...], with a gradient in p's weights alone.

    A kernel's loss is quadratic in the weight of a stray component, so it hardly sees one of 1%,
    which can still move a CVaR by far. This one is linear in it. Its gradient in the logits is the
    weights less their responsibilities, which is bounded, and 0 where p is q. The expectation is
    by three Gauss-Hermite points for each of q's components.
    """
    nodes, shares = np.polynomial.hermite_e.hermegauss(3)
    points = q.means[..., None] + q.stddevs[..., None] * nodes
    chances = q.weights[..., None] * (shares / shares.sum())
    weights, means, stddevs = (x[..., None, None, :] for x in p.parameters.values())
    log_densities = -0.5 * ((points[..., None] - means) / stddevs) ** 2 - tf.math.log(stddevs)
    each = tf.math.log(weights + _LEAST_WEIGHT) + tf.stop_gradient(log_densities)
    return np.log(2 * np.pi) / 2 - tf.reduce_sum(chances * tf.reduce_logsumexp(each, -1), [-2, -1])
