"""How much one Bellman step shrinks each metric, against the reward's noise (GM, Theorem 4)."""

import dataclasses
from collections.abc import Sequence

import gin
import numpy as np

from dopamine_gm import kernels
from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.errors import check_instance, check_integer, check_number
from dopamine_gm.metrics import MMD, JensenTsallis, Metric, MixtureWasserstein


def _every_metric() -> dict[str, Metric]:
    return {
        "Energy": MMD(kernels.Energy()),
        "Multiquadric": MMD(kernels.Multiquadric()),
        "Mixture-Wasserstein": MixtureWasserstein(),
        "RBF": MMD(kernels.RBF()),
        "RBF mixture": MMD(kernels.RBFMixture()),
        "Laplacian": MMD(kernels.Laplacian()),
        "Jensen-Tsallis (w = 1)": JensenTsallis(0),
        "Jensen-Tsallis (w = z²)": JensenTsallis(2),
    }


@gin.configurable
@dataclasses.dataclass
class Contraction:
    """D²(R + gamma X, R + gamma Y) / D²(X, Y) for R ~ N(reward_mean, noise²).

    X and Y are `cases` seeded random mixtures, with means of N(0, 3²) and stddevs from 0.1 to 3.
    """

    metrics: dict[str, Metric] = dataclasses.field(default_factory=_every_metric)
    gamma: float = 0.9
    reward_mean: float = 1.0
    noises: Sequence[float] = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1.0, 2.0, 3.0)
    cases: int = 500
    num_components: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        check_instance("Contraction.metrics", self.metrics, dict, "MMD")
        for metric in self.metrics.values():
            check_instance("Each of Contraction.metrics", metric, Metric, "MMD")
        check_number("Contraction.gamma", self.gamma, 0, 1, "(]")
        check_number("Contraction.reward_mean", self.reward_mean, -np.inf)
        self.noises = np.ravel(self.noises).tolist()
        for noise in self.noises or [None]:
            check_number("Each of Contraction.noises", noise)
        check_integer("Contraction.cases", self.cases, 1, 20_000)
        check_integer("Contraction.num_components", self.num_components, 1, 10)
        check_integer("Contraction.seed", self.seed, 0)

    def ratios(self) -> dict[str, np.ndarray]:
        """For each metric, shape [noises, cases]."""
        rng = np.random.default_rng(self.seed)
        shape = (self.cases, self.num_components)
        pair = [
            GaussianMixture(
                rng.dirichlet(np.ones(self.num_components), self.cases),
                rng.normal(0, 3, shape),
                np.exp(rng.uniform(np.log(0.1), np.log(3), shape)),
            )
            for _ in range(2)
        ]
        stepped = [[self._step(x, noise) for x in pair] for noise in self.noises]
        return {
            name: np.array([metric(*after) for after in stepped]) / metric(*pair).numpy()
            for name, metric in self.metrics.items()
        }

    def _step(self, x: GaussianMixture, noise: float) -> GaussianMixture:
        moved = x.affine(self.reward_mean, self.gamma)
        return GaussianMixture(moved.weights, moved.means, np.hypot(moved.stddevs, noise))
