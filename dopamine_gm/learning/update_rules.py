"""Update rules: the target that a prediction is pulled towards, given its Bellman target."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gin

from dopamine_gm.distributions import Distribution, Mixture
from dopamine_gm.errors import ConfigError, check_number

UpdateRule = Callable[[Any, Any], Distribution]


@gin.configurable
@dataclasses.dataclass
class TemporalDifference:
    """The Bellman target itself."""

    def __call__(self, current: Distribution, bellman: Distribution) -> Distribution:
        return bellman


@gin.configurable
@dataclasses.dataclass
class StochasticApproximation:
    """The 2K-component mixture (1 - beta) * current + beta * Bellman target (GM, Appendix E)."""

    beta: float = 0.5

    def __post_init__(self) -> None:
        check_number("StochasticApproximation.beta", self.beta, 0, 1, "(]")

    def __call__(self, current: Mixture, bellman: Mixture) -> Mixture:
        if not isinstance(current, Mixture):
            raise ConfigError(
                f"StochasticApproximation has no meaning for {type(current).__name__}. Unset the "
                "agent's update_rule or its representation."
            )
        return current.mix(bellman, self.beta)
