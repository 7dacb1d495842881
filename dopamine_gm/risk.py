"""Risk measures: one number for each distribution, by which actions are ranked (GM, Appendix C).

Each maps a batch of distributions to a tensor of the batch's shape. A measure of your own is
any such callable.

>>> from dopamine_gm.distributions import Particles
>>> float(CVaR(alpha=0.5)(Particles([-3.0, 1.0, 2.0, 8.0])))
-1.0
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture, Univariate
from dopamine_gm.errors import ConfigError, check_instance, check_integer, check_number
from dopamine_gm.maths import numerics

RiskMeasure = Callable[[Any], tf.Tensor]


def check(setting: str, measure: object) -> None:
    check_instance(setting, measure, Callable, "Mean")  # type: ignore[arg-type]


@gin.configurable
@dataclasses.dataclass(eq=False)
class Mean:
    """The expected return: the usual, risk-neutral policy."""

    def __call__(self, p: Univariate) -> tf.Tensor:
        return p.mean()


@dataclasses.dataclass(eq=False)
class _AtLevel:
    alpha: float = 0.5

    def __post_init__(self) -> None:
        check_number(f"{type(self).__name__}.alpha", self.alpha, 0, 1)


@gin.configurable
@dataclasses.dataclass(eq=False)
class Quantile(_AtLevel):
    """The least x with P(X <= x) >= alpha."""

    def __call__(self, p: Univariate) -> tf.Tensor:
        return p.quantile(self.alpha)


@gin.configurable
@dataclasses.dataclass(eq=False)
class CVaR(_AtLevel):
    """The mean of the lowest `alpha` share of outcomes: q - E max(q - X, 0) / alpha."""

    def __call__(self, p: Univariate) -> tf.Tensor:
        q = tf.cast(p.quantile(self.alpha), tf.float64)
        if isinstance(p, GaussianMixture):
            # The formula is stationary in q, whose own gradient is huge between components.
            q = tf.stop_gradient(q)
        return tf.cast(q - p.cast(tf.float64).shortfall(q) / self.alpha, p.dtype)


@gin.configurable
@dataclasses.dataclass(eq=False)
class EpisodeCVaR(_AtLevel):
    """The CVaR of the whole episode's return G, where `CVaR` is that of what remains at each step.

    CVaR(G) = max over c of -c + E min(c + G, 0) / alpha (Rockafellar and Uryasev 2000). So the
    agent starts an episode with the best c as its stock, adds each reward to that, and keeps the
    expected shortfall of stock plus return small.

    Attributes:
        mean_weight: actions also count this much of their mean. Where a shortfall is unlikely,
            errors in the far tail would otherwise choose them.
        shortfall_weight: that of `loss`, which is added to the metric's.
        stock_width: stocks are resolved finely within about this distance of 0, in the network's
            units, and by their logarithm beyond. With None, all are resolved alike.
    """

    mean_weight: float = 0.01
    shortfall_weight: float = 30.0
    stock_width: float | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("EpisodeCVaR.mean_weight", self.mean_weight, ends="[)")
        check_number("EpisodeCVaR.shortfall_weight", self.shortfall_weight, ends="[)")
        if self.stock_width is not None:
            check_number("EpisodeCVaR.stock_width", self.stock_width)

    def __call__(self, p: Univariate) -> tf.Tensor:
        raise ConfigError(
            "EpisodeCVaR needs an agent that was trained for it, by GMDQNAgent.risk or "
            "MMDQNAgent.risk. For one distribution's tail, use CVaR."
        )

    def at(self, stocks: tf.Tensor) -> RiskMeasure:
        """The `value` of returns of batch [B, A], for stocks [B]."""
        return functools.partial(self.value, stocks[:, None])

    def value(self, stocks: tf.Tensor, p: Univariate) -> tf.Tensor:
        """E min(c + Z, 0) + mean_weight E Z, for stocks c that broadcast against the returns Z."""
        return self.mean_weight * p.mean() - p.shortfall(-stocks)

    def loss(self, stocks: tf.Tensor, prediction: Univariate, target: Univariate) -> tf.Tensor:
        """The weighted squared error in E min(c + Z, 0), for stocks and returns of batch [B].

        A metric weighs the whole distribution, while this one figure chooses the action. It is an
        expectation, so sampled targets leave its gradient unbiased.
        """
        error = prediction.shortfall(-stocks) - target.shortfall(-stocks)
        return self.shortfall_weight * error**2

    def bounds(self, stocks: tf.Tensor, p: Univariate) -> tf.Tensor:
        """For first stocks [B], the CVaR that each action promises at least: [B, A]."""
        return -stocks[:, None] - p.shortfall(-stocks[:, None]) / self.alpha


@gin.configurable
@dataclasses.dataclass(eq=False)
class Expectile(_AtLevel):
    """The x with alpha E max(X - x, 0) = (1 - alpha) E max(x - X, 0) (GM, Theorem 12).

    Below 0.5 it avoids risk, and above 0.5 it seeks it.
    """

    def __call__(self, p: Univariate) -> tf.Tensor:
        wide = p.cast(tf.float64)
        fixed = wide.map(tf.stop_gradient)

        def newton_step(p: Univariate, x: tf.Tensor) -> tf.Tensor:
            imbalance = (1 - 2 * self.alpha) * p.shortfall(x) + self.alpha * (x - p.mean())
            return -imbalance / ((1 - 2 * self.alpha) * fixed.cdf(x) + self.alpha)

        # The imbalance is increasing and either convex or concave, so Newton needs no bracket.
        # Its slope can halve only so often, which bounds the slow steps before the quick last ones.
        # A fixed number of steps spares a GPU from waiting after each.
        halvings = math.ceil(-math.log2(min(self.alpha, 1 - self.alpha)))
        (root,) = tf.while_loop(
            lambda _: True,
            lambda x: [x + newton_step(fixed, x)],
            [fixed.mean()],
            maximum_iterations=min(halvings + 5, 100),
        )
        root = tf.stop_gradient(root)
        return tf.cast(numerics.with_gradient_of(newton_step(wide, root), root), p.dtype)


@gin.configurable
@dataclasses.dataclass(eq=False)
class MeanStddev:
    """Σ_k π_k (μ_k + eta σ_k) for a mixture (GM, Appendix C.2); mean + eta stddev for particles.

    The mixture's form counts only the spread within components, not that between them.
    """

    eta: float = 0.0

    def __post_init__(self) -> None:
        check_number("MeanStddev.eta", self.eta, -math.inf)

    def __call__(self, p: Univariate) -> tf.Tensor:
        if isinstance(p, GaussianMixture):
            return tf.reduce_sum(p.weights * (p.means + self.eta * p.stddevs), -1)
        return p.mean() + self.eta * p.stddev()


@dataclasses.dataclass(eq=False)
class WeightedSum:
    """A risk measure of preference · X, for multivariate mixtures. It is exact."""

    preference: Sequence[float]
    risk: RiskMeasure = dataclasses.field(default_factory=Mean)

    def __call__(self, p: MultivariateGaussianMixture) -> tf.Tensor:
        return self.risk(p.weighted_sum(self.preference))


@gin.configurable
@dataclasses.dataclass(eq=False)
class ParetoDominance:
    """Ranks actions by the chance of beating all others in every objective (GM, Appendix C.3).

    The last batch axis is the actions', whose returns count as independent. The chance is
    estimated from `num_samples` fixed quasi-random draws, so it is repeatable. Ties, as when
    every chance is 0, go to the greater mean of the sum weighted by `preference` (equal weights
    if None), and then to the first action.
    """

    num_samples: int = 256
    preference: Sequence[float] | None = None

    def __post_init__(self) -> None:
        check_integer("ParetoDominance.num_samples", self.num_samples, 1, 2**16)

    def __call__(self, p: MultivariateGaussianMixture) -> tf.Tensor:
        """The chances, each raised by less than one draw's worth to settle ties."""
        chances = self.probabilities(p)
        preference = np.ones(p.dimension) if self.preference is None else self.preference
        means = p.weighted_sum(preference).mean()
        rank = tf.reduce_mean(tf.cast(means[..., :, None] > means[..., None, :], p.dtype), -1)
        return chances + rank / (2 * self.num_samples)

    def probabilities(self, p: MultivariateGaussianMixture) -> tf.Tensor:
        """P(Z_i(a) >= Z_i(a') for all i and a'), shape [..., A]."""
        if not isinstance(p, MultivariateGaussianMixture) or not p.batch_shape.rank:
            raise ConfigError(
                "ParetoDominance compares several actions' vector returns. Use it with the agent "
                "'mo_gm_dqn', or choose another risk measure."
            )
        uniform, normal = _quasi_random(self.num_samples, p.batch_shape[-1], p.dimension)
        # Axes from here on: batch, action, component, objective, draw.
        draws = p.means[..., None] + tf.matmul(p.scales(), tf.constant(normal, p.dtype))
        passed = tf.cumsum(p.weights, -1)[..., :-1, None] <= tf.constant(uniform, p.dtype)
        component = tf.reduce_sum(tf.cast(passed, tf.int32), -2)
        chosen = tf.equal(component[..., None, :], tf.range(p.weights.shape[-1])[:, None])
        draws = tf.reduce_sum(tf.cast(chosen, p.dtype)[..., None, :] * draws, -3)
        dominates = tf.reduce_all(draws >= tf.reduce_max(draws, -3, keepdims=True), -2)
        return tf.reduce_mean(tf.cast(dominates, p.dtype), -1)


@functools.cache
def _quasi_random(count: int, actions: int, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Uniform draws [A, 1, S] and normal ones [A, 1, D, S], independent between actions."""
    from scipy import stats  # slow to import, and only this measure needs it

    sobol = stats.qmc.Sobol(actions * (1 + dimension), rng=0)
    points = sobol.random_base2(math.ceil(math.log2(count)))[:count]
    points = points.T.reshape(actions, 1, 1 + dimension, count)
    return points[:, :, 0], stats.norm.ppf(points[:, :, 1:])
