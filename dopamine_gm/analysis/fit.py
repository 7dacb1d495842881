"""The kernel fit test (MQ, Algorithm 1): can MMD move particles onto a two-mode target?"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import GaussianMixture, Particles
from dopamine_gm.errors import (
    ConfigError,
    check_choice,
    check_instance,
    check_integer,
    check_number,
)
from dopamine_gm.kernels import MQ_BANDWIDTHS, Kernel, Multiquadric, RBFMixture
from dopamine_gm.metrics import MMD

_OPTIMIZERS = {"adam": "Adam", "sgd": "SGD", "rmsprop": "RMSprop"}
_NULL_DRAWS = 100_000


class Fit(NamedTuple):
    particles: np.ndarray  # [seeds, N], after the last step
    p_values: np.ndarray  # [seeds, steps]


def _papers_kernels() -> dict[str, tuple[Kernel, float]]:
    multiquadrics = {f"MQ (h={h})": (Multiquadric(h, scaled=True), 0.1) for h in (1, 10, 100)}
    return {**multiquadrics, "RBF mixture": (RBFMixture(MQ_BANDWIDTHS), 0.01)}


@gin.configurable
@dataclasses.dataclass
class FitTest:
    """Particles start from N(0, 1), and descend MMD² against fresh draws from the target.

    Attributes:
        weights, means, stddevs: the target. The paper's 0.2 is read as a stddev.
        kernels: for each name, a kernel and its learning rate.
        optimizer: 'adam', 'sgd' or 'rmsprop'.
    """

    weights: Sequence[float] = (0.2, 0.8)
    means: Sequence[float] = (-2.0, 2.0)
    stddevs: Sequence[float] = (0.2, 0.2)
    kernels: dict[str, tuple[Kernel, float]] = dataclasses.field(default_factory=_papers_kernels)
    optimizer: str = "adam"
    num_particles: int = 100
    steps: int = 2000
    seeds: int = 5

    def __post_init__(self) -> None:
        self.target = GaussianMixture(self.weights, self.means, self.stddevs)
        if self.target.batch_shape.rank or not np.all(self.target.stddevs > 0):
            raise ConfigError("FitTest's target must be one mixture, with stddevs above 0.")
        entries = self.kernels.values() if isinstance(self.kernels, dict) else ()
        if not entries or any(not isinstance(e, tuple | list) or len(e) != 2 for e in entries):
            raise ConfigError("FitTest.kernels must be like {'RBF': (@RBF(), 0.01)}.")
        for kernel, learning_rate in entries:
            check_instance("Each kernel in FitTest.kernels", kernel, Kernel, "RBF")
            check_number("Each learning rate in FitTest.kernels", learning_rate)
        check_choice("FitTest.optimizer", self.optimizer, _OPTIMIZERS)
        check_integer("FitTest.num_particles", self.num_particles, 2, 2000)
        check_integer("FitTest.steps", self.steps, 1, 100_000)
        check_integer("FitTest.seeds", self.seeds, 1, 100)

    def run(self) -> dict[str, Fit]:
        return {name: self._fit(*entry) for name, entry in self.kernels.items()}

    def _fit(self, kernel: Kernel, learning_rate: float) -> Fit:
        """Every kernel gets the same starts and the same draws."""
        generators = [np.random.default_rng(seed) for seed in range(self.seeds)]
        x = tf.Variable(np.array([rng.normal(size=self.num_particles) for rng in generators]))
        metric = MMD(kernel, unbiased=False)
        optimizer = getattr(tf.keras.optimizers, _OPTIMIZERS[self.optimizer])(learning_rate)
        optimizer.build([x])

        @tf.function(jit_compile=True, autograph=False)
        def step(draws: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = metric.surrogate(Particles(x), Particles(draws))
            optimizer.apply([tape.gradient(loss, x)], [x])
            return self.target.cdf(x)

        p_values = []
        for done in range(0, self.steps, 100):
            count = min(100, self.steps - done) * self.num_particles
            draws = np.array([self.target.sample(count, rng) for rng in generators])
            levels = [step(each) for each in np.split(draws, count // self.num_particles, 1)]
            p_values.append(anderson_darling_p_value(np.array(levels)))
        return Fit(x.numpy(), np.concatenate(p_values).T)


def anderson_darling_p_value(levels: np.ndarray) -> np.ndarray:
    """For samples [..., N] passed through the cdf of a fully specified distribution.

    With nothing estimated from the sample, the statistic's law depends on N alone, and is
    simulated once. The usual tables, and `scipy.stats.anderson`, are for fitted parameters.
    """
    null = _null_statistics(levels.shape[-1])
    as_extreme = len(null) - np.searchsorted(null, _anderson_darling(levels))
    return (as_extreme + 1) / (len(null) + 1)


def _anderson_darling(levels: np.ndarray) -> np.ndarray:
    """A² = -N - Σ_i (2i - 1) [ln u_(i) + ln(1 - u_(N+1-i))] / N."""
    count = levels.shape[-1]
    u = np.clip(np.sort(levels), 1e-300, 1 - 1e-16)
    return -count - (np.log(u) + np.log1p(-u[..., ::-1])) @ (2 * np.arange(count) + 1) / count


@functools.cache
def _null_statistics(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    pieces = [_anderson_darling(rng.random((1000, count))) for _ in range(_NULL_DRAWS // 1000)]
    return np.sort(np.concatenate(pieces))
