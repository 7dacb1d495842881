"""QR-DQN's loss as a metric for MMDQN, to tell a difference in losses from one in agents."""

import dataclasses

import gin
import tensorflow as tf

from dopamine_gm import metrics
from dopamine_gm.distributions import Particles


@gin.configurable
@dataclasses.dataclass(eq=False)
class QuantileHuber(metrics.Metric):
    """Dabney et al. (2018), equations 9 and 10. Particle i of N is the (i + 1/2) / N quantile."""

    kappa: float = 1.0
    representations = (Particles,)

    def distance(self, p: Particles, q: Particles) -> tf.Tensor:
        """From predictions [..., N] and targets [..., M] to losses [...]."""
        errors = q.values[..., None, :] - p.values[..., :, None]
        count = p.values.shape[-1]
        levels = (tf.range(count, dtype=p.dtype)[:, None] + 0.5) / count
        clipped = tf.clip_by_value(errors, -self.kappa, self.kappa)
        huber = clipped * (errors - clipped / 2)
        losses = tf.where(errors < 0, 1 - levels, levels) * huber
        return tf.reduce_sum(tf.reduce_mean(losses, -1), -1)
