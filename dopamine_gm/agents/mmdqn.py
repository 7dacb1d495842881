"""MMDQN (Nguyen-Tang et al. 2021) with the multiquadric kernel (Killingberg and Langseth 2023)."""

import dataclasses

import gin

from dopamine_gm import kernels, metrics
from dopamine_gm.agents.distributional_dqn import DistributionalDQN
from dopamine_gm.agents.registry import register_agent
from dopamine_gm.errors import check_integer
from dopamine_gm.networks import heads

# The loss is quadratic in this.
MAX_PARTICLES = 2048


def _default_metric() -> metrics.Metric:
    """The multiquadric MMD, unless gin binds another kernel."""
    if "kernel" in gin.get_bindings(metrics.MMD):
        return metrics.MMD()
    return metrics.MMD(kernels.Multiquadric())


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MMDQNAgent(DistributionalDQN):
    """Learns each action's return as `num_particles` values. Its base has the other arguments."""

    num_particles: int = 200
    metric: metrics.Metric = dataclasses.field(default_factory=_default_metric)

    def head(self) -> heads.Head:
        return heads.ParticleHead(self.num_particles)

    def _check(self) -> None:
        super()._check()
        check_integer("MMDQNAgent.num_particles", self.num_particles, 1, MAX_PARTICLES)


register_agent("mmdqn", "MMDQN", MMDQNAgent.build)
