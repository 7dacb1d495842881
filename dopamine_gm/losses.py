"""The losses of QR-DQN, C51 and PQN as metrics for our learner.

None is a distance. They are controls: with them, a comparison changes the representation and
nothing else.

>>> from dopamine_gm.distributions import Particles
>>> float(QuantileHuber(kappa=1.0)(Particles([0.0]), Particles([3.0])))
1.25
"""

import dataclasses
import math

import gin
import tensorflow as tf

from dopamine_gm.distributions import Categorical, Distribution, Particles, Univariate
from dopamine_gm.errors import ConfigError, check_number
from dopamine_gm.maths import numerics
from dopamine_gm.metrics import Metric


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
        log_p, log_q = (numerics.log_of_weights(each.weights) for each in (p, q))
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
